"""The two measurements. Each gives what its result file holds."""

import contextlib
import dataclasses
import json
import os
import statistics
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from benchmarks.common import shuffled_examples
from benchmarks.speed.harness import Worker, in_turns, median_and_range, ratios, worker
from dadee_jax.evaluation.cost import layer_flops

FULL, EARLY = "ours, full depth", "ours, early exit"
_PLOTTED = (0.7, 0.8, 0.9, 0.95)
_TRAINING_TEXTS = 320


@dataclasses.dataclass(frozen=True)
class Setup:
    run: str
    export: str
    texts: str
    data_dir: str
    rounds: int
    bulk: int
    single: int
    gflops: float

    def stored(self, name: str) -> Any:
        return json.loads(Path(self.run, name).read_text())

    def flops_a_layer(self, texts: list[str]) -> list[int]:
        model_config = self.stored("model.json")
        tokenizer = Tokenizer.from_file(f"{self.run}/tokenizer.json")
        sizes = (
            model_config["architecture"]["hidden_size"],
            model_config["architecture"]["mlp_size"],
        )
        lengths = (min(len(x), model_config["max_length"]) for x in tokenizer.encode_batch(texts))
        return [layer_flops(length, *sizes) for length in lengths]


def inference(setup: Setup) -> dict[str, Any]:
    texts, labels = shuffled_examples(setup.texts, setup.data_dir)
    results = setup.stored("results.json")
    threshold, layers = results["exit_rule"]["confidence"], results["num_layers"]
    with worker("peers:write_onnx", setup.export):
        contenders = {
            FULL: ("ours:Predicting", setup.run, 1.0),
            EARLY: ("ours:Predicting", setup.run, threshold),
            "PyTorch": ("peers:Torch", setup.export),
            "ONNX Runtime": ("peers:Onnx", setup.export, "float32.onnx"),
            "ONNX Runtime, int8": ("peers:Onnx", setup.export, "int8.onnx"),
        }
    report: dict[str, Any] = {"threshold": threshold, "contenders": {}}
    with contextlib.ExitStack() as stack:
        workers = {name: stack.enter_context(worker(*how)) for name, how in contenders.items()}
        for name, one in workers.items():
            seconds, batch_size = one.call("prepare", texts[-setup.single :])
            facts = (
                {"batch_size": batch_size} if batch_size else {"compile_seconds": round(seconds, 1)}
            )
            report["contenders"][name] = facts
        calls: dict[str, tuple[Any, ...]] = {name: (one,) for name, one in workers.items()}
        # These are for the plot. They choose nothing.
        others = {f"ours, threshold {t}": (workers[EARLY], t) for t in _PLOTTED if t != threshold}
        for mode, size, turns in (
            ("single", setup.single, calls),
            ("bulk", setup.bulk, calls | others),
        ):
            runs: dict[str, list[Any]] = {name: [] for name in turns}
            for number, name in in_turns(list(turns), setup.rounds):
                one, *options = turns[name]
                runs[name].append(one.call(mode, texts[number * size :][:size], *options))
            report[mode] = _inference_rows(setup, runs, texts, labels, layers)
        for name, one in workers.items():
            report["contenders"][name]["peak_mb"] = round(one.peak_megabytes())
    return report


def training(setup: Setup) -> dict[str, Any]:
    spec = setup.stored("config.json")["source"]["path"]
    names = setup.stored("model.json")["label_names"]
    texts, labels = (x[:_TRAINING_TEXTS] for x in shuffled_examples(spec, setup.data_dir))
    target = shuffled_examples(setup.texts, setup.data_dir)[0][:_TRAINING_TEXTS]
    data = texts, [names.index(label) for label in labels], target
    layers = setup.stored("results.json")["num_layers"]
    os.environ.setdefault("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")  # As launch/run.sh, for all.
    report = {}
    for stage, seen in (("source", texts), ("adapt", texts + target)):
        flops = 3 * layers * sum(setup.flops_a_layer(seen)) * 16 / len(texts)
        with (
            worker("ours:Training", setup.run, stage, *data) as ours,
            worker("torch_training:Training", setup.export, stage, *data) as theirs,
        ):
            report[stage] = _training_rows(setup, ours, theirs, flops)
    return report


def _scored(rounds: list[Any], labels: list[str]) -> dict[str, Any]:
    answers = [answer for _, batch in rounds for answer in batch]
    right = [found == label for (found, _), label in zip(answers, labels, strict=False)]
    return {
        "texts": len(answers),
        "ms_per_text": median_and_range([1000 * seconds / len(batch) for seconds, batch in rounds]),
        "accuracy": round(statistics.fmean(right), 4),
        "mean_exit": round(statistics.fmean(layer for _, layer in answers), 3),
    }


def _inference_rows(
    setup: Setup, runs: dict[str, list[Any]], texts: list[str], labels: list[str], layers: int
) -> dict[str, Any]:
    seconds = {name: [taken for taken, _ in rounds] for name, rounds in runs.items()}
    rows = {}
    for name, rounds in runs.items():
        exits = [layer for _, batch in rounds for _, layer in batch]
        skipped = name.startswith("ours")  # Of the layer that a text leaves at, we compute one row.
        each = setup.flops_a_layer(texts[: len(exits)])
        flops = sum(one * (layer - skipped) for one, layer in zip(each, exits, strict=True))
        rows[name] = _scored(rounds, labels) | {
            "speedup_in_layers": round(layers / statistics.fmean(exits), 3),
            "share_of_product_rate": round(flops / sum(seconds[name]) / 1e9 / setup.gflops, 2),
            "full_depth_is_faster_by": ratios(seconds[name], seconds[FULL]),
            "faster_than_pytorch_by": ratios(seconds["PyTorch"], seconds[name]),
            "early_exit_is_faster_by": ratios(seconds[name], seconds[EARLY]),
        }
    return rows


def _training_rows(setup: Setup, ours: Worker, theirs: Worker, flops: float) -> dict[str, Any]:
    contenders = {
        "ours": (ours, ()),
        "PyTorch, padded to the limit": (theirs, ("max_length",)),
        "PyTorch, dynamic padding": (theirs, ("longest",)),
    }
    ours.call("step", setup.rounds)
    theirs.call("step", setup.rounds, "max_length")
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for number, name in in_turns(list(contenders), setup.rounds):
        one, options = contenders[name]
        seconds[name].append(one.call("step", number, *options)[1])
    rows: dict[str, Any] = {
        name: {
            "seconds": median_and_range(taken),
            "ours_is_faster_by": ratios(taken, seconds["ours"]),
            "share_of_product_rate": round(flops / statistics.fmean(taken) / 1e9 / setup.gflops, 2),
            "peak_mb": round(contenders[name][0].peak_megabytes()),
        }
        for name, taken in seconds.items()
    }
    rows["ours"]["compile_seconds"] = round(ours.call("compile_seconds")[1], 1)
    return rows
