"""Logistic regression in which a domain's head is the sum of the nodes on its path in a tree."""

from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

_NEVER = -10.0  # The logit of a class that has no examples.


class Examples(NamedTuple):
    inputs: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    domains: np.ndarray

    def take(self, rows: np.ndarray) -> "Examples":
        return Examples._make(x[rows] for x in self)

    def joined(self, other: "Examples") -> "Examples":
        return Examples._make(map(np.concatenate, zip(self, other, strict=True)))

    def weighted(self, factor: float | np.ndarray) -> "Examples":
        return self._replace(weights=factor * self.weights)


class Heads(NamedTuple):
    """A linear head for each domain."""

    kernels: np.ndarray  # [domains, inputs, classes]
    biases: np.ndarray  # [domains, classes]

    def __call__(self, inputs: np.ndarray, domains: np.ndarray) -> np.ndarray:
        logits = self.biases[domains]
        for domain in np.unique(domains):
            logits[domains == domain] += inputs[domains == domain] @ self.kernels[domain]
        return logits

    def times(self, scale: float) -> "Heads":
        return Heads(*(np.float32(scale) * x for x in self))

    def where(self, domains: np.ndarray, others: "Heads") -> "Heads":
        """Its own for the domains that are marked, and those of `others` for the rest."""
        return Heads(*(np.where(domains, x.T, y.T).T for x, y in zip(self, others, strict=True)))


def path_scales(paths: np.ndarray, own_share: float) -> np.ndarray:
    """[domains, nodes], with rows of length 1, so that a path is penalised as one head is.

    The nodes below the root, which is the first, divide `own_share` of that.
    """
    below = paths[:, 1:] / paths[:, 1:].sum(1, keepdims=True).clip(1)
    shares = np.c_[np.full(len(paths), 1 - own_share), own_share * below]
    return np.sqrt(shares / shares.sum(1, keepdims=True)).astype(np.float32)


def fit_heads(examples: Examples, scales: np.ndarray, classes: int, penalty: float) -> Heads:
    """A domain without examples gets its ancestors' heads, and a class without any never wins.

    The bias that all domains share has no penalty.
    """
    from scipy.optimize import minimize  # Slow to import.

    present, labels = np.unique(examples.labels, return_inverse=True)
    x = np.c_[examples.inputs, np.ones(len(labels), np.float32)]
    truth = np.eye(len(present), dtype=np.float32)[labels]
    weights, domains = examples.weights.astype(np.float32)[:, None], examples.domains
    groups = {d: [a[domains == d] for a in (x, truth, weights)] for d in np.unique(domains)}
    # Only the sums matter, so an orthogonal basis of them does the work of all the nodes.
    left, sizes, _ = np.linalg.svd(scales, full_matrices=False)
    basis = (left * sizes)[:, sizes > 1e-4]
    shape = basis.shape[1], x.shape[1], len(present)

    def unpacked(flat: np.ndarray) -> np.ndarray:
        heads = np.tensordot(basis, flat[len(present) :].astype(np.float32).reshape(shape), 1)
        heads[:, -1] += flat[: len(present)]
        return heads

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        heads, penalised = unpacked(flat), flat[len(present) :]
        loss, gradients = penalty * np.square(penalised).sum() / 2, np.zeros_like(heads)
        for domain, (inputs, wanted, weight) in groups.items():
            log_p = log_softmax(inputs @ heads[domain], axis=1)
            loss -= (weight * wanted * log_p).sum(dtype=np.float64)
            gradients[domain] = inputs.T @ (weight * (np.exp(log_p) - wanted))
        of_nodes = np.tensordot(basis.T, gradients, 1).ravel() + penalty * penalised
        return loss, np.r_[gradients[:, -1].sum(0), of_nodes]

    start, limits = np.zeros(len(present) + np.prod(shape)), {"ftol": 1e-6, "maxiter": 200}
    found = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=limits)
    heads = np.zeros((len(scales), x.shape[1], classes), np.float32)
    heads[:, -1], heads[..., present] = _NEVER, unpacked(found.x)
    return Heads(heads[:, :-1], heads[:, -1])
