"""What an int8 export changes: each task is trained, exported and scored on its held-out half."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import dadee_jax
from benchmarks.accuracy.fits import job_files
from benchmarks.accuracy.labels import PAIRS
from benchmarks.common import pool_examples, write_json
from dadee_jax.commands.export_run import export
from dadee_jax.evaluation.cost import layer_speedup
from dadee_jax.reports.outlook import warnings_of
from dadee_jax.settings import DEFAULT_DATA_DIR

_HELD_OUT = 0.55  # So that every task has 1,000 test texts.


def measure(source: str, target: str, data_dir: str, run: Path) -> dict[str, Any]:
    config = dadee_jax.load_config("auto")
    config.data_dir, config.source.path, config.target.path = data_dir, source, target
    config.target.test_share = _HELD_OUT
    results = dadee_jax.run(config, run)
    texts, labels = pool_examples(str(run), "held_out", data_dir)
    with tempfile.TemporaryDirectory() as folder:
        export(run, folder, onnx_dtype="int8")
        out = (model := dadee_jax.load(folder)).predict(texts)
    right = np.equal(np.char.lower(out.labels), np.char.lower(labels))
    theirs = {
        key: round(results["target"]["early_exit"][key], 4) for key in ("accuracy", "speedup")
    }
    ours = {"accuracy": right.mean(), "speedup": layer_speedup(out.exit_layers, model.num_layers)}
    return {
        "texts": len(texts),
        "full_depth": round(results["target"]["final_layer"]["accuracy"], 4),
        "run": theirs,
        "int8": {key: round(float(x), 4) for key, x in ours.items()},
        "warnings": warnings_of(results),
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy.quantized", description=__doc__)
    add = parser.add_argument
    add("out", type=Path, help="a JSON file")
    add("runs", type=Path, help="a folder for the runs")
    add("--jobs", nargs="*", type=Path, default=[], help="folders with source.csv and target.csv")
    add("--pairs", nargs="*", default=PAIRS)
    add("--data-dir", default=DEFAULT_DATA_DIR)
    flags, report = parser.parse_args(), {}
    tasks = {pair: [f"sentiment:{x}" for x in pair.split(":")] for pair in flags.pairs}
    tasks |= {job.name: [*map(str, job_files(job))] for job in flags.jobs}
    for name, (source, target) in tasks.items():
        report[name] = measure(source, target, flags.data_dir, flags.runs / name.replace(":", "-"))
        print(name, report[name], flush=True)
        write_json(flags.out, report)


if __name__ == "__main__":
    main()
