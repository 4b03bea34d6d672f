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
    from sklearn.metrics import precision_recall_fscore_support  # Slow to import.

    ours, theirs = (memberships(x, len(names)) for x in (predicted, labels))
    precision, recall, f1, support = precision_recall_fscore_support(
        theirs, ours, zero_division=np.nan
    )
    _, _, micro, _ = precision_recall_fscore_support(theirs, ours, average="micro", zero_division=0)
    occurs = ~np.isnan(f1)
    return {
        "accuracy": float(alike(predicted, labels).mean()),
        **({"micro_f1": float(micro)} if labels.ndim == 2 else {}),
        "macro_f1": float(f1[occurs].mean()) if occurs.any() else 0.0,
        "per_class": {
            name: {
                "precision": None if np.isnan(precision[i]) else float(precision[i]),
                "recall": None if np.isnan(recall[i]) else float(recall[i]),
                "f1": float(f1[i]) if occurs[i] else 0.0,
                "support": int(support[i]),
            }
            for i, name in enumerate(names)
        },
    }


def confusion(predicted: np.ndarray, labels: np.ndarray, names: Sequence[str]) -> dict[str, Any]:
    """Returns how many texts of each label got each answer."""
    from sklearn.metrics import confusion_matrix  # Slow to import.

    rows = confusion_matrix(labels, predicted, labels=range(len(names))).tolist()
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
        "estimated_speedup": estimated_speedup(
            config.architecture, lengths, exit_layers, config.max_length
        ),
        "exits_per_layer": np.bincount(exit_layers - depths[0], minlength=len(depths)).tolist(),
        "predicted_shares": dict(zip(names, shares.tolist(), strict=True)),
        "agreement": float(alike(predicted, full_depth).mean()),
    }
