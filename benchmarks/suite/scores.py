"""A row's figures. Answers and truths are all [texts, classes] of bool."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.stats import bootstrap
from sklearn.metrics import f1_score, roc_auc_score

from benchmarks.suite.answers import Answers
from dadee_jax.data.label_space import label_space
from dadee_jax.evaluation.answers import memberships
from dadee_jax.evaluation.cost import estimated_speedup
from dadee_jax.run_folder.configs import ModelConfig

BASELINES = ("tfidf", "last_layer", "target_labels_alone")  # Only some rows have the last.
_RESAMPLES = 2000


def row_scores(answers: Answers, config: ModelConfig) -> dict[str, Any]:
    truth, multi_label = answers.truth, config.multi_label
    chosen = {way: decided(x, multi_label) for way, x in answers.probabilities.items()}
    scores = {way: score(x, truth, multi_label) for way, x in chosen.items()}
    better = max((way for way in BASELINES if way in scores), key=lambda way: scores[way])
    lead = paired_lead(chosen["early_exit"], chosen[better], truth, multi_label)
    return {
        "test_texts": len(truth),
        "measure": "micro_f1" if multi_label else "accuracy",
        "commonest_class": None if multi_label else truth.mean(0).max(),
        "scores": scores,
        "macro_f1": {
            way: f1_score(truth, x, average="macro", zero_division=0) for way, x in chosen.items()
        },
        "lead": {"over": better, **lead},
        "loses": scores["early_exit"] < scores[better],
        "worst_class": worst_class(chosen["full_depth"], chosen["early_exit"], answers.classes),
        "mean_layers": answers.layers_run.mean(),
        "estimated_speedup": estimated_speedup(
            config.architecture, answers.lengths, answers.layers_run, config.max_length
        ),
        "auroc": None if multi_label else confidence_aurocs(answers.probabilities, truth),
    }


def rejections(answers: Answers) -> dict[str, float | None]:
    """Of the texts with a class and of the others, the share that early exit calls "none"."""
    is_rejected = decided(answers.probabilities["early_exit"], multi_label=False)[:, -1]
    is_outsider = answers.truth[:, -1]
    return {
        "known_rejected": is_rejected[~is_outsider].mean(),
        "outsiders_rejected": is_rejected[is_outsider].mean() if is_outsider.any() else None,
    }


def decided(probabilities: np.ndarray, multi_label: bool) -> np.ndarray:
    return memberships(label_space(multi_label).answers(probabilities), probabilities.shape[1])


def score(chosen: np.ndarray, truth: np.ndarray, multi_label: bool) -> float:
    """Accuracy, or micro-F1 for several labels. Any class is wrong for a query of no class."""
    earned, possible = _points(chosen, truth, multi_label)
    return float(earned.sum() / possible.sum())


def paired_lead(
    ours: np.ndarray, theirs: np.ndarray, truth: np.ndarray, multi_label: bool
) -> dict[str, float]:
    """Our score less theirs, with a 95% interval from resampling the test texts."""

    def lead(*points: np.ndarray, axis: int) -> np.ndarray:
        our_earned, our_possible, their_earned, their_possible = (x.sum(axis) for x in points)
        return np.asarray(our_earned / our_possible - their_earned / their_possible)

    points = (*_points(ours, truth, multi_label), *_points(theirs, truth, multi_label))
    low, high = bootstrap(
        points, lead, paired=True, n_resamples=_RESAMPLES, method="percentile", random_state=0
    ).confidence_interval
    return {"mean": float(lead(*points, axis=0)), "low": low, "high": high}


def worst_class(full_depth: np.ndarray, early: np.ndarray, names: Sequence[str]) -> dict[str, Any]:
    """The class of full depth's answers of which early exit changes the largest share."""
    texts, changed = full_depth.sum(0), (full_depth & ~early).sum(0)
    worst = max(range(len(names)), key=lambda i: (changed[i] / max(texts[i], 1), texts[i]))
    return {"name": names[worst], "changed": int(changed[worst]), "texts": int(texts[worst])}


def confidence_aurocs(probabilities: dict[str, np.ndarray], truth: np.ndarray) -> dict[str, Any]:
    """How well a low confidence finds queries of no class or, if there are none, errors."""
    has_class = truth.any(1)
    aurocs: dict[str, Any] = {"finds": "errors" if has_class.all() else "no class"}
    for way, found in probabilities.items():
        is_right = truth[np.arange(len(truth)), found.argmax(1)]
        is_fine = is_right if has_class.all() else has_class
        has_both = is_fine.any() and not is_fine.all()
        aurocs[way] = roc_auc_score(is_fine, found.max(1)) if has_both else None
    return aurocs


def _points(
    chosen: np.ndarray, truth: np.ndarray, multi_label: bool
) -> tuple[np.ndarray, np.ndarray]:
    """What each text adds to the score's numerator, and to its denominator."""
    hits = (chosen & truth).sum(1)
    if multi_label:
        return 2 * hits, chosen.sum(1) + truth.sum(1)
    return hits, np.ones(len(hits))
