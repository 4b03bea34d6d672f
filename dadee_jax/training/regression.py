"""Linear heads on frozen features: their inputs, ridge regression and temperature scaling."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import log_softmax

from dadee_jax.models.encoder import deeper_half
from dadee_jax.training.texts import Texts

_FOLDS = 4


class Head(NamedTuple):
    kernel: np.ndarray  # [inputs, classes]
    bias: np.ndarray

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return inputs @ self.kernel + self.bias


class Views(NamedTuple):
    """Two inputs for a head: the last layer, and the mean of the deeper half before it.

    The last layer is the most specialised, and those before it transfer better to some domains.
    """

    weights: np.ndarray  # [2, layers]
    centre: np.ndarray  # [2 * size]

    @classmethod
    def of(cls, texts: Texts, layers: int) -> "Views":
        """Centred on these texts, and scaled so that the inputs' variances add up to about 1."""
        weights = np.zeros((2, layers), np.float32)
        weights[0, -1] = 1
        weights[1, deeper_half(layers)] = 1
        weights /= weights.sum(1, keepdims=True)
        for layer in np.flatnonzero(weights.any(0)):
            weights[:, layer] /= deviation(texts.features(layer))
        inputs = cls(weights, np.zeros((), np.float32))(texts)
        scale = deviation(inputs) * inputs.shape[1] ** 0.5
        return cls(weights / scale, inputs.mean(0) / scale)

    def __call__(self, texts: Texts) -> np.ndarray:
        def view(weights: np.ndarray) -> Any:
            return sum(weights[i] * texts.features(i) for i in np.flatnonzero(weights))

        return np.hstack([*map(view, self.weights)]) - self.centre

    def by_layer(self, head: Head) -> tuple[np.ndarray, np.ndarray]:
        """The same function of the raw features: kernels [layers, size, classes] and a bias."""
        kernels = head.kernel.reshape(2, -1, len(head.bias))
        return np.einsum("vl,vsc->lsc", self.weights, kernels), head(-self.centre)


def fit_temperature(
    logits: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None
) -> tuple[float, np.ndarray]:
    """The inverse temperature under which the labels are likeliest, and the class biases.

    The labels may be soft, as probabilities. Biases are fitted only with `weights` for the texts.
    A standard normal prior on the changes keeps them finite when every text is right.
    """
    from scipy.optimize import minimize  # Slow to import.

    truth = np.eye(logits.shape[1])[labels] if labels.ndim == 1 else labels
    has_biases = weights is not None
    weights = np.ones(len(labels)) if weights is None else weights

    def loss(changes: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = np.exp(changes[0]) * logits
        log_p = log_softmax(scaled + changes[1:], axis=1)
        errors = weights[:, None] * (np.exp(log_p) - truth)
        gradient = np.r_[(errors * scaled).sum(), has_biases * errors.sum(0)] + changes
        return -weights @ (truth * log_p).sum(1) + changes @ changes / 2, gradient

    changes = minimize(loss, np.zeros(1 + logits.shape[1]), jac=True, method="L-BFGS-B").x
    return float(np.exp(changes[0])), changes[1:]


def deviation(features: np.ndarray) -> float:
    """The standard deviation of a typical unit of [texts, size]."""
    return max(float(features.astype(np.float32).std(0).mean()), 1e-6)


def logit_scale(logits: np.ndarray) -> float:
    """The root mean square of the logits' differences from each text's mean."""
    return max(float(np.sqrt(logits.var(1).mean())), 1e-6)


def folds_of(count: int) -> np.ndarray:
    return np.arange(count) % _FOLDS


def sparse_ridge(
    inputs: sparse.csr_matrix, values: np.ndarray, weights: np.ndarray, penalty: float
) -> tuple[Head, np.ndarray]:
    """The fit, and each row's prediction from a fit without its fold."""
    from sklearn.linear_model import Ridge as Sparse  # Slow to import.

    def fit(rows: np.ndarray) -> Head:
        model = Sparse(penalty, solver="sparse_cg", tol=1e-2)
        model.fit(inputs[rows], values[rows], weights[rows])
        return Head(model.coef_.T.astype(np.float32), model.intercept_.astype(np.float32))

    folds, left_out = folds_of(len(values)), np.zeros_like(values)
    for fold in np.unique(folds) if len(values) > 1 else ():
        left_out[folds == fold] = fit(folds != fold)(inputs[folds == fold])
    return fit(folds >= 0), left_out


class Ridge:
    """Ridge regression on fixed inputs, for any number of sets of values."""

    def __init__(self, inputs: np.ndarray, weights: np.ndarray, penalty: float) -> None:
        self._inputs, self._weights, self._centre = inputs, weights, np.average(inputs, 0, weights)
        x = self._scaled = np.sqrt(weights)[:, None] * (inputs - self._centre)
        self._inverse = np.linalg.inv(x.T @ x + penalty * np.eye(x.shape[1]))
        leverages = ((x @ self._inverse.astype(np.float32)) * x).sum(1) + weights / weights.sum()
        self._room = np.maximum(1 - leverages, 1e-4)[:, None]

    def __call__(self, values: np.ndarray) -> tuple[Head, np.ndarray]:
        """The fit, and each row's prediction from a fit without that row, in closed form."""
        mean, roots = np.average(values, 0, self._weights), np.sqrt(self._weights)[:, None]
        kernel = (self._inverse @ (self._scaled.T @ (roots * (values - mean)))).astype(np.float32)
        head = Head(kernel, mean - self._centre @ kernel)
        return head, values - (values - head(self._inputs)) / self._room


def dense_ridge(
    inputs: np.ndarray, values: np.ndarray, weights: np.ndarray, penalty: float
) -> tuple[Head, np.ndarray]:
    return Ridge(inputs, weights, penalty)(values)
