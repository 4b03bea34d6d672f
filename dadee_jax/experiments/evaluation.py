"""Scoring on source validation, choosing the threshold there, and the final scores."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from dadee_jax.analysis.scores import describe, label_scores, layer_speedup, paired_gain
from dadee_jax.data.batches import Labelled
from dadee_jax.data.tokens import Tokens
from dadee_jax.experiments.folder import ModelCard
from dadee_jax.inference.engine import Engine
from dadee_jax.inference.full_pass import all_logits, softmax
from dadee_jax.inference.rules import Threshold, exit_indices
from dadee_jax.methods.source import source_loss
from dadee_jax.models.classifier import Params
from dadee_jax.training.devices import Devices, share_of_host, sum_over_hosts, to_host
from dadee_jax.training.loop import Metrics


def validation_scores(
    card: ModelCard, devices: Devices, validation: Labelled, params: Params
) -> Metrics:
    """The last layer's accuracy and macro-F1, and equation 1's loss."""
    logits, labels = (
        all_logits(card.classifier(), params, validation.tokens, devices),
        validation.labels,
    )
    scores = label_scores(logits[:, -1].argmax(-1), labels, card.label_names)
    inputs = logits.swapaxes(0, 1), labels, 1 / len(labels)
    return {
        "validation_loss": float(source_loss(*map(jnp.asarray, inputs))),
        "validation_accuracy": scores["accuracy"],
        "validation_macro_f1": scores["macro_f1"],
    }


def threshold_grid(
    probabilities: np.ndarray, labels: np.ndarray, names: Sequence[str], thresholds: Sequence[float]
) -> list[dict[str, float]]:
    """What each threshold would do, read off a full pass [texts, layers, classes]."""
    grid = []
    for threshold in thresholds:
        exits = np.asarray(exit_indices(Threshold(threshold), probabilities))
        scores = label_scores(probabilities[np.arange(len(exits)), exits].argmax(-1), labels, names)
        speedup = layer_speedup(exits + 1, probabilities.shape[1])
        grid.append(
            {
                "threshold": threshold,
                "accuracy": scores["accuracy"],
                "macro_f1": scores["macro_f1"],
                "speedup": speedup,
            }
        )
    return grid


def best_threshold(grid: list[dict[str, float]], score: str) -> Threshold:
    """Section 4.3. Ties go to the faster, and then to the more cautious."""
    best = max(grid, key=lambda row: (row[score], row["speedup"], row["threshold"]))
    return Threshold(best["threshold"])


def validation_grid(
    card: ModelCard,
    devices: Devices,
    validation: Labelled,
    params: Params,
    thresholds: Sequence[float],
) -> list[dict[str, float]]:
    logits = all_logits(card.classifier(), params, validation.tokens, devices)
    return threshold_grid(softmax(logits), validation.labels, card.label_names, thresholds)


def target_scores(
    card: ModelCard,
    devices: Devices,
    models: dict[str, Params],
    rule: Threshold,
    test: Tokens,
    labels: np.ndarray | None,
) -> dict[str, Any]:
    """The only place that reads target labels."""
    classifier, layers = card.classifier(), card.architecture.num_layers
    before = all_logits(classifier, models["source"], test, devices).argmax(-1)
    after = before
    if models["adapt"] is not models["source"]:
        after = all_logits(classifier, models["adapt"], test, devices).argmax(-1)
    full_depth = np.full(len(test), layers)
    answers = {
        "unadapted": (before[:, -1], full_depth),
        "final_layer": (after[:, -1], full_depth),
        "early_exit": _early_answers(card, models["adapt"], rule, test),
    }
    results: dict[str, Any] = {
        name: describe(predicted, exits, labels, card.label_names, layers)
        | {"agreement": float(np.mean(predicted == after[:, -1]))}
        for name, (predicted, exits) in answers.items()
    }
    if labels is None:
        return results | {"adaptation_gain": None, "accuracy_by_layer": None}
    right_before, right_after = ((x == labels[:, None])[labels >= 0] for x in (before, after))
    return results | {
        "adaptation_gain": paired_gain(right_before[:, -1], right_after[:, -1]),
        "accuracy_by_layer": {
            "unadapted": right_before.mean(0).tolist(),
            "adapted": right_after.mean(0).tolist(),
        },
    }


def _early_answers(
    card: ModelCard, params: Params, rule: Threshold, test: Tokens
) -> tuple[np.ndarray, np.ndarray]:
    """From the very loop that `predict` runs. Each host takes a share of the texts."""
    mine = share_of_host(len(test))
    engine = Engine(card.classifier(), to_host(params), card.max_length)
    probabilities, exits = engine.run(test.subset(mine), rule)
    answers = np.zeros((2, len(test)), np.int32)
    answers[:, mine] = probabilities.argmax(-1), exits
    predicted, exit_layers = sum_over_hosts(answers)
    return predicted, exit_layers
