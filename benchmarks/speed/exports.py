"""Trains and exports what `benchmarks.speed.deployed` times. Whatever exists already is kept.

An Amazon target learns from its 2,000 reviews, and is scored on its extra ones. A second run also
learns from the extra reviews that are not timed. Any other target is cut in two.
"""

import argparse
import csv
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.common import shuffled_examples
from dadee_jax.settings import DEFAULT_DATA_DIR

TIMED = 1000  # These are the first test texts, and no run learns from them.
USUAL, MORE, EARLIER = "usual", "more", "earlier"

Rows = list[tuple[str, str]]


def dadee(*words: object, checkout: Path | None = None) -> None:
    environment = os.environ | ({"PYTHONPATH": str(checkout)} if checkout else {})
    command = [sys.executable, "-m", "dadee_jax.cli", *map(str, words)]
    subprocess.run(command, check=True, cwd=checkout, env=environment)


def splits(target: str, data_dir: str) -> dict[str, tuple[Rows, Rows]]:
    """The target texts and the test texts of each run."""

    def rows(spec: str) -> Rows:
        return [*dict(zip(*shuffled_examples(spec, data_dir), strict=True)).items()]

    own, extra = rows(target), Path(data_dir, "amazon_extra", target.rpartition(":")[2])
    if not (target.startswith("sentiment:") and extra.is_dir()):
        return {USUAL: (own[min(TIMED, len(own) // 2) :], own[: min(TIMED, len(own) // 2)])}
    more = rows(str(extra))
    return {USUAL: (own, more), MORE: (own + more[TIMED:], more[:TIMED])}


def written(path: Path, header: list[str], rows: Rows) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *(row[: len(header)] for row in rows)])
    return path


def read_rows(run: Path) -> Rows:
    """A run's test texts and their labels."""
    with (run / "test.csv").open(newline="", encoding="utf-8") as file:
        return [(x["text"], x["label"]) for x in csv.DictReader(file)]


def main() -> None:
    # A contender's process imports this module, and needs no JAX.
    from benchmarks.accuracy.fits import job_files
    from benchmarks.accuracy.labels import PAIRS

    parser = argparse.ArgumentParser("python -m benchmarks.speed.exports", description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="it gets TASK/KIND/run and TASK/KIND/export")
    add("--earlier", type=Path, required=True, help="a checkout of the release to compare with")
    add("--pairs", nargs="*", default=PAIRS)
    add("--jobs", nargs="*", type=Path, default=[], help="folders with a source and a target")
    add("--kinds", nargs="*", default=[USUAL, MORE, EARLIER])
    add("--no-export", action="store_true")
    add("--data-dir", default=DEFAULT_DATA_DIR)
    flags = parser.parse_args()
    tasks = {x.replace(":", "-"): [f"sentiment:{y}" for y in x.split(":")] for x in flags.pairs}
    tasks |= {job.name: [str(x.absolute()) for x in job_files(job)] for job in flags.jobs}
    data_dir = os.path.abspath(os.path.expanduser(flags.data_dir))
    for name, (source, target) in tasks.items():
        found = splits(target, data_dir)
        found[EARLIER] = found[USUAL]
        for kind in (x for x in flags.kinds if x in found):
            folder, (texts, tests) = flags.folder.absolute() / name / kind, found[kind]
            checkout = flags.earlier.absolute() if kind == EARLIER else None
            if not (folder / "run/results.json").exists():
                test = written(folder / "test.csv", ["text", "label"], tests)
                files = (
                    source,
                    written(folder / "target.csv", ["text"], texts),
                    "-o",
                    folder / "run",
                )
                keys = f"--config.target.test_path={test}", f"--config.data_dir={data_dir}"
                dadee("train", *files, *keys, checkout=checkout)
            if not (flags.no_export or (folder / "export").exists()):
                dadee(
                    "export", folder / "run", folder / "export", "--format=onnx", checkout=checkout
                )


if __name__ == "__main__":
    main()
