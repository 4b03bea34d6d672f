"""A hierarchy run's results, compared, in words and as tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dadee_jax.analysis.page import Rows

MODELS = {
    "plain": "plain model",
    "shared": "shared adapter",
    "per_domain": "adapter per domain",
    "tree": "tree",
    "one_path": "one path",
    "two_paths": "two paths",
}
SETTINGS = {"in_domain": "In domain", "unseen": "Unseen"}


def compare(differences: Sequence[np.ndarray]) -> dict[str, Any]:
    """From each domain's paired differences in loss, block by block: the ratio of perplexities.

    It is a geometric mean over the domains. Its 95% interval covers the choice of blocks alone.
    """
    means = np.array([x.mean() for x in differences])
    result = {"ratio": float(np.exp(means.mean())), "low": None, "high": None}
    if min(map(len, differences)) > 1:
        margin = 1.96 * np.sqrt(sum(x.var(ddof=1) / len(x) for x in differences)) / len(means)
        result |= {
            "low": float(np.exp(means.mean() - margin)),
            "high": float(np.exp(means.mean() + margin)),
        }
    return result | {"wins": int((means < 0).sum()), "domains": len(means)}


def perplexity_verdict(results: dict[str, Any]) -> list[str]:
    def sentence(x: dict[str, Any]) -> str:
        outcome, interval = "no clear difference", ""
        if x["low"] is not None:
            outcome = "better" if x["high"] < 1 else "worse" if x["low"] > 1 else outcome
            interval = f" (95% interval {x['low'] - 1:+.1%} to {x['high'] - 1:+.1%})"
        return (
            f"{SETTINGS[x['setting']]}, {MODELS[x['model']]} against {MODELS[x['against']]}: "
            f"{outcome}, perplexity {x['ratio'] - 1:+.1%}{interval}, "
            f"lower on {x['wins']} of {x['domains']} domains."
        )

    small = [f"{name} was too small to use: {why}." for name, why in results["too_small"].items()]
    return [*map(sentence, results["comparisons"]), *small]


def perplexity_tables(results: dict[str, Any]) -> list[Rows]:
    """In domain, then unseen."""
    return [
        with_mean(
            title.lower(),
            {name: row["perplexity"] for name, row in results[setting].items()},
            MODELS,
        )
        for setting, title in SETTINGS.items()
    ]


def with_mean(title: str, rows: dict[str, dict[str, float]], wording: dict[str, str]) -> Rows:
    """The last row is the arithmetic mean, as on the slides."""
    columns = [key for key in wording if any(key in row for row in rows.values())]
    values = [(name, [row[key] for key in columns]) for name, row in rows.items()]
    if len(rows) > 1:
        values.append(("mean", np.mean([row for _, row in values], 0).tolist()))
    header = [title, *(wording[key] for key in columns)]
    return [header, *([name, *(f"{x:.2f}" for x in row)] for name, row in values)]
