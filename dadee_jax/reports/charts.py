"""Describes small line and bar charts as data, and draws them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from dadee_jax.reports import page

Series = Mapping[str, tuple[Sequence[float], Sequence[float | None]]]  # Each name has its x and y.
_MOST_MARKED = 25


class Chart(NamedTuple):
    title: str
    x: str
    y: str
    series: Series
    bars: bool = False
    from_zero: bool = False


def by_layer(
    values: Sequence[float | None], scale: float = 1, first: int = 1
) -> tuple[range, list[float | None]]:
    return range(first, first + len(values)), [None if x is None else scale * x for x in values]


def draw(axes: Any, chart: Chart) -> None:
    drawn = []
    for x, y in chart.series.values():
        marker = "o" if len(x) <= _MOST_MARKED else ""
        drawn.append(axes.bar(x, y) if chart.bars else axes.plot(x, y, marker=marker, ms=3)[0])
    axes.set(title=chart.title, xlabel=chart.x, ylabel=chart.y)
    if chart.x in ("layer", "step"):
        axes.xaxis.get_major_locator().set_params(integer=True)
    if chart.from_zero:
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    if any(chart.series):
        # A legend drops any name that starts with an underscore.
        axes.legend(drawn, [f" {page.label(name)}" for name in chart.series])


def images(charts: Sequence[Chart]) -> str:
    """Returns HTML for those of the charts that have something to show."""
    shown = []
    with page.drawing() as figure_type:
        for chart in charts:
            series = {k: xy for k, xy in chart.series.items() if any(y is not None for y in xy[1])}
            if series:
                figure = figure_type(figsize=(4.8, 3.1))
                figure.subplots_adjust(left=0.14, bottom=0.17, right=0.97, top=0.88)
                draw(figure.subplots(), chart._replace(series=series))
                shown.append(page.image(page.rendered(figure, "svg"), "svg", chart.title))
    return "".join(shown)


def curve(lines: Sequence[Mapping[str, Any]], key: str, scale: float = 1) -> tuple[Any, Any]:
    """Returns one field of metrics.jsonl against the step."""
    having = [line for line in lines if key in line]
    return [line["step"] for line in having], [scale * line[key] for line in having]


def loss_names(lines: Sequence[Mapping[str, Any]]) -> list[str]:
    """Returns the terms of a stage's training loss, or its total if it has none."""
    keys = dict.fromkeys(key for line in lines for key in line if key.endswith("_loss"))
    return [key for key in keys if key != "validation_loss"] or ["loss"]


def loss_charts(stage: str, lines: Sequence[Mapping[str, Any]]) -> list[Chart]:
    """Charts each term apart. Some oppose each other, so their sum can rise while all is well."""
    charts = []
    for key in loss_names(lines):
        series = {"": curve(lines, key)}
        if key in ("loss", "label_loss"):
            series = {"training": series[""], "validation": curve(lines, "validation_loss")}
        charts.append(Chart(f"{stage}: {key.replace('_', ' ')}", "step", "", series))
    return charts
