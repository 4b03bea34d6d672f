"""Linear heads on frozen features: their inputs, ridge regression and temperature scaling."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import log_softmax

from dadee_jax.engine.token_signs import deeper_half
from dadee_jax.training.texts import Texts

_FOLDS = 4
_TINY = 1e-6  # A scale that divides is at least this.
_LEAST_DEVIATION = 0.5  # Of a typical unit's. A unit that hardly varies is not magnified further.


class Head(NamedTuple):
    kernel: np.ndarray  # [inputs, classes]
    bias: np.ndarray  # [classes]

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return inputs @ self.kernel + self.bias


class RidgeFit(NamedTuple):
    head: Head
    left_out: np.ndarray  # [texts, classes]: each text's prediction from a fit without that text.


class Views(NamedTuple):
    """Two inputs for a head, side by side: the last layer, and the deeper half's mean before it.

    The last layer is the most specialised, and those before it transfer better to some domains.
    """

    layer_weights: np.ndarray  # [2, layers]
    centre: np.ndarray  # [2 * size]
    unit_scales: np.ndarray = np.ones((), np.float32)  # [2 * size], or one for all.

    @classmethod
    def of(cls, texts: Texts, num_layers: int) -> "Views":
        """Centred on these texts, and scaled so that the inputs' variances add up to about 1."""
        layer_weights = np.zeros((2, num_layers), np.float32)
        layer_weights[0, -1] = 1
        layer_weights[1, deeper_half(num_layers)] = 1
        layer_weights /= layer_weights.sum(1, keepdims=True)
        for layer in np.flatnonzero(layer_weights.any(0)):
            layer_weights[:, layer] /= deviation(texts.features(layer))
        uncentred = cls(layer_weights, np.zeros((), np.float32))(texts)
        scale = deviation(uncentred) * uncentred.shape[1] ** 0.5
        return cls(layer_weights / scale, uncentred.mean(0) / scale)

    def for_few_texts(self, texts: Texts, plenty: float) -> "Views":
        """Inputs that suit a head with that share of the texts that it would like.

        As `plenty` falls from 1 to 0, the second view fades, and the units' deviations on these
        texts are evened out. The variances still add up to about 1.
        """
        inputs = self(texts)
        deviations = (inputs.std(0) / deviation(inputs)).clip(_LEAST_DEVIATION)
        by_view = np.repeat(np.array([1, plenty], np.float32), inputs.shape[1] // 2)
        scales = by_view / np.sqrt(np.square(by_view).mean()) / deviations ** (1 - plenty)
        return self._replace(unit_scales=self.unit_scales * scales)

    def __call__(self, texts: Texts) -> np.ndarray:
        """[texts, 2 * size]"""
        views = [
            sum(weights[layer] * texts.features(layer) for layer in np.flatnonzero(weights))
            for weights in self.layer_weights
        ]
        return (np.hstack(views) - self.centre) * self.unit_scales

    def by_layer(self, head: Head) -> tuple[np.ndarray, np.ndarray]:
        """The same function of the raw features: kernels [layers, size, classes] and a bias."""
        kernel = self.unit_scales[..., None] * head.kernel
        by_view = kernel.reshape(2, -1, len(head.bias))  # [2, size, classes]
        bias = head.bias - self.centre @ kernel
        return np.einsum("vl,vsc->lsc", self.layer_weights, by_view), bias


class Scaling(NamedTuple):
    """Calibrated logits are `inverse_temperature * logits + biases`."""

    inverse_temperature: float
    biases: np.ndarray  # [classes]

    def __call__(self, logits: np.ndarray) -> np.ndarray:
        return self.inverse_temperature * logits + self.biases


def fit_scaling(
    logits: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None
) -> Scaling:
    """The scaling of `logits` [texts, classes] under which the labels are likeliest.

    The labels may be soft, as probabilities. Biases are fitted only with `weights` for the texts.
    A standard normal prior keeps the parameters finite when every text is right.
    """
    from scipy.optimize import minimize  # Slow to import.

    truth = np.eye(logits.shape[1])[labels] if labels.ndim == 1 else labels
    has_biases = weights is not None
    weights = np.ones(len(labels)) if weights is None else weights

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        log_inverse_temperature, biases = parameters[0], parameters[1:]
        scaled = np.exp(log_inverse_temperature) * logits
        log_probabilities = log_softmax(scaled + biases, axis=1)
        errors = weights[:, None] * (np.exp(log_probabilities) - truth)
        loss = -weights @ (truth * log_probabilities).sum(1) + parameters @ parameters / 2
        return loss, np.r_[(errors * scaled).sum(), has_biases * errors.sum(0)] + parameters

    start = np.zeros(1 + logits.shape[1])
    parameters = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B").x
    return Scaling(float(np.exp(parameters[0])), parameters[1:])


def deviation(features: np.ndarray) -> float:
    """The standard deviation of a typical unit of [texts, size]."""
    return max(float(features.astype(np.float32).std(0).mean()), _TINY)


def logit_scale(logits: np.ndarray) -> float:
    """The root mean square of the logits' differences from each text's mean."""
    return max(float(np.sqrt(logits.var(1).mean())), _TINY)


def folds_of(families: np.ndarray) -> np.ndarray:
    """[texts]: each one's fold, from its family's number. Kin are left out together."""
    return families % _FOLDS


def sparse_ridge(
    inputs: sparse.csr_matrix,
    values: np.ndarray,
    weights: np.ndarray,
    folds: np.ndarray,
    penalty: float,
) -> RidgeFit:
    """Each text is left out together with its fold, since sparse inputs have no closed form."""
    from sklearn.linear_model import Ridge as SparseRidge  # Slow to import.

    def fit(rows: np.ndarray) -> Head:
        model = SparseRidge(penalty, solver="sparse_cg", tol=1e-2)
        model.fit(inputs[rows], values[rows], weights[rows])
        return Head(model.coef_.T.astype(np.float32), model.intercept_.astype(np.float32))

    counts, left_out = weights > 0, np.zeros_like(values)
    for fold in np.unique(folds):
        if (others := counts & (folds != fold)).any():
            left_out[folds == fold] = fit(others)(inputs[folds == fold])
    return RidgeFit(fit(counts), left_out)


class Ridge:
    """Ridge regression on fixed inputs [texts, size], for any number of sets of values."""

    def __init__(self, inputs: np.ndarray, weights: np.ndarray, penalty: float) -> None:
        self._inputs, self._weights = inputs, weights
        self._centre = np.average(inputs, 0, weights)
        self._design = np.sqrt(weights)[:, None] * (inputs - self._centre)
        gram = self._design.T @ self._design
        self._inverse = np.linalg.inv(gram + penalty * np.eye(len(gram)))
        # A text's leverage is how far its own value moves its prediction. The last term is the
        # bias's part in that.
        leverages = ((self._design @ self._inverse.astype(np.float32)) * self._design).sum(1)
        self._leverages = np.minimum(leverages + weights / weights.sum(), 1 - 1e-4)

    def __call__(self, values: np.ndarray) -> RidgeFit:
        """Fits `values` [texts, classes]. Leaving each text out takes no further fit."""
        mean = np.average(values, 0, self._weights)
        weighted_values = np.sqrt(self._weights)[:, None] * (values - mean)
        kernel = (self._inverse @ (self._design.T @ weighted_values)).astype(np.float32)
        head = Head(kernel, mean - self._centre @ kernel)
        residuals = values - head(self._inputs)
        return RidgeFit(head, values - residuals / (1 - self._leverages[:, None]))


def dense_ridge(
    inputs: np.ndarray, values: np.ndarray, weights: np.ndarray, penalty: float
) -> RidgeFit:
    return Ridge(inputs, weights, penalty)(values)
