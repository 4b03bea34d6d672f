"""Adapts logistic heads to a target by its own likeliest answers, and by any labels that it has."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import softmax

from dadee_jax.base.progress import tracked
from dadee_jax.paper.source import class_weights
from dadee_jax.teachers.few_labels import best_source_weight, is_lopsided, mixed
from dadee_jax.teachers.logistic import Examples, Heads, fit_heads
from dadee_jax.training.regression import logit_scale

_LEAST_WEIGHT_A_CLASS = 800  # Fewer texts weigh this much, or the penalty would drown them.
_SHIFT_REMOVED = 0.75  # The rest lets self-training move a head towards the target's class priors.
_SOURCE_WEIGHT = 0.5  # In self-training the source weighs this, and the whole target 1.
_MOST_TARGET_WEIGHT = 2.5  # One text weighs at most this, so a handful cannot outvote the source.
_MOST_CONFIDENT = 0.8  # A round trains on this share of the target.
_MOST_EVENED = 4  # A rare label's answers weigh at most so many times more.
_FOLDS = 5
_ROUNDS, _ROUNDS_WITH_PRIORS = 3, 6
_SHARPNESS = 5  # At this scale of the logits, mean probabilities are near the shares of answers.
_TEXTS_TO_TRUST = 250  # With so many texts a class and no source, self-training counts half.

Fit = Callable[[Examples], Heads]


def adapted(
    heads: Heads,
    source: Examples,
    target: Examples,
    paths: np.ndarray,
    priors: np.ndarray | None,
    fit: Fit,
    evens: bool = False,
) -> tuple[Heads, np.ndarray | None, dict[str, float]]:
    """Removes each domain's shift, and self-trains. A target label of -1 is unknown.

    It also gives cross-validated logits for the labelled target texts, at a scale of 1, if they can
    stand for the target.
    Only a domain's nearest labelled domains count as its source, since others may label otherwise.
    """
    if len(target.labels) == 0:
        return fit(source), None, {}
    closeness = (paths @ paths.T)[:, source.domains]
    nearest, shifts = (
        closeness == closeness.max(1, keepdims=True),
        np.zeros(heads.kernels.shape[:2]),
    )
    for d in np.unique(target.domains):
        own = target.inputs[target.domains == d]
        shifts[d] = _SHIFT_REMOVED * covariate_shift(heads.kernels[d], source.take(nearest[d]), own)
    target = target._replace(inputs=target.inputs - shifts.astype(np.float32)[target.domains])
    few, unlabelled = target.take(target.labels >= 0), target.take(target.labels < 0)
    each = min(len(source.labels) / max(len(unlabelled.labels), 1), _MOST_TARGET_WEIGHT)
    train = partial(
        self_train, target=unlabelled.weighted(each), priors=priors, fit=fit, evens=evens
    )
    has_labels, found, facts = np.isin(range(len(shifts)), few.domains), heads, {}
    unseen = None
    if not has_labels.all():
        found = train(heads, source.weighted(_SOURCE_WEIGHT))
    if has_labels.any():  # They may outvote the source, so they change only their own domains.
        rows, answers = nearest[has_labels].any(0), heads(target.inputs, target.domains).argmax(1)
        penalty = usual_penalty(source, heads.biases.shape[1])
        weight = facts["source_weight"] = best_source_weight(
            source.take(rows), few, answers, penalty
        )

        def training(labelled: Examples) -> Examples:
            return mixed(source.take(rows), labelled, weight).joined(source.take(~rows))

        if is_lopsided(answers, target.labels >= 0):
            # Fitted to such labels first, a head would unlearn the texts that they leave out.
            start = train(heads, source.weighted(_SOURCE_WEIGHT))
        else:
            start, classes = fit(training(few)), np.unique(source.labels)
            unseen = _cross_validated(target, lambda x: fit(training(x)), classes)
        with_labels = train(start, training(few))
        found = with_labels.where(has_labels, found)
    biases = found.biases - np.einsum("di,dic->dc", shifts, found.kernels)
    return Heads(found.kernels, biases.astype(np.float32)), unseen, facts


def _cross_validated(target: Examples, fit: Fit, classes: np.ndarray) -> np.ndarray | None:
    """Each labelled text's logits from a fit without it, scaled by the source's `classes`."""
    if len(rows := np.flatnonzero(target.labels >= 0)) < 2:
        return None
    folds, found = np.arange(len(rows)) % _FOLDS, []
    for fold in np.unique(folds):
        logits = fit(target.take(rows[folds != fold]))(target.inputs, target.domains)
        found.append(logits[rows] / logit_scale(logits[:, classes]))
    return np.stack(found)[folds, np.arange(len(rows))]


def rounds_for(priors: np.ndarray | None) -> int:
    return _ROUNDS if priors is None else _ROUNDS_WITH_PRIORS


def self_train(
    heads: Heads,
    labelled: Examples,
    target: Examples,
    priors: np.ndarray | None,
    fit: Fit,
    evens: bool = False,
) -> Heads:
    """Rounds of training on the most confident answers. Only `priors` fix the classes' shares.

    With `evens`, a rare answer weighs more, so that the rounds do not wear a rare label away.
    """
    if len(target.labels) == 0:
        return heads
    for _ in tracked(range(rounds_for(priors)), "self-training", "round"):
        logits = with_priors(heads, target, priors)(target.inputs, target.domains)
        answered = target._replace(labels=logits.argmax(1))
        # Choosing within classes is only safe at the true priors: most answers of a rare class
        # may be wrong.
        groups = target.domains * logits.shape[1] + (priors is not None) * answered.labels
        kept = answered.take(most_confident(logits, groups))
        if evens:
            by_class = class_weights(kept.labels, logits.shape[1], "balanced")
            kept = kept.weighted(by_class.clip(max=_MOST_EVENED)[kept.labels])
        heads = fit(labelled.joined(kept))
    return with_priors(heads, target, priors)


def self_trained(inputs: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Another teacher's logits after self-training, where no labelled text is at hand.

    Its own answers stand in for the source. The fewer the texts, the less its logits change.
    """
    (count, classes), one_domain = logits.shape, np.zeros(len(logits), int)
    answered = Examples(inputs, logits.argmax(1), np.ones(count), one_domain)
    penalty = usual_penalty(answered, classes)
    fit = partial(fit_heads, scales=np.ones((1, 1)), classes=classes, penalty=penalty)
    heads = self_train(fit(answered), answered.weighted(_SOURCE_WEIGHT), answered, None, fit)
    found, seen = heads(inputs, one_domain), np.unique(answered.labels)
    found, weight = found[:, seen], count / (count + _TEXTS_TO_TRUST * len(seen))
    scale = logit_scale(logits[:, seen]) / logit_scale(found)
    mixture = logits.copy()
    mixture[:, seen] += weight * (scale * _centred(found) - _centred(logits[:, seen]))
    return mixture


def _centred(logits: np.ndarray) -> np.ndarray:
    return logits - logits.mean(1, keepdims=True)


def usual_penalty(labelled: Examples, classes: int) -> float:
    return min(1, len(labelled.labels) / (_LEAST_WEIGHT_A_CLASS * classes))


def covariate_shift(kernel: np.ndarray, source: Examples, target: np.ndarray) -> np.ndarray:
    """The gap between the domains' mean inputs, less what label shift could explain.

    Label shift is estimated from the change in the head's mean logits. Subtracting the remaining
    shift therefore changes no prediction.
    """
    present = np.unique(source.labels)
    means = np.stack([source.inputs[source.labels == label].mean(0) for label in present], 1)
    steps, directions = (x[:, 1:] - x[:, :1] for x in (means, kernel[:, present]))
    gap = target.mean(0) - source.inputs.mean(0)
    return gap - steps @ np.linalg.lstsq(directions.T @ steps, directions.T @ gap)[0]


def most_confident(logits: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Which texts have the largest margins within their group."""
    margins, cuts = np.diff(np.sort(logits)[:, -2:])[:, 0], np.zeros(groups.max() + 1)
    for group in np.unique(groups):
        cuts[group] = np.quantile(margins[groups == group], 1 - _MOST_CONFIDENT)
    return margins >= cuts[groups]


def with_priors(heads: Heads, target: Examples, priors: np.ndarray | None) -> Heads:
    """With the biases under which the target's answers have those priors, by Sinkhorn's iteration.

    The domains that have no target texts keep theirs.
    """
    if priors is None or len(target.inputs) == 0:
        return heads
    logits, offsets = heads(target.inputs, target.domains).astype(float), np.zeros(len(priors))
    sharpness, biases = _SHARPNESS / logit_scale(logits), heads.biases.copy()
    for _ in range(200):
        found = softmax(sharpness * logits + offsets, axis=1).mean(0)
        offsets += np.log((priors + 1e-6) / (found + 1e-12))
    biases[np.unique(target.domains)] += offsets / sharpness
    return Heads(heads.kernels, biases)
