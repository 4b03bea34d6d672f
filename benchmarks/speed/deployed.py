"""The int8 exports of the suite's runs: what they answer, and their time beside other engines'.

Every contender tokenises, has all cores, and takes turns. One that runs every layer takes a time
that follows from the lengths alone, so it gets a sample that is evenly spread over those.
"""

import argparse
import contextlib
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import dadee_jax
from benchmarks.common import RESULTS, processor
from benchmarks.speed.harness import in_turns, worker
from benchmarks.suite.answers import class_members, full_pass, open_model
from benchmarks.suite.kept import KeptRun, add_workdir_flag
from benchmarks.suite.record import publish, rounded
from benchmarks.suite.rows import REVIEW_PAIRS
from benchmarks.suite.scores import decided, score, worst_class
from benchmarks.suite.training import dadee
from dadee_jax.base import storage
from dadee_jax.base.console import run_command
from dadee_jax.data.examples import Text
from dadee_jax.evaluation.cost import Work, estimated_speedup

EXPORT, FULL_DEPTH, PYTORCH, STOCK = "export", "full depth", "PyTorch", "stock ONNX Runtime int8"
_OTHER_ROWS = (
    *("films", "spam", "finance", "intent", "banking", "requests", "qqp-mrpc"),
    *("sentiment3", "toxic", "emotions"),
)
_ROUNDS, _TIMED_TEXTS, _TEXTS_TO_PREPARE = 4, 1000, 8
_SAMPLED_TOKENS = {"bulk": 6000, "single": 2400}  # In one round of full depth.


class Loaded:
    def __init__(self, path: Path, threshold: float | None = None) -> None:
        self._model, self._threshold = dadee_jax.load(path), threshold

    def prepare(self, texts: list[Text]) -> None:
        self._model.warmup()

    def bulk(self, texts: list[Text]) -> None:
        self._model.predict(texts, self._threshold)

    def single(self, texts: list[Text]) -> None:
        for text in texts:
            self.bulk([text])


def measure(kept: KeptRun, with_peers: bool) -> dict[str, Any]:
    export = _exported(kept, "int8", "--format=onnx")
    contenders: dict[str, tuple[Any, ...]] = {
        EXPORT: ("deployed:Loaded", export),
        FULL_DEPTH: ("deployed:Loaded", export, 1),
    }
    if with_peers:
        plain = str(_exported(kept, "transformers"))
        with worker("peers:write_onnx", plain):
            pass  # Starting that worker writes int8.onnx.
        contenders[PYTORCH] = "peers:Torch", plain
        contenders[STOCK] = "peers:Onnx", plain, "int8.onnx"
    model = open_model(export)
    texts = [example.texts for example in kept.examples("test")[:_TIMED_TEXTS]]
    lengths = model.text_tokenizer.encode(texts).lengths
    architecture, size = model.model_config.architecture, model.model_config.max_length
    work = Work.of(architecture, lengths, size)
    layers_run = dadee_jax.load(export).predict(texts).exit_layers
    return answers(kept, export) | {
        "estimated_speedup": estimated_speedup(architecture, lengths, layers_run, size),
        "ms_a_text": clock(contenders, texts, lengths, work.first + work.later),
    }


def answers(kept: KeptRun, export: Path) -> dict[str, Any]:
    """The export beside its run at full depth in float32, and beside its own full depth."""
    run, exported, test = open_model(kept.run), dadee_jax.load(export), kept.examples("test")
    names, multi_label = run.model_config.label_names, run.model_config.multi_label
    texts, truth = [example.texts for example in test], class_members(test, names)
    in_float32 = decided(full_pass(run, test).probabilities[:, -1], multi_label)
    early = decided(exported.predict(texts).probabilities, multi_label)
    full_depth = decided(exported.predict(texts, exit=False).probabilities, multi_label)
    return {
        "test_texts": len(test),
        "float32_full_depth": score(in_float32, truth, multi_label),
        "export": score(early, truth, multi_label),
        "worst_class": worst_class(full_depth, early, names),
    }


def clock(
    contenders: dict[str, tuple[Any, ...]],
    texts: Sequence[Text],
    lengths: np.ndarray,
    work: np.ndarray,
) -> dict[str, dict[str, float]]:
    """Each contender's milliseconds a text, in bulk and one text at a time."""
    timed: dict[str, dict[str, float]] = {name: {} for name in contenders}
    with contextlib.ExitStack() as stack:
        workers = {name: stack.enter_context(worker(*how)) for name, how in contenders.items()}
        for one in workers.values():
            one.call("prepare", texts[:_TEXTS_TO_PREPARE])
        for mode, tokens in _SAMPLED_TOKENS.items():
            rounds: dict[str, list[float]] = {name: [] for name in workers}
            for number, name in in_turns([*workers], _ROUNDS):
                share = np.arange(number, len(texts), _ROUNDS)
                rows = share if name == EXPORT else _spread_over_lengths(share, lengths, tokens)
                seconds, _ = workers[name].call(mode, [texts[row] for row in rows.tolist()])
                rounds[name].append(1000 * seconds * work[share].mean() / work[rows].sum())
            for name, milliseconds in rounds.items():
                timed[name][mode] = statistics.fmean(milliseconds)
    return timed


def _spread_over_lengths(rows: np.ndarray, lengths: np.ndarray, tokens: int) -> np.ndarray:
    """A sample of the rows, with about `tokens` tokens in all."""
    every = max(1, lengths[rows].sum() // tokens)
    by_length = rows[np.argsort(lengths[rows])]
    return np.sort(by_length[every // 2 :: every])


def _exported(kept: KeptRun, name: str, *flags: str) -> Path:
    folder = kept.folder / name
    storage.remove(storage.resolve(folder))
    dadee("export", kept.run, folder, *flags, log=kept.folder / f"{name}.log")
    return folder


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.speed.deployed", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", default=[*REVIEW_PAIRS, *_OTHER_ROWS], help="of the suite")
    add_workdir_flag(parser)
    add("--out", type=Path, default=RESULTS / "deployed.json")
    add("--peers", action="store_true", help="on reviews, also time PyTorch and ONNX Runtime")
    flags = parser.parse_args()
    kept = {row: KeptRun.of(flags.workdir, row) for row in flags.rows}
    for row, run in kept.items():
        figures = rounded(measure(run, flags.peers and row in REVIEW_PAIRS))
        publish(flags.out, row, {"hardware": processor()} | figures, backbone=None)


if __name__ == "__main__":
    sys.exit(run_command(main))
