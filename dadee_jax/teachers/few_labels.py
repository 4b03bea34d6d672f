"""Learns from a few labelled target texts, and decides how much the source weighs beside them."""

import dataclasses
from collections.abc import Callable

import numpy as np

from dadee_jax.teachers.logistic import Examples, Heads
from dadee_jax.teachers.questions import HeadSettings, Question
from dadee_jax.training.regression import dense_ridge, fit_scaling, folds_of, logit_scale


@dataclasses.dataclass(frozen=True)
class FewLabelsRecipe:
    # The source's possible shares of the total weight. The first is the default.
    source_weights: tuple[float, ...] = (0.4, 0.9, 0.1, 0.02)
    # Another share must beat the default by this number of standard errors.
    standard_errors: float = 1.5
    # A ridge penalty shrinks as much as a logistic one if it is this multiple of it.
    ridge_penalty_times: float = 4
    # Labels are no sample of the target if there are fewer than `fewest_labels`, or if their
    # classes cover less than `least_covered` of the answers. The source's weight is then cautious.
    fewest_labels: int = 5
    least_covered: float = 0.7
    cautious_source_weight: float = 0.98
    # Labels come from a search for one class, if its share of their texts' answers exceeds its
    # share of all answers by this.
    lopsided_excess: float = 0.5


def learn_few_labels(
    question: Question, settings: HeadSettings, source_heads: Heads, recipe: FewLabelsRecipe
) -> tuple[Heads, float | None]:
    """Heads that have also learnt any target labels, and the source's weight beside those.

    The labels may outvote the source, so they change only the heads of their own domains.
    """
    labelled = question.target_labelled
    if labelled.count == 0 or question.source.count == 0:
        return source_heads, None
    source_logits = source_heads.on(question.target)
    answers = source_logits.argmax(1)
    source_weight = _best_source_weight(question, settings, answers, recipe)

    def fit(labelled: Examples) -> Heads:
        return question.fit(with_source(question, labelled, source_weight), settings)

    # The heads keep the source's confidence, unless the labels can speak for the whole target.
    heads, source_classes = fit(labelled), np.unique(question.source.labels)
    wanted_scale = logit_scale(source_logits[:, source_classes])
    if labelled.count > 1 and not is_lopsided(question, answers, recipe):
        unseen = wanted_scale * _cross_validated(question.target, fit, source_classes)
        wanted_scale *= fit_scaling(unseen, labelled.labels).inverse_temperature
    if len(source_classes) > 1:
        heads = heads.times(
            wanted_scale / logit_scale(heads.on(question.target)[:, source_classes])
        )
    return heads.replacing(source_heads, labelled.domains), source_weight


def with_source(question: Question, labelled: Examples, source_weight: float) -> Examples:
    """Those target texts and the source, of which the nearest domains share their weight."""
    is_near = question.nearest_sources(np.unique(question.target_labelled.domains))
    near, far = question.source.take(is_near), question.source.take(~is_near)
    return _sharing_weight(near, labelled, source_weight).joined(far)


def is_lopsided(question: Question, answers: np.ndarray, recipe: FewLabelsRecipe) -> bool:
    """Whether one of the `answers` [target texts] is far commoner among the labelled texts."""
    is_labelled = question.target.labels >= 0
    if is_labelled.sum() < recipe.fewest_labels:
        return False
    has_commonest = answers == np.bincount(answers[is_labelled]).argmax()
    return bool(has_commonest[is_labelled].mean() - has_commonest.mean() > recipe.lopsided_excess)


def _sharing_weight(source: Examples, labelled: Examples, source_weight: float) -> Examples:
    """Both together, with the source's total weight divided between them."""
    weight_of_a_label = (1 - source_weight) * source.count / labelled.count
    return source.weighted(source_weight).joined(labelled.weighted(weight_of_a_label))


def _best_source_weight(
    question: Question, settings: HeadSettings, answers: np.ndarray, recipe: FewLabelsRecipe
) -> float:
    """By leave-one-out cross-validation on the labels, which a ridge regression gives at once."""
    labelled = question.target_labelled
    source = question.source.take(question.nearest_sources(np.unique(labelled.domains)))
    # Labels that lack a common class would vote that class away.
    covered = np.isin(answers, labelled.labels).mean()
    if question.is_label and len(np.unique(labelled.labels)) < 2:  # A rare label's yes counts too.
        covered = 0
    # A cut-off finds the texts of no class at any weight, so their labels do not judge one.
    is_judged = labelled.labels != question.none_class
    if is_judged.sum() < recipe.fewest_labels or covered < recipe.least_covered:
        return recipe.cautious_source_weight

    def left_out_errors(source_weight: float) -> np.ndarray:
        both = _sharing_weight(source, labelled, source_weight)
        truth = np.eye(question.num_classes, dtype=np.float32)[both.labels]
        penalty = recipe.ridge_penalty_times * settings.penalty
        fit = dense_ridge(both.inputs, truth, both.weights.astype(np.float32), penalty)
        return np.square(fit.left_out - truth)[source.count :][is_judged].sum(1)

    errors = np.stack([left_out_errors(weight) for weight in recipe.source_weights])
    gains = errors[0] - errors  # [weights, labelled texts]: over the default.
    standard_errors = gains.std(1, ddof=1) / is_judged.sum() ** 0.5
    is_clear = gains.mean(1) > recipe.standard_errors * standard_errors
    return recipe.source_weights[np.argmax(gains.mean(1) * is_clear)]


def _cross_validated(
    target: Examples, fit: Callable[[Examples], Heads], source_classes: np.ndarray
) -> np.ndarray:
    """[labelled texts, classes]: logits from fits without each text, at a `logit_scale` of 1."""
    rows = np.flatnonzero(target.labels >= 0)
    folds, left_out = folds_of(np.arange(len(rows))), []
    for fold in np.unique(folds):
        logits = fit(target.take(rows[folds != fold])).on(target)
        left_out.append(logits[rows] / logit_scale(logits[:, source_classes]))
    return np.stack(left_out)[folds, np.arange(len(rows))]
