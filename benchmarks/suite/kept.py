"""The runs that `--keep-runs` leaves, which other benchmarks go on from."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.suite.record import header
from benchmarks.suite.training import write_examples
from dadee_jax.base import storage
from dadee_jax.base.errors import InputError
from dadee_jax.data.columns import Request
from dadee_jax.data.examples import Example
from dadee_jax.data.reader import open_dataset

WORKDIR = Path("runs/suite")


class KeptRun(NamedTuple):
    folder: Path

    @classmethod
    def of(cls, workdir: Path, row: str) -> "KeptRun":
        """The row's first run, which must be of today's recipe and the default backbone."""
        kept = cls(workdir / row / "1")
        if not kept.is_current(backbone=None):
            raise InputError(f"First run: python -m benchmarks.suite {row} --keep-runs")
        return kept

    def keep(self, test: Sequence[Example], backbone: str | None) -> None:
        write_examples(self.file("test"), test)
        storage.write_json(self._stamp, header(backbone))

    def is_current(self, backbone: str | None) -> bool:
        is_there = self.run.exists() and self._stamp.exists()
        return is_there and storage.read_json(self._stamp) == header(backbone)

    @property
    def _stamp(self) -> storage.Path:
        return storage.resolve(self.folder / "recipe.json")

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
