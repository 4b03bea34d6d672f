"""The exports of `benchmarks.speed.exports` beside other engines, on the same texts.

Every contender tokenises, has all cores, and takes turns. One that runs every layer takes a time
that follows from the lengths alone, so it gets a sample that is evenly spread over those.
"""

import argparse
import contextlib
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import dadee_jax
from benchmarks.common import processor, write_json
from benchmarks.speed.exports import EARLIER, MORE, TIMED, USUAL, dadee, read_rows, written
from benchmarks.speed.harness import in_turns, median_and_range, worker
from dadee_jax.base.storage import read_json
from dadee_jax.evaluation.cost import estimated_speedup, layer_work
from dadee_jax.run_folder.layout import RunFolder
from dadee_jax.settings import DEFAULT_DATA_DIR

FULL, PYTORCH, STOCK = "full depth", "PyTorch", "stock ONNX Runtime int8"
_ROUNDS, _TOLERANCES = 4, (0.01, 0.02, 0.05, 0.1)
_SAMPLED_TOKENS = {"bulk": 3000, "single": 1200}  # A round of full depth has about so many.

Contenders = dict[str, tuple[Any, ...]]


class Loaded:
    def __init__(self, path: Path, threshold: float | None = None) -> None:
        self._model, self._threshold = dadee_jax.load(path), threshold

    def prepare(self, texts: list[str]) -> None:
        self._model.warmup()

    def bulk(self, texts: list[str]) -> list[tuple[str, int]]:
        return [(x.label, x.exit_layer) for x in self._model.predict(texts, self._threshold)]

    def single(self, texts: list[str]) -> list[tuple[str, int]]:
        return [self.bulk([text])[0] for text in texts]


def first_answer_seconds(path: Path) -> float:
    start, command = time.perf_counter(), [sys.executable, "-m", "dadee_jax.cli", "predict", path]
    subprocess.run([*map(str, command)], input=b"Fine, I suppose.", check=True, capture_output=True)
    return time.perf_counter() - start


def compare(contenders: Contenders, task: Path, modes: list[str]) -> dict[str, Any]:
    """Each one's milliseconds a text in every round, and what it answered."""
    texts, labels = (
        np.array(x, object) for x in zip(*read_rows(task / USUAL)[:TIMED], strict=True)
    )
    config = (folder := RunFolder(task / USUAL / "export")).read_model_config()
    lengths = folder.read_text_tokenizer(config).encode(texts).lengths
    work, parts = layer_work(config.architecture, lengths), np.arange(len(texts)) % _ROUNDS
    report: dict[str, Any] = {name: {mode: [] for mode in modes} for name in contenders}
    answers = {name: np.zeros((len(texts), 2), object) for name in contenders}
    with contextlib.ExitStack() as stack:
        workers = {name: stack.enter_context(worker(*how)) for name, how in contenders.items()}
        for one in workers.values():
            one.call("prepare", [*texts[:8]])
        for mode, (number, name) in ((m, x) for m in modes for x in in_turns([*workers], _ROUNDS)):
            rows = own = np.flatnonzero(parts == number)
            if name in (FULL, PYTORCH, STOCK):
                every = max(1, lengths[own].sum() // _SAMPLED_TOKENS[mode])
                rows = np.sort(own[np.argsort(lengths[own])][every // 2 :: every])
            seconds, answers[name][rows] = workers[name].call(mode, [*texts[rows]])
            report[name][mode].append(1000 * seconds * work[own].mean() / work[rows].sum())
    for name, timed in report.items():
        report[name] = {
            mode: {"ms_a_text": round(statistics.fmean(x), 3), "rounds": np.round(x, 3).tolist()}
            for mode, x in timed.items()
        }
    for name in (x for x in contenders if x not in (FULL, PYTORCH, STOCK)):
        found, layers = answers[name][:, 0], answers[name][:, 1].astype(int)
        report[name] |= {
            "accuracy": round(np.mean(found == labels), 4),
            "mean_exit": round(layers.mean(), 3),
            "estimated_speedup": round(estimated_speedup(config.architecture, lengths, layers), 2),
        }
    return report


def at_full_depth(run: Path, texts: Sequence[str]) -> np.ndarray:
    """A run's answers in float32."""
    from dadee_jax.engine.loading import read_saved  # A contender's process needs no JAX.

    saved = read_saved(RunFolder(run / "run"), (), None)
    answers = saved.outputs(saved.text_tokenizer.encode(texts)).answers
    return np.asarray(np.array(saved.model_config.label_names)[answers])


def accuracy(run: Path) -> dict[str, Any]:
    """An export beside its run at full depth, on all the run's test texts."""
    texts, labels = zip(*read_rows(run), strict=True)
    full = at_full_depth(run, texts)
    ours = np.array(dadee_jax.load(run / "export").predict(texts).labels)
    return {
        "texts": len(texts),
        "full_depth": round(np.mean(full == labels), 4),
        "export": round(np.mean(ours == labels), 4),
        "changed": {
            x: [int(sum(ours[full == x] != x)), int(sum(full == x))] for x in np.unique(full)
        },
    }


def side_by_side(task: Path, with_peers: bool) -> dict[str, Any]:
    kinds = [kind for kind in (USUAL, MORE, EARLIER) if (task / kind / "export").exists()]
    contenders: Contenders = {kind: ("deployed:Loaded", task / kind / "export") for kind in kinds}
    contenders[FULL] = "deployed:Loaded", task / USUAL / "export", 1
    if with_peers:
        if not (plain := task / "plain").exists():
            dadee("export", task / USUAL / "run", plain)
            with worker("peers:write_onnx", str(plain)):
                pass
        contenders[PYTORCH] = "peers:Torch", str(plain)
        contenders[STOCK] = "peers:Onnx", str(plain), "int8.onnx"
    return {
        "contenders": compare(contenders, task, ["bulk", "single"]),
        "accuracy": {kind: accuracy(task / kind) for kind in kinds if kind != EARLIER},
    }


def tradeoff(task: Path, data_dir: str) -> dict[str, Any]:
    """Other tolerances, set in float32 on the test texts that are not timed, and simpler models."""
    run, contenders = task / USUAL / "run", Contenders()
    file = written(task / "calibration.csv", ["text"], read_rows(task / USUAL)[TIMED:])
    for tolerance in _TOLERANCES:
        if not (export := task / f"export-{tolerance}").exists():
            dadee("calibrate", run, file, "--tolerance", tolerance, "-o", task / str(tolerance))
            dadee("export", task / str(tolerance), export, "--format=onnx")
        contenders[f"{tolerance:.0%}"] = "deployed:Loaded", export
    source = read_json(RunFolder(run).config)["source"]["path"]
    contenders["TF-IDF"] = "shallow:Tfidf", source, data_dir
    contenders["fastText"] = "shallow:FastText", source, data_dir
    contenders["static word vectors"] = "shallow:Static", source, data_dir, task / str(tolerance)
    texts, labels = zip(*read_rows(task / USUAL)[:TIMED], strict=True)
    return {
        "task": task.name,
        "full_depth": np.mean(at_full_depth(task / USUAL, texts) == labels),
        "contenders": compare(contenders, task, ["bulk"]),
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.speed.deployed", description=__doc__)
    add = parser.add_argument
    add("out", type=Path, help="a JSON file, which keeps what it has of other tasks")
    add("tasks", nargs="*", type=Path, help="folders that benchmarks.speed.exports filled")
    add("--peers", action="store_true", help="also time PyTorch and stock ONNX Runtime")
    add("--tradeoff", type=Path, help="a task to time at several tolerances")
    add("--data-dir", default=DEFAULT_DATA_DIR)
    flags = parser.parse_args()
    report = read_json(flags.out) if flags.out.exists() else {"tasks": {}}
    for task in flags.tasks:
        report["tasks"][task.name] = side_by_side(task, flags.peers)
        write_json(flags.out, report | {"processor": processor()})
    if task := flags.tradeoff:
        report["tradeoff"] = tradeoff(task, flags.data_dir)
        starts = [first_answer_seconds(task / USUAL / "export") for _ in range(_ROUNDS)]
        report["first_answer_seconds"] = median_and_range(starts)
    write_json(flags.out, report | {"processor": processor()})


if __name__ == "__main__":
    main()
