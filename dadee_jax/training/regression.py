"""Logistic and ridge regression, with predictions for rows that a fit has left out."""

import warnings
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import log_softmax

_INVERSE_PENALTY = 1.0  # For inputs whose variances add up to 1.
_LEAST_WEIGHT_A_CLASS = 800  # Fewer texts weigh this much, or the penalty would drown them.
_FOLDS = 4
_NEVER = -10.0  # The logit of a class that has no examples.


class Head(NamedTuple):
    kernel: np.ndarray  # [inputs, classes]
    bias: np.ndarray

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return inputs @ self.kernel + self.bias

    def scaled(self, factor: float) -> "Head":
        return Head(factor * self.kernel, factor * self.bias)


class TrainingSet(NamedTuple):
    inputs: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    classes: int
    penalty: float

    def joined(self, inputs: np.ndarray, labels: np.ndarray, weight: float) -> "TrainingSet":
        weights = np.r_[self.weights, np.full(len(labels), weight)]
        return TrainingSet(
            np.r_[self.inputs, inputs], np.r_[self.labels, labels], weights, *self[3:]
        )

    def fit(self) -> Head:
        return fit_head(*self)


def logistic_penalty(classes: int, source_size: int) -> float:
    return min(1, source_size / (_LEAST_WEIGHT_A_CLASS * classes)) / _INVERSE_PENALTY


def fit_head(
    inputs: np.ndarray, labels: np.ndarray, weights: np.ndarray, classes: int, penalty: float
) -> Head:
    """Multinomial logistic regression. A class without examples is never the answer."""
    from sklearn.exceptions import ConvergenceWarning  # Late, because it takes a second.
    from sklearn.linear_model import LogisticRegression

    present = np.unique(labels)
    # For two classes it fits only the difference of their weights, which doubles the penalty.
    model = LogisticRegression(C=(2 if len(present) == 2 else 1) / penalty, tol=1e-5)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        model.fit(inputs, labels, weights)
    fitted = np.r_[model.coef_.T, [model.intercept_]]
    both = np.zeros((len(fitted), classes), np.float32)
    both[-1], both[:, present] = _NEVER, fitted * [-0.5, 0.5] if len(present) == 2 else fitted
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


def sparse_ridge(
    inputs: sparse.csr_matrix, values: np.ndarray, weights: np.ndarray, penalty: float
) -> tuple[Head, np.ndarray]:
    """The fit, and each row's prediction from a fit without its fold."""
    from sklearn.linear_model import Ridge  # Late, because it takes a second.

    def fit(rows: np.ndarray) -> Head:
        model = Ridge(penalty, solver="sparse_cg", tol=1e-2)
        model.fit(inputs[rows], values[rows], weights[rows])
        return Head(model.coef_.T.astype(np.float32), model.intercept_.astype(np.float32))

    folds, left_out = np.arange(len(values)) % _FOLDS, np.empty_like(values)
    for fold in np.unique(folds):
        left_out[folds == fold] = fit(folds != fold)(inputs[folds == fold])
    return fit(folds >= 0), left_out


def dense_ridge(
    inputs: np.ndarray, values: np.ndarray, weights: np.ndarray, penalty: float
) -> tuple[Head, np.ndarray]:
    """The fit, and each row's prediction from a fit without that row, in closed form."""
    centre, mean = (np.average(x, 0, weights) for x in (inputs, values))
    roots = np.sqrt(weights)[:, None]
    x = roots * (inputs - centre)
    inverse = np.linalg.inv(x.T @ x + penalty * np.eye(x.shape[1])).astype(np.float32)
    kernel = inverse @ (x.T @ (roots * (values - mean)))
    head = Head(kernel, mean - centre @ kernel)
    leverages = ((x @ inverse) * x).sum(1) + weights / weights.sum()
    return head, values - (values - head(inputs)) / np.maximum(1 - leverages, 1e-4)[:, None]
