"""Finds the folders of the suite's data, and builds those that are missing."""

import csv
import io
import json
import tempfile
import zipfile
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

from benchmarks.jobs import amazon
from benchmarks.jobs.catalogue import JOBS
from benchmarks.jobs.cleaning import sample
from benchmarks.jobs.download import GITHUB, Downloads
from dadee_jax.base import storage
from dadee_jax.base.errors import InputError
from dadee_jax.base.schema import suggest
from dadee_jax.data.examples import Example

Contents = dict[str, str]  # Maps the name of each file in a folder to its text.


def job_folder(name: str, data_dir: Path, host: str = GITHUB) -> Path:
    """Returns the folder with a job's `source` and `target`, as CSV or JSON Lines.

    A folder that exists is used as it is, and its files may be gzipped.
    """
    folder = data_dir / "jobs" / name
    if not folder.exists():
        _check_known("job", name, JOBS)
        _build(folder, partial(_job_contents, name=name), data_dir, host)
    return folder


def extra_reviews(domain: str, data_dir: Path, host: str = GITHUB) -> Path:
    """Returns the folder with `negative.txt` and `positive.txt`, which hold a review a line."""
    folder = data_dir / "amazon_extra" / domain
    if not folder.exists():
        _check_known("Amazon domain", domain, amazon.DOMAINS)
        _build(folder, partial(_review_contents, domain=domain), data_dir, host)
    return folder


def _check_known(kind: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise InputError(f"Unknown {kind} {name!r}. {suggest(name, list(known))}")


def _build(folder: Path, make: Callable[[Downloads], Contents], data_dir: Path, host: str) -> None:
    """The folder gets its name only when it is whole, so that a kill leaves no half of it."""
    with storage.writing(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
            files = Downloads(host, Path(scratch, "downloads"), data_dir)
            draft = Path(scratch, "draft")
            for name, text in _made_or_explained(make, files, folder).items():
                storage.write_text(storage.resolve(draft / name), text)
            if not folder.exists():  # Another process may have built the same folder meanwhile.
                draft.rename(folder)


def _made_or_explained(
    make: Callable[[Downloads], Contents], files: Downloads, folder: Path
) -> Contents:
    advice = (
        f"--data-dir can name a prepared folder, with {folder.parent.name}/{folder.name} in it."
    )
    try:
        return make(files)
    except InputError as error:
        raise InputError(f"{error} {advice}") from error
    except (ValueError, KeyError, csv.Error, zipfile.BadZipFile) as error:
        raise InputError(
            f"The files for {folder.name} from {files.host} are not in the expected layout "
            f"({error!r:.200}). {advice}"
        ) from error


def _job_contents(files: Downloads, name: str) -> Contents:
    job = JOBS[name]
    source = sample(job.cleaning.clean(job.source.read(files)), job.source.size)
    target = sample(job.cleaning.clean(job.target.read(files), taken=source), job.target.size)
    if not source or not target:
        raise ValueError("no usable rows")
    if job.multi_label:
        return {"source.jsonl": _json_lines(source), "target.jsonl": _json_lines(target)}
    return {"source.csv": _csv(source), "target.csv": _csv(target)}


def _review_contents(files: Downloads, domain: str) -> Contents:
    reviews = amazon.unseen_reviews(files, domain)
    return {
        f"{label}.txt": "".join(f"{row.text}\n" for row in reviews if row.label == label)
        for label in amazon.LABELS
    }


def _csv(rows: list[Example]) -> str:
    table = io.StringIO()
    writer = csv.writer(table, lineterminator="\n")
    writer.writerow(["text", "label"])
    writer.writerows([row.text, row.label] for row in rows)
    return table.getvalue()


def _json_lines(rows: list[Example]) -> str:
    return "".join(json.dumps({"text": row.text, "labels": row.label}) + "\n" for row in rows)
