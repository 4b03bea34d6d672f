"""The runs that `--keep-runs` leaves, which other benchmarks go on from."""

import argparse
from pathlib import Path
from typing import NamedTuple

from dadee_jax.base.errors import InputError
from dadee_jax.data.columns import Request
from dadee_jax.data.examples import Example
from dadee_jax.data.reader import open_dataset

WORKDIR = Path("runs/suite")


class KeptRun(NamedTuple):
    folder: Path

    @classmethod
    def of(cls, workdir: Path, row: str) -> "KeptRun":
        """The row's first run."""
        kept = cls(workdir / row / "1")
        if not kept.file("test").exists():
            raise InputError(f"First run: python -m benchmarks.suite {row} --keep-runs")
        return kept

    @property
    def run(self) -> Path:
        return self.folder / "run"

    def file(self, part: str) -> Path:
        """`part` is "source", "target" or "test". The target has no labels."""
        return self.folder / f"{part}.jsonl"

    def examples(self, part: str) -> list[Example]:
        return [*open_dataset(str(self.file(part)), Request(), "").examples(need_labels=False)]


def add_workdir_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--workdir",
        type=Path,
        default=WORKDIR,
        help=f"the suite's runs and logs (default: {WORKDIR})",
    )
