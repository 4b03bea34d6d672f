"""The words and tables of a classifier with many domains."""

from typing import Any

import numpy as np

from dadee_jax.base.tables import Rows, percent
from dadee_jax.data.parts import listed


def threshold_text(thresholds: Any) -> str:
    """One threshold, or the range of several."""
    return " to ".join(dict.fromkeys(f"{x:.4g}" for x in (np.min(thresholds), np.max(thresholds))))


def domain_table(results: dict[str, Any]) -> Rows:
    header = ["domain", "labelled", "unlabelled", "threshold", "scored on", "accuracy", "speed-up"]
    rows = []
    for name, x in results["domains"].items():
        kind = results["test_domain"] if x["test"] else "source"
        scores = x["test"] or x["source_validation"]
        counts = f"{x['labelled']:,}", f"{x['unlabelled']:,}", threshold_text(x["threshold"])
        rows.append([name, *counts, *(_cells(scores, kind) if scores else "---")])
    return [header, *rows]


def _cells(scores: dict[str, Any], kind: str) -> list[str]:
    return [
        f"{scores['texts']:,} {kind} texts",
        percent(scores["accuracy"]),
        f"{scores['speedup']:.2f}x",
    ]


def routing_verdict(results: dict[str, Any]) -> str:
    routing, named = results["routing"], results["target"]["early_exit"]["accuracy"]
    text = (
        "These figures are for texts that name their domain. Without a name, "
        f"{routing['own_domain']:.0%} are routed to their own"
    )
    if named is None:
        return f"{text}."
    return f"{text}, and accuracy changes by {100 * (routing['accuracy'] - named):+.1f} points."


def thresholds_verdict(records: dict[str, Any]) -> str:
    text = "Each domain's threshold comes from held-out texts."
    if (tolerance := next(iter(records.values()))["tolerance"]) is not None:
        text += (
            f" It should change at most {100 * tolerance:g}% of the full model's answers for texts "
            "that name that domain, with a risk of 1 in 20 for each."
        )
    if small := [name for name, record in records.items() if record["borrowed"]]:
        text += f" These borrowed other domains' texts, and have no such bound: {listed(small)}."
    return text


def thresholds_table(records: dict[str, Any]) -> Rows:
    return [["domain", "texts", "borrowed", "threshold", "% changed by early exit"]] + [
        [
            name,
            *(f"{x[key]:,}" for key in ("texts", "borrowed")),
            threshold_text(x["threshold"]),
            percent(x["disagreement"]),
        ]
        for name, x in records.items()
    ]
