"""The folders of the suite's data."""

from pathlib import Path

GITHUB = "https://raw.githubusercontent.com"


def job_folder(name: str, data_dir: Path, host: str = GITHUB) -> Path:
    """The folder with a job's source and target."""
    return data_dir / "jobs" / name


def extra_reviews(domain: str, data_dir: Path, host: str = GITHUB) -> Path:
    """The folder with more reviews of an Amazon domain: negative.txt and positive.txt."""
    return data_dir / "amazon_extra" / domain
