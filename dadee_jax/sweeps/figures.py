"""The paper's Figures 2 and 3 and the methods' losses, for one pair, from its cells' records."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dadee_jax.reports import page
from dadee_jax.reports.charts import Chart, by_layer, draw
from dadee_jax.sweeps.records import CellRecord

RecordsByMethod = dict[str, list[CellRecord]]  # Each method's finished cells, by seed.

_IN_FIGURE_2A = ("source_only", "daat", "dda", "dadee")
_MOST_IN_LEGEND = 4


def pair_figures(title: str, columns: RecordsByMethod) -> Iterator[tuple[str, bytes]]:
    """The name and PNG of each figure that these methods allow."""
    with page.drawing() as figure_type:
        for name, wanted, panels in (
            ("figure2a", _among(columns, _IN_FIGURE_2A) or columns, _distances),
            ("figure2bc", _among(columns, ("dda", "dadee"), "map"), _maps),
            ("figure3", _among(columns, ("dadee",)), _tradeoff),
        ):
            if wanted:
                width = 4.6 if name == "figure3" else 9.2
                figure = figure_type(figsize=(width, 3.7), layout="constrained")
                figure.suptitle(title)
                panels(figure, wanted)
                yield name, page.rendered(figure, "png")
        if losses := {k: x[0]["losses"] for k, x in columns.items() if x[0].get("losses")}:
            size = 2.8 * max(2, *map(len, losses.values())), 0.4 + 1.8 * len(losses)
            figure = figure_type(figsize=size, layout="constrained")
            figure.suptitle(title)
            _losses(figure, losses)
            yield "losses", page.rendered(figure, "png")


def _losses(figure: Any, losses: dict[str, dict[str, Any]]) -> None:
    """A row a method and a panel a term, since some pull against each other."""
    grid = figure.add_gridspec(len(losses), max(map(len, losses.values())))
    for row, (method, curves) in enumerate(losses.items()):
        for column, (name, points) in enumerate(curves.items()):
            title, side = name.removesuffix("_loss").replace("_", " "), "" if column else method
            chart = Chart(title, "step", page.label(side), {"": points})
            draw(figure.add_subplot(grid[row, column]), chart)


def _among(
    columns: RecordsByMethod, names: tuple[str, ...], part: str = "results"
) -> RecordsByMethod:
    return {name: columns[name] for name in names if part in columns.get(name, [{}])[0]}


def _distances(figure: Any, columns: RecordsByMethod) -> None:
    def mean(records: list[CellRecord], model: str) -> list[float | None]:
        values = np.array([r["results"]["a_distance"][model] for r in records], float)
        return list(values.mean(0))

    layers, last = figure.subplots(1, 2)
    series = {name: by_layer(mean(records, "adapted")) for name, records in columns.items()}
    if "dadee" in columns:
        series["dadee, before adapting"] = by_layer(mean(columns["dadee"], "unadapted"))
    draw(layers, Chart("At each layer", "layer", "A-distance", series))
    layers.set_ylim(0, 2.1)  # Its whole range, or noise would look like a trend.
    layers.get_legend().remove()  # The bars name the colours, and hide no line.
    colours = [line.get_color() for line in layers.lines]
    bars = last.barh([*map(page.label, series)], [y[-1] for _, y in series.values()], color=colours)
    last.bar_label(bars, fmt="%.2f", padding=2)
    last.set(title="At the last layer", xlabel="A-distance", xlim=(0, 2.25))
    last.invert_yaxis()


def _maps(figure: Any, columns: RecordsByMethod) -> None:
    panels = figure.subplots(1, len(columns), squeeze=False)[0]
    for axes, (method, (record, *_)) in zip(panels, columns.items(), strict=True):
        found, names = record["map"], record["results"]["label_names"]
        x, y, classes = (np.array(found[key]) for key in ("x", "y", "classes"))
        is_source = np.arange(len(x)) < found["source_texts"]
        for index, name in enumerate(names):
            for domain, members, shade, marker in (
                ("source", is_source, 1, "o"),
                ("target", ~is_source, 0, "x"),
            ):
                chosen, colour = members & (classes == index), _colour(2 * index + shade)
                label = f"{domain} {page.label(name)}"
                axes.scatter(
                    x[chosen], y[chosen], 11, color=colour, marker=marker, lw=0.9, label=label
                )
        axes.set(title=f"t-SNE of {method}", xticks=[], yticks=[])
    if len(names) <= _MOST_IN_LEGEND:
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)


def _colour(index: int) -> Any:
    from matplotlib import colormaps

    return colormaps["tab20"](index % 20)


def _tradeoff(figure: Any, columns: RecordsByMethod) -> None:
    records = columns["dadee"]
    test_set = "extra" if all("extra" in r["scored"] for r in records) else "held_out"

    def curve(rule: str) -> tuple[Any, Any]:
        rows = [
            [(x["speedup"], 100 * x["accuracy"]) for x in r["scored"][test_set][rule]]
            for r in records
        ]
        speedups, accuracies = np.reshape(np.mean(rows, 0), (-1, 2)).T
        return speedups, accuracies

    series = {
        "dadee, by threshold": curve("by_threshold"),
        "pabee, by patience": curve("by_patience"),
    }
    title = f"{records[0]['scored'][test_set]['texts']:,} {test_set.replace('_', '-')} target texts"
    draw(figure.subplots(), Chart(title, "speed-up in layers", "% right", series))
