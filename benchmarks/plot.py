"""Accuracy against measured time, from the result files."""

import json
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.comparisons import FULL


def draw(folder: Path) -> None:
    ours, bulk = (
        json.loads((folder / f"{part}.json").read_text()) for part in ("thresholds", "inference")
    )
    curve, rows = ours["results"], bulk["results"]["bulk"]
    # The two files are two runs. Our full depth is in both, and puts them on one scale.
    scale = rows[FULL]["ms_per_text"]["median"] / curve["1.0"]["ms_per_text"]["median"]
    points = {
        name: (scale * row["ms_per_text"]["median"], 100 * row["accuracy"])
        for name, row in curve.items()
    }
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(*zip(*points.values(), strict=True), "o-", label="dadee_jax, by threshold")
    for name, point in points.items():
        axes.annotate(name, point, xytext=(2, -13), textcoords="offset points", fontsize=9)
    peers = {name: row for name, row in rows.items() if not name.startswith("ours")}
    for (name, row), marker in zip(peers.items(), "s^v", strict=True):
        axes.plot(row["ms_per_text"]["median"], 100 * row["accuracy"], marker, label=name)
    axes.set(xlabel="milliseconds a text, in bulk", ylabel="accuracy (%)", xlim=(0, None))
    axes.margins(y=0.12)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(folder / "accuracy_against_time.png", dpi=110)
