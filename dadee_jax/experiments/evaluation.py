"""Scoring on source validation, choosing the exit rule there, and the final scores."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from dadee_jax.analysis.report import Answers
from dadee_jax.analysis.scores import describe, label_scores, layer_speedup, paired_gain
from dadee_jax.data.batches import Labelled
from dadee_jax.data.tokens import Tokens
from dadee_jax.experiments.folder import ModelCard
from dadee_jax.inference.engine import Engine
from dadee_jax.inference.full_pass import all_logits
from dadee_jax.inference.rules import FULL_DEPTH, Patience, StoredRule, Threshold, answers_under
from dadee_jax.methods.source import source_loss, trained_exits
from dadee_jax.models.classifier import Params
from dadee_jax.training.devices import Devices, share_of_host, sum_over_hosts, to_host
from dadee_jax.training.loop import Metrics

_THRESHOLDS_DRAWN = (0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95, 0.99, 1.0)


def validation_scores(
    card: ModelCard, devices: Devices, validation: Labelled, params: Params
) -> Metrics:
    """The last layer's accuracy and macro-F1, and equation 1's loss."""
    classifier, labels = card.classifier(), validation.labels
    logits = all_logits(classifier, params, validation.tokens, devices)
    scores = label_scores(logits[:, -1].argmax(-1), labels, card.label_names)
    trained = trained_exits(classifier, jnp.asarray(logits.swapaxes(0, 1)))
    return {
        "validation_loss": float(
            source_loss(trained, *map(jnp.asarray, (labels, 1 / len(labels))))
        ),
        "validation_accuracy": scores["accuracy"],
        "validation_macro_f1": scores["macro_f1"],
    }


def rule_scores(
    rule: StoredRule, probabilities: np.ndarray, labels: np.ndarray, names: Sequence[str]
) -> dict[str, float]:
    """What a rule would do, read off a full pass [texts, layers, classes]."""
    answers, exits = answers_under(rule, probabilities)
    scores = label_scores(answers, labels, names)
    speedup = layer_speedup(exits, probabilities.shape[1])
    return {"accuracy": scores["accuracy"], "macro_f1": scores["macro_f1"], "speedup": speedup}


def best_rule(scored: dict[StoredRule, dict[str, float]], score: str) -> StoredRule:
    """Section 4.3. Ties go to the faster, and then to the more cautious."""

    def merit(rule: StoredRule) -> tuple[float, ...]:
        caution = rule.confidence if isinstance(rule, Threshold) else rule.patience
        return scored[rule][score], scored[rule]["speedup"], caution

    return max(scored, key=merit)


def early_answers(
    card: ModelCard, params: Params, rule: StoredRule, test: Tokens, full: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """From the very loop that `predict` runs. Each host takes a share of the texts."""
    if not card.early_exits:
        return answers_under(FULL_DEPTH, full)
    mine = share_of_host(len(test))
    engine = Engine(card.classifier(), to_host(params), card.max_length)
    probabilities, exits = engine.run(test.subset(mine), rule)
    answers = np.zeros((2, len(test)), np.int32)
    answers[:, mine] = probabilities.argmax(-1), exits
    predicted, exit_layers = sum_over_hosts(answers)
    return predicted, exit_layers


def collect_answers(
    before: np.ndarray,
    after: np.ndarray,
    early: tuple[np.ndarray, np.ndarray],
    labels: np.ndarray | None,
) -> Answers:
    """`before` and `after` are full passes of the source model and of the adapted one."""
    confidences = after[np.arange(len(after)), early[1] - 1].max(-1)
    return Answers(before[:, -1].argmax(-1), after[:, -1].argmax(-1), *early, confidences, labels)


def target_scores(
    card: ModelCard, answers: Answers, before: np.ndarray, after: np.ndarray
) -> dict[str, Any]:
    """Target labels are read here, and choose nothing."""
    layers, labels = card.architecture.num_layers, answers.labels
    full_depth = np.full(len(after), layers)
    results: dict[str, Any] = {
        name: describe(predicted, exits, labels, card.label_names, layers)
        | {"agreement": float(np.mean(predicted == answers.final_layer))}
        for name, predicted, exits in (
            ("unadapted", answers.unadapted, full_depth),
            ("final_layer", answers.final_layer, full_depth),
            ("early_exit", answers.early_exit, answers.exit_layers),
        )
    }
    results |= dict.fromkeys(("adaptation_gain", "accuracy_by_layer", "agreement_by_layer"))
    results |= tradeoffs(card, before, after, labels)
    if card.early_exits:
        agrees = after.argmax(-1) == answers.final_layer[:, None]
        results["agreement_by_layer"] = agrees.mean(0).tolist()
    if labels is None:
        return results
    right = [(x.argmax(-1) == labels[:, None])[labels >= 0] for x in (before, after)]
    results["adaptation_gain"] = paired_gain(right[0][:, -1], right[1][:, -1])
    if card.early_exits:
        by_layer = (x.mean(0).tolist() for x in right)
        results["accuracy_by_layer"] = dict(zip(("unadapted", "adapted"), by_layer, strict=True))
    return results


def tradeoffs(
    card: ModelCard, before: np.ndarray, after: np.ndarray, labels: np.ndarray | None
) -> dict[str, Any]:
    """Figure 3: thresholds on the adapted model, and PABEE's patience on the unadapted one."""
    layers = card.architecture.num_layers

    def row(rule: StoredRule, probabilities: np.ndarray) -> dict[str, float | None]:
        answers, exits = answers_under(rule, probabilities)
        return {
            "accuracy": None if labels is None else float((answers == labels)[labels >= 0].mean()),
            "agreement": float((answers == probabilities[:, -1].argmax(-1)).mean()),
            "speedup": layer_speedup(exits, layers),
        }

    if not card.early_exits:
        return {"by_threshold": None, "by_patience": None}
    return {
        "by_threshold": [{"threshold": t, **row(Threshold(t), after)} for t in _THRESHOLDS_DRAWN],
        "by_patience": [{"patience": t, **row(Patience(t), before)} for t in range(1, layers)],
    }
