"""The scores on held-out target texts. Their labels are read here, and choose nothing."""

from typing import Any

import numpy as np

from dadee_jax.data.corpus import Corpus
from dadee_jax.data.tokens import Tokens
from dadee_jax.engine.devices import share_of_host, sum_over_hosts, to_host
from dadee_jax.engine.jax_engine import JaxEngine
from dadee_jax.evaluation.intervals import paired_gain
from dadee_jax.evaluation.scores import class_shares, score
from dadee_jax.exits.rules import FULL_DEPTH, StoredRule, answers_under, for_texts
from dadee_jax.exits.selection import score_rule, tradeoffs
from dadee_jax.fitting.registry import find_method, method_options
from dadee_jax.models.classifier import Params, build_classifier
from dadee_jax.reports.classifier_report import TargetAnswers
from dadee_jax.run_folder.configs import ModelConfig
from dadee_jax.settings import Settings


def early_answers(
    model_config: ModelConfig, params: Params, rule: StoredRule, test: Tokens, full: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For a fine-tuned model, from the very loop that `predict` runs, with a share on each host."""
    if not model_config.early_exits or model_config.first_exit == 0:  # No text need run again.
        return answers_under(for_texts(rule, test.domains), full, model_config.first_exit)
    mine = share_of_host(len(test))
    engine = JaxEngine(build_classifier(model_config), to_host(params), model_config.max_length)
    probabilities, exits = engine.run(test.subset(mine), rule)
    answers = np.zeros((2, len(test)), np.int32)
    answers[:, mine] = probabilities.argmax(-1), exits
    predicted, exit_layers = sum_over_hosts(answers)
    return predicted, exit_layers


def online_answers(settings: Settings, full: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Classes and layers, for a method whose rule learns from these very texts as they come."""
    if (online_exits := find_method(settings.method).online_exits) is None:
        return None
    exits = online_exits(full, method_options(settings), settings.seed)
    return full[np.arange(len(full)), exits].argmax(-1), exits + 1


def collect_answers(
    before: np.ndarray,
    after: np.ndarray,
    early: tuple[np.ndarray, np.ndarray],
    labels: np.ndarray | None,
    first_exit: int,
) -> TargetAnswers:
    """`before` and `after` are full passes of the source model and of the adapted one."""
    confidences = after[np.arange(len(after)), early[1] - first_exit].max(-1)
    unadapted, final_layer = before[:, -1].argmax(-1), after[:, -1].argmax(-1)
    return TargetAnswers(unadapted, final_layer, *early, confidences, labels)


def target_scores(
    model_config: ModelConfig,
    answers: TargetAnswers,
    before: np.ndarray,
    after: np.ndarray,
    online: tuple[np.ndarray, np.ndarray] | None,
) -> dict[str, Any]:
    """What results.json holds under "target"."""
    layers, names, labels = model_config.num_layers, model_config.label_names, answers.labels
    depths = range(model_config.first_exit, layers + 1)

    def scored(predicted: np.ndarray, exits: np.ndarray | None = None) -> dict[str, Any]:
        exits = np.full(len(predicted), layers) if exits is None else exits
        return score(predicted, exits, answers.final_layer, labels, names, depths)

    def by_layer(probabilities: np.ndarray, measure: str) -> list[float]:
        return [scored(predicted)[measure] for predicted in probabilities.argmax(-1).T]

    results: dict[str, Any] = {
        "unadapted": scored(answers.unadapted),
        "final_layer": scored(answers.final_layer),
        "early_exit": scored(answers.early_exit, answers.exit_layers),
        **({"online": scored(*online)} if online else {}),
        "adaptation_gain": None,
        "accuracy_by_layer": None,
        "agreement_by_layer": by_layer(after, "agreement") if model_config.early_exits else None,
        **tradeoffs(model_config, before, after, labels),
    }
    if labels is not None:
        right = ((x == labels)[labels >= 0] for x in (answers.unadapted, answers.final_layer))
        results["adaptation_gain"] = paired_gain(*right)
    if labels is not None and model_config.early_exits:
        both = {"unadapted": before, "adapted": after}
        results["accuracy_by_layer"] = {name: by_layer(x, "accuracy") for name, x in both.items()}
    return results


def source_scores(on_validation: np.ndarray, corpus: Corpus, on_test: np.ndarray) -> dict[str, Any]:
    """What the unadapted model's full passes show without target labels."""
    labels, names = corpus.source_validation.labels, corpus.label_names
    scores = score_rule(FULL_DEPTH, on_validation, labels, names)
    doubts = (float(1 - x[:, -1].max(-1).mean()) for x in (on_validation, on_test))
    return {
        **{key: scores[key] for key in ("accuracy", "macro_f1")},
        "class_shares": dict(zip(names, class_shares(labels, len(names)).tolist(), strict=True)),
        **dict(zip(("doubt", "doubt_on_target"), doubts, strict=True)),
    }
