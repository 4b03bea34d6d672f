"""Runs the cells of the test that are still missing, part by part."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import dadee_jax
from benchmarks.common import RESULTS
from benchmarks.verdict.parts import PARTS
from dadee_jax.base import storage
from dadee_jax.base.console import Parser, run_command
from dadee_jax.config import override
from dadee_jax.settings import DEFAULT_DATA_DIR


def run_parts(flags: argparse.Namespace) -> None:
    for name in flags.parts:
        config = PARTS[name].config()
        override(config, "data_dir", flags.data_dir)
        override(config, "sweep.cells_dir", str(flags.cells_dir))
        override(config, "sweep.keep_models", True)  # Later parts share the source models.
        dadee_jax.run(config, flags.workdir)
        storage.remove(storage.resolve(flags.workdir / "runs"))


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser("python -m benchmarks.verdict", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=[*PARTS], help="in this order")
    parser.add_argument("--data-dir", default=DEFAULT_DATA_DIR, help="holds sentiment/ and pairs/")
    parser.add_argument("--cells-dir", type=Path, default=RESULTS / "cells")
    parser.add_argument("--workdir", type=Path, default="runs/verdict", help="needs 20 GB")
    return run_command(lambda: run_parts(parser.parse_args(argv)))


if __name__ == "__main__":
    sys.exit(main())
