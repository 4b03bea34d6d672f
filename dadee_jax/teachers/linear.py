"""A logistic head on the deep layers, adapted to the target by self-training."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from dadee_jax.paper.source import class_weights
from dadee_jax.teachers.few_labels import with_labels
from dadee_jax.training.regression import (
    Head,
    TrainingSet,
    deviation,
    inverse_temperature,
    logistic_penalty,
)

SHIFT_REMOVED = 0.75  # The rest lets self-training move the head towards the target's shares.
SOURCE_WEIGHT = 0.5  # In self-training, beside 1 for the whole target.
MOST_TARGET_WEIGHT = 2.5  # Of one text, so that a handful cannot outvote the source.
_SUREST = 0.8  # The share of the target that a round trains on.
_ROUNDS, _ROUNDS_WITH_SHARES = 3, 6
_SHARPNESS = 5  # The spread of logits at which mean probabilities are near the shares of answers.


class Views(NamedTuple):
    """The teacher's two inputs: the last layer, and the mean of the deeper half before it.

    The last layer is the most specialised, and those before it transfer better to some domains.
    """

    weights: np.ndarray  # [2, layers]
    centre: np.ndarray  # [2 * size]

    @classmethod
    def of(cls, source: np.ndarray) -> "Views":
        """Centred and scaled on the source's features [texts, layers, size]."""
        layers = source.shape[1]
        weights = np.zeros((2, layers), np.float32)
        weights[0, -1] = 1
        deep = np.arange(max(0, layers // 2 - 1), max(1, layers - 1))
        weights[1, deep] = 1 / len(deep)
        weights /= [deviation(source[:, layer]) for layer in range(layers)]
        inputs = cls(weights, np.zeros((), np.float32))(source)
        scale = deviation(inputs) * inputs.shape[1] ** 0.5
        return cls(weights / scale, inputs.mean(0) / scale)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        views = np.einsum("vl,tls->tvs", self.weights, features, dtype=np.float32)
        return views.reshape(len(features), 2 * features.shape[2]) - self.centre

    def by_layer(self, head: Head) -> tuple[np.ndarray, np.ndarray]:
        """The same function of the raw features: kernels [layers, size, classes] and a bias."""
        kernels = head.kernel.reshape(2, -1, len(head.bias))
        return np.einsum("vl,vsc->lsc", self.weights, kernels), head(-self.centre)


class Probe(NamedTuple):
    views: Views
    head: Head
    source_weight: float | None = None  # The source's share beside labelled target texts.

    def logits(self, features: np.ndarray) -> np.ndarray:
        return self.head(self.views(features))


class Examples(NamedTuple):
    features: np.ndarray  # [texts, layers, size]
    labels: np.ndarray


class Target(NamedTuple):
    """All that is known of the target. Any part may be empty."""

    features: np.ndarray  # Of its unlabelled texts.
    shares: np.ndarray | None = None
    labelled: Examples | None = None


def fit_teacher(
    source: Examples, validation: Examples, target: Target, classes: int, weighting: str
) -> Probe:
    """With nothing known of the target, it is the unadapted head."""
    views, training = source_set(source, classes, weighting)
    weights = training.weights
    head, unlabelled = training.fit(), views(target.features)
    scale = inverse_temperature(head(views(validation.features)), validation.labels)
    known = unlabelled[:0] if target.labelled is None else views(target.labelled.features)
    if len(everything := np.r_[unlabelled, known]) == 0:
        return Probe(views, head.scaled(scale))
    shift = SHIFT_REMOVED * class_free_shift(head, training, everything)
    start, source_weight = head, None
    if target.labelled is not None:
        answers = head(everything).argmax(1)
        training, source_weight = with_labels(
            training, known - shift, target.labelled.labels, answers
        )
        start = training.fit()
    else:
        training = training._replace(weights=SOURCE_WEIGHT * weights)
    adapted = self_train(start, training, unlabelled - shift, target.shares, len(weights))
    adapted = Head(adapted.kernel, adapted(-shift))
    # Pseudo-labels make a head surer, and give it no more reason to be.
    seen = slice(source.labels.max() + 1)
    scale *= spread(head(everything)[:, seen]) / spread(adapted(everything)[:, seen])
    return Probe(views, adapted.scaled(scale), source_weight)


def source_set(source: Examples, classes: int, weighting: str) -> tuple[Views, TrainingSet]:
    views, labels = Views.of(source.features), source.labels
    weights = class_weights(labels, labels.max() + 1, weighting)[labels]
    penalty = logistic_penalty(classes, len(labels))
    return views, TrainingSet(views(source.features), labels, weights, classes, penalty)


def rounds(shares: np.ndarray | None) -> int:
    return _ROUNDS if shares is None else _ROUNDS_WITH_SHARES


def self_train(
    head: Head,
    labelled: TrainingSet,
    target: np.ndarray,
    shares: np.ndarray | None,
    source_size: int,
) -> Head:
    """Rounds of training on the head's surest answers. It assumes no class shares but `shares`."""
    if len(target) == 0:
        return head
    weight = min(source_size / len(target), MOST_TARGET_WEIGHT)
    for _ in range(rounds(shares)):
        logits = with_shares(head, target, shares)(target)
        sure = surest(logits, by_class=shares is not None)
        head = labelled.joined(target[sure], logits[sure].argmax(1), weight).fit()
    return with_shares(head, target, shares)


def class_free_shift(head: Head, source: TrainingSet, target: np.ndarray) -> np.ndarray:
    """The gap between the domains' means, less what a change of class shares could explain.

    That change is taken to be as large as the head sees it, so the rest alters none of its answers.
    """
    present = np.unique(source.labels)
    means = np.stack([source.inputs[source.labels == label].mean(0) for label in present], 1)
    steps, directions = (x[:, 1:] - x[:, :1] for x in (means, head.kernel[:, present]))
    gap = target.mean(0) - source.inputs.mean(0)
    return gap - steps @ np.linalg.lstsq(directions.T @ steps, directions.T @ gap)[0]


def surest(logits: np.ndarray, by_class: bool) -> np.ndarray:
    """Which texts have the largest margins, of all or within each predicted class.

    Within classes is only safe at the true shares: most answers of a rare class may be wrong.
    """
    margins = np.diff(np.sort(logits)[:, -2:])[:, 0]
    groups = logits.argmax(1) if by_class else np.zeros(len(logits), int)
    cuts = np.zeros(logits.shape[1])
    for group in np.unique(groups):
        cuts[group] = np.quantile(margins[groups == group], 1 - _SUREST)
    return margins >= cuts[groups]


def with_shares(head: Head, inputs: np.ndarray, shares: np.ndarray | None) -> Head:
    """With the biases under which the answers have those shares, by Sinkhorn's iteration."""
    if shares is None:
        return head
    logits, biases = head(inputs).astype(np.float64), np.zeros(len(shares))
    sharpness = _SHARPNESS / spread(logits)
    for _ in range(200):
        found = softmax(sharpness * logits + biases, axis=1).mean(0)
        biases += np.log((shares + 1e-6) / (found + 1e-12))
    return Head(head.kernel, head.bias + (biases / sharpness).astype(np.float32))


def spread(logits: np.ndarray) -> float:
    """The root mean square of the logits' differences from each text's mean."""
    return max(float(np.sqrt(logits.var(1).mean())), 1e-6)
