"""The tables and the figure of ONNX exports, and of one model for many domains."""

from collections.abc import Callable
from typing import Any

import numpy as np
from more_itertools import chunked

from benchmarks.pages.probe_blocks import arrow, percent
from benchmarks.pages.study_blocks import by_name, ratio
from benchmarks.pages.sweep_blocks import markdown_table
from benchmarks.speed.deployed import FULL, PYTORCH, STOCK
from benchmarks.speed.exports import EARLIER, MORE, USUAL
from dadee_jax.reports.page import drawing, rendered

_MODELS = {
    "pooled": "One pooled model",
    "each": "A model each",
    "tree": "Tree",
    "routed": "Tree, routed",
    "added": "add-domain",
}
_KINDS = {USUAL: "", MORE: ", more text"}


def _tasks(are_pairs: bool) -> dict[str, Any]:
    found = by_name("deployed")["speed"]["tasks"]
    return {name.replace("-", "→"): x for name, x in found.items() if ("-" in name) == are_pairs}


def _ms(contender: dict[str, Any], mode: str = "bulk") -> float:
    return float(contender[mode]["ms_a_text"])


def _speeds(are_pairs: bool, rivals: dict[str, str]) -> str:
    """A row for each export, and for pairs a row of each kind's means."""

    def figures(task: dict[str, Any], kind: str) -> list[float]:
        timed, scored = task["contenders"], task["accuracy"][kind]
        faster = (
            _ms(timed[x], m) / _ms(timed[kind], m) for x in rivals for m in ("bulk", "single")
        )
        accuracies = (100 * scored[key] for key in ("full_depth", "export"))
        return [*accuracies, _ms(timed[kind]), timed[kind]["estimated_speedup"], *faster]

    def row(name: str, values: Any) -> list[str]:
        full, ours, ms, estimate, *faster = (f"{x:.1f}" for x in values)
        return [name, f"{full} / {ours}", ms, estimate, *map(" / ".join, chunked(faster, 2))]

    rows = [["Task", "Accuracy: full depth / export", "ms a text", "Estimate", *rivals.values()]]
    for kind, ending in _KINDS.items():
        found = {k: figures(x, kind) for k, x in _tasks(are_pairs).items() if kind in x["accuracy"]}
        rows += [row(name + ending, values) for name, values in found.items()]
        rows += [row(f"mean{ending}", np.mean([*found.values()], 0))] if are_pairs else []
    return markdown_table(rows)


def deployed_block() -> str:
    return _speeds(
        True, {FULL: "Own full depth", EARLIER: "55b100d", STOCK: "Stock int8", PYTORCH: PYTORCH}
    )


def short_texts_block() -> str:
    return _speeds(False, {FULL: "Own full depth", EARLIER: "55b100d"})


def deployed_figure() -> bytes:
    found = by_name("deployed")["speed"]
    task = found["tasks"][found["tradeoff"]["task"]]
    timed = found["tradeoff"]["contenders"] | task["contenders"]
    points = {name: (_ms(x), 100 * x["accuracy"]) for name, x in timed.items() if "accuracy" in x}
    tolerances = {name: points.pop(name) for name in timed if name.endswith("%")}
    styles = {
        USUAL: ("default", "C0*"),
        MORE: ("default, more text", "C2*"),
        EARLIER: ("55b100d", "C1o"),
    }
    with drawing() as figure_type:
        axes = (figure := figure_type(figsize=(7.5, 4.2), layout="constrained")).subplots()
        axes.plot(*zip(*tolerances.values(), strict=True), "C0.-", label="by tolerance")
        for name, point in tolerances.items():
            axes.annotate(name, point, (-16, -14), textcoords="offset points", color="C0")
        for name, (title, style) in styles.items():
            axes.plot(*points.pop(name), style, markersize=9, label=title)
        for name, point in points.items():
            axes.plot(*point, "o", color="grey")
            axes.annotate(name, point, (7, 0), textcoords="offset points", va="center")
        level = 100 * found["tradeoff"]["full_depth"]
        for name, marker in ((PYTORCH, "ks"), (STOCK, "k^")):
            axes.plot(_ms(timed[name]), level, marker, label=name)
        axes.set(xscale="log", xlabel="milliseconds a text, in bulk", ylabel="accuracy (%)")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.legend(loc="lower right")
        return rendered(figure, "png")


def quantized_block() -> str:
    def row(name: str, tasks: list[Any]) -> list[str]:
        full, int8 = ([x["full_depth"] for x in tasks], [x["int8"]["accuracy"] for x in tasks])
        speedup = len(tasks) / sum(1 / x["int8"]["speedup"] for x in tasks)
        change = 100 * (sum(int8) - sum(full)) / len(tasks)
        in_float = percent(x["run"]["accuracy"] for x in tasks)
        return [name, percent(full), in_float, percent(int8), f"{change:+.2f}", f"{speedup:.1f}"]

    found = by_name("deployed")["quantized"]
    header = ["Task", "Full depth", "Early exit", "And int8", "Both cost", "Times fewer layers"]
    rows = [row(arrow(name), [x]) for name, x in found.items()]
    return markdown_table([header, *rows, row("mean", [*found.values()])])


def domains_block() -> str:
    def cell(scores: list[Any], model: str) -> str:
        if model not in scores[0]:
            return ""
        layers = sum(x[model]["mean_exit"] for x in scores) / len(scores)
        return f"{percent(x[model]['accuracy'] for x in scores)} ({layers:.1f})"

    rows = [
        [setting, *(cell([x for run in runs for x in run.values()], model) for model in _MODELS)]
        for setting, runs in by_name("domains")["accuracy"]["settings"].items()
    ]
    return markdown_table([["Setting", *_MODELS.values()], *rows])


def fifty_domains_block() -> str:
    titles = {"one": "one", "named": "50, named", "routed": "50, routed"}
    rows = [
        [engine, titles[name], ratio(x["throughput"]), f"{x['mean_exit']:.2f}", f"{x['peak_mb']:,}"]
        for engine, found in by_name("domains")["speed"]["engines"].items()
        for name, x in found.items()
    ]
    return markdown_table([["Engine", "Domains", "Throughput", "Layers run", "Peak MB"], *rows])


BLOCKS: dict[str, Callable[[], str]] = {
    "deployed": deployed_block,
    "deployed, short texts": short_texts_block,
    "domains": domains_block,
    "fifty domains": fifty_domains_block,
    "quantized": quantized_block,
}
