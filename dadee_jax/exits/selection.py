"""What each rule would do, read off a full pass [texts, layers, classes], and which is best."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dadee_jax.evaluation.scores import score
from dadee_jax.exits.rules import Patience, StoredRule, Threshold, answers_under, for_texts
from dadee_jax.run_folder.configs import ModelConfig

_THRESHOLDS_DRAWN = (0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95, 0.99, 1.0)


def score_rule(
    rule: StoredRule,
    probabilities: np.ndarray,
    labels: np.ndarray | None,
    names: Sequence[str],
    first_exit: int = 1,
) -> dict[str, Any]:
    answers, exit_layers = answers_under(rule, probabilities, first_exit)
    depths = range(first_exit, first_exit + probabilities.shape[1])
    return score(answers, exit_layers, probabilities[:, -1].argmax(-1), labels, names, depths)


def scores_by_domain(
    config: ModelConfig,
    rule: StoredRule,
    probabilities: np.ndarray,
    domains: Any,
    labels: np.ndarray | None,
) -> dict[str, Any]:
    """For each domain that has texts."""
    found = {}
    for index in np.unique(domains):
        rows = domains == index
        known = labels[rows] if labels is not None and labels[rows].max() >= 0 else None
        own = for_texts(rule, domains[rows])
        scores = score_rule(own, probabilities[rows], known, config.label_names, config.first_exit)
        briefly = {key: scores[key] for key in ("accuracy", "macro_f1", "agreement", "speedup")}
        found[config.domains[index]] = {"texts": int(rows.sum()), **briefly}
    return found


def best_rule(scored: Mapping[StoredRule, Mapping[str, Any]], measure: str) -> StoredRule:
    """The paper's section 4.3. Ties go to the faster, and then to the more cautious."""

    def merit(rule: StoredRule) -> tuple[float, ...]:
        return scored[rule][measure], scored[rule]["speedup"], *vars(rule).values()

    return max(scored, key=merit)


def tradeoffs(
    model_config: ModelConfig, before: np.ndarray, after: np.ndarray, labels: np.ndarray | None
) -> dict[str, Any]:
    """The paper's Figure 3: thresholds after adaptation, and PABEE's patience before it."""
    names, first_exit = model_config.label_names, model_config.first_exit

    def row(rule: StoredRule, probabilities: np.ndarray) -> dict[str, float | None]:
        scores = score_rule(rule, probabilities, labels, names, first_exit)
        return {key: scores[key] for key in ("accuracy", "agreement", "speedup")}

    if not model_config.early_exits:
        return {"by_threshold": None, "by_patience": None}
    patiences = range(1, model_config.num_layers)
    return {
        "by_threshold": [{"threshold": t, **row(Threshold(t), after)} for t in _THRESHOLDS_DRAWN],
        "by_patience": [{"patience": t, **row(Patience(t), before)} for t in patiences],
    }
