"""What `dadee evaluate` prints."""

from collections.abc import Iterator
from typing import Any

from dadee_jax.base.tables import Rows, draw_table, percent
from dadee_jax.reports.page import label
from dadee_jax.reports.summary import CLASS_COLUMNS, class_cells, gain_verdict, score_cells

_MOST_IN_A_MATRIX, _CONFUSIONS_SHOWN, _CHARACTERS = 12, 15, 90


def format_evaluation(scores: dict[str, Any]) -> str:
    ways = {
        "unadapted": scores["unadapted"],
        "full depth": scores["full_depth"],
        "as it predicts": scores,
    }
    compared = [["", "accuracy", "macro-F1", "speed-up in layers"]]
    compared += [[name, *score_cells(x)] for name, x in ways.items() if x]
    classes = [
        ["class", *CLASS_COLUMNS],
        *([label(k), *class_cells(x)] for k, x in scores["per_class"].items()),
    ]
    mistakes = [["label", "answer", "% confidence", "most confident mistakes"]] + [
        [
            label(x["label"]),
            label(x["predicted_label"]),
            percent(x["confidence"]),
            label(x["text"], _CHARACTERS),
        ]
        for x in scores["mistakes"]
    ]
    domains = [["domain", "accuracy", "macro-F1", "speed-up in layers", "texts"]] + [
        [label(name), *score_cells(x), f"{x['texts']:,}"]
        for name, x in scores.get("domains", {}).items()
    ]
    tables = compared, domains, classes, _confusions(scores["confusion"]), mistakes
    return "\n\n".join(
        ["\n".join(_verdict(scores)), *(draw_table(rows) for rows in tables if rows[1:])]
    )


def _verdict(scores: dict[str, Any]) -> Iterator[str]:
    yield (
        f"The model is right on {scores['accuracy']:.1%} of {scores['texts']:,} texts "
        f"(95% interval {scores['accuracy_low']:.1%} to {scores['accuracy_high']:.1%})."
    )
    if scores["adaptation_gain"]:
        yield gain_verdict(scores["adaptation_gain"], "these texts")
    if (seen := scores["texts_seen_in_training"]) is None:
        yield "This model does not record which texts it trained on. Any of them flatter the score."
    elif seen:
        yield f"The run trained on {seen:,} of them, with or without labels. That flatters it."
    else:
        yield "The run trained on none of them."


def _confusions(counts: dict[str, dict[str, int]]) -> Rows:
    """The matrix, or its largest errors if it is too wide to read."""
    if len(counts) <= _MOST_IN_A_MATRIX:
        body = ([label(name), *map(str, row.values())] for name, row in counts.items())
        return [["label ↓ answer →", *map(label, counts)], *body]
    errors = [(n, a, b) for a, row in counts.items() for b, n in row.items() if n and a != b]
    commonest = sorted(errors, key=lambda error: -error[0])[:_CONFUSIONS_SHOWN]
    return [
        ["label", "mistaken for", "texts"],
        *([label(a), label(b), str(n)] for n, a, b in commonest),
    ]
