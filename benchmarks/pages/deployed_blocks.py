"""The tables and the figure of ONNX exports, and of one model for many domains."""

from collections.abc import Callable
from typing import Any

from benchmarks.pages.probe_blocks import arrow, percent
from benchmarks.pages.study_blocks import by_name, ratio
from benchmarks.pages.sweep_blocks import markdown_table
from dadee_jax.reports.page import drawing, rendered

_MODELS = {
    "pooled": "One pooled model",
    "each": "A model each",
    "tree": "Tree",
    "routed": "Tree, routed",
    "added": "add-domain",
}
_OFFSETS = {"ours, ONNX int8": (-6, 0), "ours, ONNX int8, full depth": (20, -16), "PyTorch": (7, 0)}


def deployed_block() -> str:
    header = ["Engine", "Accuracy", "ms a text", "Its time over ours", "One at a time", "Peak MB"]
    rows = [
        [
            name,
            percent([x["accuracy"]]),
            f"{x['bulk']['ms_a_text']['median']:.1f}",
            *(ratio(x[mode]["ours_is_faster_by"]) for mode in ("bulk", "single")),
            f"{x['peak_mb']:,}",
        ]
        for name, x in by_name("deployed")["speed"]["contenders"].items()
    ]
    return markdown_table([header, *rows])


def deployed_figure() -> bytes:
    with drawing() as figure_type:
        axes = (figure := figure_type(figsize=(7, 3.6), layout="constrained")).subplots()
        for name, x in by_name("deployed")["speed"]["contenders"].items():
            point = x["bulk"]["ms_a_text"]["median"], 100 * x["accuracy"]
            axes.plot(*point, "o", color="C0" if name.startswith("ours") else "grey")
            offset = _OFFSETS.get(name, (0, 10))
            side = {-6: "right", 7: "left"}.get(offset[0], "center")
            axes.annotate(name, point, offset, textcoords="offset points", ha=side, va="center")
        axes.set(xscale="log", xlim=(0.1, 900), ylim=(79, 94))
        axes.set(xlabel="milliseconds a text, in bulk", ylabel="accuracy (%)")
        axes.xaxis.set_major_formatter("{x:g}")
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
    "domains": domains_block,
    "fifty domains": fifty_domains_block,
    "quantized": quantized_block,
}
