"""Computes AUROC, which measures how a model ranks texts, whatever its decision threshold."""

from typing import Any

import numpy as np
from scipy.special import log_softmax, logsumexp


def auroc(logits: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray] | None:
    """Returns the mean one-against-rest AUROC of the classes, and each text's influence on it."""
    classes = np.unique(labels)
    if len(classes) < 2:
        return None
    log_p = log_softmax(logits.astype(float), axis=-1)
    # Texts are ranked by log-odds, since probabilities round to 1 and tie.
    odds = (log_p[:, c] - logsumexp(np.delete(log_p, c, 1), axis=1) for c in classes)
    found = [_one_class(x, labels == c) for x, c in zip(odds, classes, strict=True)]
    return float(np.mean([x for x, _ in found])), np.mean([x for _, x in found], axis=0)


def auroc_change(
    before: np.ndarray, after: np.ndarray, labels: np.ndarray
) -> dict[str, Any] | None:
    """Compares two models' logits on the same texts, with DeLong's paired 95% interval."""
    first, second = auroc(before, labels), auroc(after, labels)
    if first is None or second is None:
        return None
    mean, margin = second[0] - first[0], 1.96 * float(np.linalg.norm(second[1] - first[1]))
    gain = {"mean": mean, "low": mean - margin, "high": mean + margin}
    return {"unadapted": first[0], "final_layer": second[0], "gain": gain}


def _one_class(scores: np.ndarray, members: np.ndarray) -> tuple[float, np.ndarray]:
    above = _fraction_below(scores[members], scores[~members])
    below = 1 - _fraction_below(scores[~members], scores[members])
    influence = np.empty(len(scores))
    influence[members] = (above - above.mean()) / len(above)
    influence[~members] = (below - below.mean()) / len(below)
    return float(above.mean()), influence


def _fraction_below(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Returns the fraction of `others` below each value. A tie counts half."""
    ordered = np.sort(others)
    return (ordered.searchsorted(values) + ordered.searchsorted(values, "right")) / 2 / len(others)
