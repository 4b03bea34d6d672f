"""Logistic regression in which a domain's head is the sum of the nodes on its path."""

from collections.abc import Sequence

import numpy as np
from scipy.special import log_softmax

from dadee_jax.training.regression import Head, TrainingSet
from dadee_jax.tree.tree import Tree


def path_scales(tree: Tree, domains: Sequence[str], own_share: float) -> np.ndarray:
    """[domains, nodes], with rows of length 1, so that a path is penalised as one head is.

    The nodes below the root divide `own_share` of that. At 0 all domains have one head.
    """
    scales = np.zeros((len(domains), len(tree.parents)), np.float32)
    for row, name in zip(scales, domains, strict=True):
        *below, root = tree.path(tree.leaf_of(name))
        row[root], row[below] = 1 - own_share, own_share / len(below)
    return np.sqrt(scales)


def fit_tree(training: TrainingSet, domains: np.ndarray, scales: np.ndarray) -> list[Head]:
    """A head for each domain. One without examples gets those of its ancestors."""
    from scipy.optimize import minimize  # Slow to import.

    x = np.c_[training.inputs, np.ones(len(domains), np.float32)]
    truth = np.eye(training.classes, dtype=np.float32)[training.labels]
    weights = training.weights.astype(np.float32)[:, None]
    groups = {d: [a[domains == d] for a in (x, truth, weights)] for d in np.unique(domains)}
    # Only the sums matter, so an orthogonal basis of them does the work of all the nodes.
    left, sizes, _ = np.linalg.svd(scales, full_matrices=False)
    basis = (left * sizes)[:, sizes > 1e-4]
    shape = basis.shape[1], x.shape[1], training.classes

    def heads(flat: np.ndarray) -> np.ndarray:
        return np.tensordot(basis, flat.astype(np.float32).reshape(shape), 1)

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        kernels, loss = heads(flat), training.penalty * np.square(flat).sum() / 2
        slopes = np.zeros_like(kernels)
        for domain, (inputs, wanted, weight) in groups.items():
            log_p = log_softmax(inputs @ kernels[domain], axis=1)
            loss -= (weight * wanted * log_p).sum(dtype=np.float64)
            slopes[domain] = inputs.T @ (weight * (np.exp(log_p) - wanted))
        return loss, np.tensordot(basis.T, slopes, 1).ravel() + training.penalty * flat

    start, limits = np.zeros(np.prod(shape)), {"ftol": 1e-6, "maxiter": 200}
    found = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=limits)
    return [Head(kernel[:-1], kernel[-1]) for kernel in heads(found.x)]


def tree_logits(heads: Sequence[Head], inputs: np.ndarray, domains: np.ndarray) -> np.ndarray:
    logits = np.empty((len(inputs), len(heads[0].bias)), np.float32)
    for domain, head in enumerate(heads):
        logits[domains == domain] = head(inputs[domains == domain])
    return logits
