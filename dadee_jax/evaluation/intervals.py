"""Computes paired 95% intervals: over texts, over seeds, and over blocks of tokens."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special


def paired_gain(before: np.ndarray, after: np.ndarray) -> dict[str, float]:
    """Returns the change in accuracy on the same texts, with Agresti and Min's 95% interval."""
    gained, lost = (after & ~before).sum() + 0.5, (before & ~after).sum() + 0.5
    count = len(before) + 2
    margin = 1.96 * np.sqrt(gained + lost - (gained - lost) ** 2 / count) / count
    centre = (gained - lost) / count
    low, high = np.clip([centre - margin, centre + margin], -1, 1).tolist()
    return {"mean": float(after.mean() - before.mean()), "low": low, "high": high}


def gain_over_seeds(
    gains: Sequence[Sequence[dict[str, float]]], test_sets: Sequence[int]
) -> dict[str, float]:
    """Averages `paired_gain`s [pairs][seeds]. `test_sets` counts each pair's distinct test sets.

    The interval is the wider of that over the texts and that over the seeds: a few seeds can
    agree by chance, and seeds that share their texts share those texts' luck.
    """
    by_seed = np.array([[gain["mean"] for gain in pair] for pair in gains]).mean(0)
    margins = [
        np.mean([(gain["high"] - gain["low"]) / 2 for gain in pair]) / count**0.5
        for pair, count in zip(gains, test_sets, strict=True)
    ]
    margin = max(float(np.linalg.norm(margins)) / len(gains), _students_margin(by_seed))
    mean = float(by_seed.mean())
    return {"mean": mean, "low": mean - margin, "high": mean + margin}


def perplexity_ratio(differences: Sequence[np.ndarray]) -> dict[str, Any]:
    """Returns the ratio of perplexities, from each domain's paired differences in block loss.

    It is a geometric mean over the domains. Its 95% interval covers the choice of blocks alone.
    """
    means = np.array([x.mean() for x in differences])
    result = {"ratio": float(np.exp(means.mean())), "low": None, "high": None}
    if min(map(len, differences)) > 1:
        margin = 1.96 * np.sqrt(sum(x.var(ddof=1) / len(x) for x in differences)) / len(means)
        result["low"], result["high"] = (float(np.exp(means.mean() + x)) for x in (-margin, margin))
    return result | {"wins": int((means < 0).sum()), "domains": len(means)}


def _students_margin(values: np.ndarray) -> float:
    if (count := len(values)) == 1:
        return 0.0
    return float(special.stdtrit(count - 1, 0.975) * values.std(ddof=1) / count**0.5)


def wilson_interval(accuracy: float, count: int) -> tuple[float, float]:
    """Returns Wilson's 95% interval for an accuracy on `count` texts."""
    from scipy.stats import binomtest  # This import is slow.

    low, high = binomtest(round(accuracy * count), count).proportion_ci(method="wilson")
    return float(low), float(high)
