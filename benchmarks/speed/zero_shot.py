"""How much faster a model taught by descriptions alone is than the NLI model that taught it."""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dadee_jax
from benchmarks.accuracy.advice import KNOWLEDGE
from benchmarks.accuracy.fits import in_folds, job_files, read
from benchmarks.common import processor, write_json
from dadee_jax.commands.export_run import export
from dadee_jax.config import override
from dadee_jax.engine.devices import Devices
from dadee_jax.fitting.language import ENGLISH_NLI
from dadee_jax.teachers.entailment import Entailment

_OURS, _THEIRS = 1000, 60  # Each is timed on so many texts.


def seconds_a_text(answer: Callable[[Any], Any], texts: Any) -> float:
    answer(texts)  # This compiles.
    start = time.perf_counter()
    answer(texts)
    return (time.perf_counter() - start) / len(texts)


def measure(job: Path, folder: Path) -> dict[str, float]:
    config, sentences = dadee_jax.load_config("auto"), KNOWLEDGE["descriptions"][job.name]
    override(config, "target.path", str(target := job_files(job)[1]))
    override(config, "teacher.descriptions", sentences)
    dadee_jax.run(config, folder / "run")
    export(folder / "run", folder / "onnx", onnx_dtype="int8")
    texts, nli = in_folds(read(target))[0].texts, Entailment.load(ENGLISH_NLI, Devices.local())

    def ask(some: Any) -> Any:
        return nli.log_odds(nli.tokenize((x, y) for x in some for y in sentences.values()))

    times = {
        x: seconds_a_text(dadee_jax.load(folder / x).predict, texts[:_OURS])
        for x in ("run", "onnx")
    }
    os.environ["DADEE_FEATURE_CACHE_MB"] = "0"
    times["zero_shot"] = seconds_a_text(ask, texts[:_THEIRS])
    del os.environ["DADEE_FEATURE_CACHE_MB"]
    return {name: round(1000 * x, 3) for name, x in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.speed.zero_shot", description=__doc__)
    parser.add_argument("out", type=Path, help="a JSON file")
    parser.add_argument("jobs", nargs="+", type=Path, help="folders with target.csv")
    flags, times = parser.parse_args(), {}
    for job in flags.jobs:
        with tempfile.TemporaryDirectory() as folder:
            times[job.name] = measure(job, Path(folder))
        write_json(flags.out, {"processor": processor(), "milliseconds": times})


if __name__ == "__main__":
    main()
