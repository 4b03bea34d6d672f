"""The tables of promises, of finding a rare class, and of drift."""

from collections.abc import Callable

from benchmarks.pages.probe_blocks import arrow, percent
from benchmarks.pages.study_blocks import by_name
from benchmarks.pages.sweep_blocks import markdown_table


def promises_block() -> str:
    header = ["Task", "Promise", "Labels", "Made", "False", "Recall", "Precision", "% flagged"]
    rows = [
        [
            arrow(task),
            f"{x['measure']} {x['level']:.0%}",
            *(f"{x[key]:,}" for key in ("labels", "made", "failed")),
            *(percent([x[key]]) if x["made"] else "" for key in ("recall", "precision", "flagged")),
        ]
        for task, found in by_name("probe")["promises"]["promises"].items()
        for x in found
    ]
    return markdown_table([header, *rows])


def finds_block() -> str:
    rows = [
        [arrow(task), *(f"{x[key]:g}" for key in ("chosen", "found", "at_random"))]
        for task, x in by_name("probe")["promises"]["finds"].items()
    ]
    return markdown_table([["Task", "Texts chosen", "Of the class", "At random"], *rows])


def drift_block() -> str:
    header = ["Model", "Fresh", "Trained on", "Its source", "German", "Other targets"]
    rows = [
        [
            arrow(task),
            *(str(x[key]) for key in ("fresh", "trained on", "source", "German")),
            ", ".join(map(str, sorted(n for key, n in x.items() if key.startswith("target of")))),
        ]
        for task, x in by_name("probe")["promises"]["alarms"].items()
    ]
    return markdown_table([header, *rows])


BLOCKS: dict[str, Callable[[], str]] = {
    "drift": drift_block,
    "finds": finds_block,
    "promises": promises_block,
}
