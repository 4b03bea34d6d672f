"""Runs the benchmarks on whatever device is here, and writes a JSON file for each part."""

import argparse
import importlib.metadata
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.common import RESULTS
from benchmarks.speed import comparisons, plot
from benchmarks.speed.harness import worker
from dadee_jax.settings import DEFAULT_DATA_DIR

PARTS = ("inference", "training")


def _flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("--run", required=True, help="a finished run with first-token pooling and head truncation")
    add("--texts", default="sentiment:dvd", help="labelled texts that the run has not trained on")
    add("--data-dir", default=DEFAULT_DATA_DIR)
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--rounds", type=int, default=5)
    add("--bulk", type=int, default=192, help="texts in a round, in bulk")
    add("--single", type=int, default=32, help="texts in a round, one at a time")
    add("--out", type=Path, default=RESULTS)
    flags = parser.parse_args()
    if not 1 <= flags.rounds <= 9:
        parser.error("--rounds must be from 1 to 9.")
    model_config = json.loads(Path(flags.run, "model.json").read_text())
    if (model_config["pooling"], model_config["truncation"]) != ("first", "head"):
        parser.error("The peers read the first token and keep a text's head, so --run must too.")
    return flags


def main() -> None:
    flags = _flags()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The peers share the device.
    with worker("ours:Machine") as probe:
        machine = probe.call("describe")[1] | {"cores": os.cpu_count()}
    machine |= {
        name: importlib.metadata.version(name)
        for name in ("jax", "torch", "transformers", "onnxruntime")
    }
    flags.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as export:
        subprocess.run(
            [sys.executable, "-m", "dadee_jax.cli", "export", flags.run, export], check=True
        )
        for part in flags.parts:
            sizes = flags.rounds, flags.bulk, flags.single
            setup = comparisons.Setup(
                flags.run, export, flags.texts, flags.data_dir, *sizes, machine["gflops"]
            )
            report = {
                "machine": machine,
                "backbone": setup.stored("model.json")["backbone"],
                "rounds": flags.rounds,
                "results": getattr(comparisons, part)(setup),
            }
            (flags.out / f"{part}.json").write_text(text := json.dumps(report, indent=1) + "\n")
            print(text)
    if "inference" in flags.parts:
        plot.draw(flags.out)


if __name__ == "__main__":
    main()
