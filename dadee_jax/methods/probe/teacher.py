"""A logistic head on the deep layers, adapted to the target by self-training."""

import warnings
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax, softmax

from dadee_jax.methods.common.source import class_weights

_INVERSE_PENALTY = 1.0  # For inputs whose variances add up to 1.
_LEAST_WEIGHT_A_CLASS = 800  # Fewer texts weigh this much, or the penalty would drown them.
_MOST_TARGET_WEIGHT = 2.5  # Of one text, so that a handful cannot outvote the source.
_SUREST = 0.8  # The share of the target that a round trains on.
_ROUNDS, _ROUNDS_WITH_SHARES = 3, 6
_SHARPNESS = 5  # The spread of logits at which mean probabilities are near the shares of answers.


class Head(NamedTuple):
    kernel: np.ndarray  # [inputs, classes]
    bias: np.ndarray

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return inputs @ self.kernel + self.bias

    def scaled(self, factor: float) -> "Head":
        return Head(factor * self.kernel, factor * self.bias)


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

    def logits(self, features: np.ndarray) -> np.ndarray:
        return self.head(self.views(features))


class Examples(NamedTuple):
    features: np.ndarray  # [texts, layers, size]
    labels: np.ndarray


def fit_teacher(
    source: Examples,
    validation: Examples,
    target: np.ndarray,
    weighting: str,
    shares: np.ndarray | None = None,
) -> Probe:
    """From the target's features alone. If there are none, it is the unadapted head."""
    views, classes = Views.of(source.features), int(source.labels.max()) + 1
    inputs, weights = views(source.features), class_weights(source.labels, classes, weighting)
    head = fit_head(inputs, source.labels, weights[source.labels], len(inputs))
    scale = inverse_temperature(head(views(validation.features)), validation.labels)
    if len(target):
        adapted = self_train(head, inputs, source.labels, weights, views(target), shares)
        # Pseudo-labels make a head surer, and give it no more reason to be.
        scale *= _spread(head(views(target))) / _spread(adapted(views(target)))
        head = adapted
    return Probe(views, head.scaled(scale))


def rounds(shares: np.ndarray | None) -> int:
    return _ROUNDS if shares is None else _ROUNDS_WITH_SHARES


def self_train(
    head: Head,
    source: np.ndarray,
    labels: np.ndarray,
    by_class: np.ndarray,
    target: np.ndarray,
    shares: np.ndarray | None,
) -> Head:
    """Rounds of training on the head's surest answers. It assumes no class shares but `shares`."""
    shift = class_free_shift(head, target.mean(0) - source.mean(0))
    moved = target - shift
    # The two domains weigh the same. A lighter source gains more, and loses more where it loses.
    target_weight = min(len(source) / len(target), _MOST_TARGET_WEIGHT)
    for _ in range(rounds(shares)):
        logits = with_shares(head, moved, shares)(moved)
        sure = surest(logits, by_class=shares is not None)
        inputs, answers = np.r_[source, moved[sure]], np.r_[labels, logits[sure].argmax(1)]
        weights = np.r_[by_class[labels], np.full(sure.sum(), target_weight)]
        head = fit_head(inputs, answers, weights, len(source))
    head = with_shares(head, moved, shares)
    return Head(head.kernel, head(-shift))


def class_free_shift(head: Head, gap: np.ndarray) -> np.ndarray:
    """The part of the gap between the domains' means that changes none of the head's answers.

    The rest may be a change of class shares, and removing it would undo that change.
    """
    directions = head.kernel[:, 1:] - head.kernel[:, :1]
    return gap - directions @ np.linalg.lstsq(directions, gap)[0]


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
    sharpness = _SHARPNESS / _spread(logits)
    for _ in range(200):
        found = softmax(sharpness * logits + biases, axis=1).mean(0)
        biases += np.log((shares + 1e-6) / (found + 1e-12))
    return Head(head.kernel, head.bias + (biases / sharpness).astype(np.float32))


def fit_head(inputs: np.ndarray, labels: np.ndarray, weights: np.ndarray, source_size: int) -> Head:
    from sklearn.exceptions import ConvergenceWarning  # Late, because it takes a second.
    from sklearn.linear_model import LogisticRegression

    classes = int(labels.max()) + 1
    inverse_penalty = _INVERSE_PENALTY * max(1, _LEAST_WEIGHT_A_CLASS * classes / source_size)
    # For two classes it fits only the difference of their weights, which doubles the penalty.
    model = LogisticRegression(C=inverse_penalty * (2 if classes == 2 else 1), tol=1e-5)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        model.fit(inputs, labels, weights)
    both = np.r_[model.coef_.T, [model.intercept_]].astype(np.float32)
    if classes == 2:
        both = both * np.array([-0.5, 0.5], np.float32)
    return Head(both[:-1], both[-1])


def inverse_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The factor that makes the labels most likely. A prior keeps it finite if all are right."""
    from scipy.optimize import minimize_scalar  # Slow to import.

    def loss(log_scale: float) -> float:
        log_p = log_softmax(np.exp(log_scale) * logits.astype(np.float64), axis=1)
        return float(log_scale**2 / 2 - log_p[np.arange(len(labels)), labels].sum())

    return float(np.exp(minimize_scalar(loss, bounds=(-5, 5), method="bounded").x))


def deviation(features: np.ndarray) -> float:
    """Of a typical unit of [texts, size]."""
    return max(float(features.astype(np.float32).std(0).mean()), 1e-6)


def _spread(logits: np.ndarray) -> float:
    """The root mean square of the logits' differences from each text's mean."""
    return max(float(np.sqrt(logits.var(1).mean())), 1e-6)
