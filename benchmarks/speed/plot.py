"""Accuracy against measured time, from the result file."""

import json
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.speed.comparisons import EARLY, FULL


def draw(folder: Path) -> None:
    results = json.loads((folder / "inference.json").read_text())["results"]
    rows, renamed = results["bulk"], {FULL: "1.0", EARLY: str(results["threshold"])}
    ours = {
        renamed.get(name, name.split()[-1]): row
        for name, row in rows.items()
        if name.startswith("ours")
    }
    points = {
        name: (row["ms_per_text"]["median"], 100 * row["accuracy"])
        for name, row in sorted(ours.items())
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
