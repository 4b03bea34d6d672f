"""Computes accuracy, F1, agreement and speed-up, from answers as `answers.py` describes them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dadee_jax.evaluation.answers import alike, is_known, memberships
from dadee_jax.evaluation.cost import estimated_speedup, layer_speedup
from dadee_jax.run_folder.configs import ModelConfig


def label_scores(predicted: np.ndarray, labels: np.ndarray, names: Sequence[str]) -> dict[str, Any]:
    """Macro-F1 averages over the classes that occur or are predicted, as scikit-learn's does.

    With several labels, a text counts for accuracy only if all its labels are right.
    """
    ours, theirs = (memberships(x, len(names)) for x in (predicted, labels))
    hits, claimed, support = (x.sum(0) for x in (ours & theirs, ours, theirs))
    f1, occurs = 2 * hits / np.maximum(claimed + support, 1), claimed + support > 0
    micro = float(2 * hits.sum() / max(claimed.sum() + support.sum(), 1))
    return {
        "accuracy": float(alike(predicted, labels).mean()),
        **({"micro_f1": micro} if labels.ndim == 2 else {}),
        "macro_f1": float(f1[occurs].mean()) if occurs.any() else 0.0,
        "per_class": {
            name: {
                "precision": float(hits[i] / claimed[i]) if claimed[i] else None,
                "recall": float(hits[i] / support[i]) if support[i] else None,
                "f1": float(f1[i]),
                "support": int(support[i]),
            }
            for i, name in enumerate(names)
        },
    }


def confusion(predicted: np.ndarray, labels: np.ndarray, names: Sequence[str]) -> dict[str, Any]:
    """Returns how many texts of each label got each answer."""
    counts = np.bincount(labels * len(names) + predicted, minlength=len(names) ** 2)
    rows = counts.reshape(len(names), -1).tolist()
    return {name: dict(zip(names, row, strict=True)) for name, row in zip(names, rows, strict=True)}


def class_shares(predicted: np.ndarray, num_classes: int) -> np.ndarray:
    return memberships(predicted, num_classes).mean(0)


def score(
    predicted: np.ndarray,
    exit_layers: np.ndarray,
    full_depth: np.ndarray,
    labels: np.ndarray | None,
    config: ModelConfig,
    lengths: np.ndarray,
) -> dict[str, Any]:
    """Returns every score of one way of answering. `full_depth` holds the last layer's answers.

    Texts with the label -1 have none, and count only in the figures that need no labels.
    """
    names, depths = config.label_names, config.depths
    scores: dict[str, Any] = dict.fromkeys(("accuracy", "macro_f1", "per_class"))
    scores |= {"micro_f1": None} if predicted.ndim == 2 else {}
    if labels is not None and (known := is_known(labels)).any():
        scores = label_scores(predicted[known], labels[known], names)
    shares = class_shares(predicted, len(names))
    return scores | {
        "speedup": layer_speedup(exit_layers, depths[-1]),
        "estimated_speedup": estimated_speedup(config.architecture, lengths, exit_layers),
        "exits_per_layer": np.bincount(exit_layers - depths[0], minlength=len(depths)).tolist(),
        "predicted_shares": dict(zip(names, shares.tolist(), strict=True)),
        "agreement": float(alike(predicted, full_depth).mean()),
    }
