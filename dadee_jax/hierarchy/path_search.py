"""Routes a domain by loss: it finds the path weights that best predict a few of its blocks."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from scipy import optimize

from dadee_jax.hierarchy.blocks import Blocks
from dadee_jax.hierarchy.decoder import Decoder
from dadee_jax.hierarchy.node_adapters import node_count
from dadee_jax.models.classifier import Params
from dadee_jax.tree.tree import NodeWeights

Name = TypeVar("Name")
_MOST_PASSES = 12
# The weights start equal and sum to this. Near zero, a few tokens' gradients drown the rest.
_START = 0.6
_CLIPPED = 0.05  # This fraction of the tokens have their gradients clipped, for the same reason.
_SHRINKAGE = 0.1  # A weight's squared move is penalised by this times its Fisher information.
_FIRST_STEP = 0.2  # In the Fisher metric, this step changes the predictions by about 0.02 nats.
_LEAST_GAIN = 5e-4  # The search ends at this relative gain in loss, about 0.2% of perplexity.


def search_weights(
    decoder: Decoder, backbone: Params, adapters: Params, blocks: Blocks, paths: np.ndarray
) -> np.ndarray:
    """Returns a weight of either sign for each of the `paths` in each layer, [layers, paths].

    All are zero, which is the plain model, unless the search beats that on these blocks.
    """
    start = np.full((len(adapters), len(paths)), _START / len(paths))

    def measure(move: np.ndarray) -> tuple[float, np.ndarray]:
        weights = start + move.reshape(start.shape)
        loss, gradients = decoder.loss_and_gradients(backbone, adapters, blocks, weights @ paths)
        return loss, (gradients @ paths.T).reshape(len(gradients), -1)

    move, loss = descend(measure, start.size)
    plain = decoder.losses_through(backbone, adapters, blocks, {}).sum() / blocks.real.sum()
    return np.round(start + move.reshape(start.shape), 3) if loss < plain else np.zeros_like(start)


def descend(
    measure: Callable[[np.ndarray], tuple[float, np.ndarray]], size: int
) -> tuple[np.ndarray, float]:
    """Returns the best move from zero, and its penalised loss.

    `measure` gives the loss at a move, and each token's gradient.
    """
    origin = np.zeros(size)
    at_start = measure(origin)
    fisher = _fisher(at_start[1])
    penalty = _SHRINKAGE * fisher.diagonal() + 1e-9  # An untrained adapter has no information.
    # Paths share nodes, so the loss is a narrow valley. Along these axes it is nearly round.
    axes = _FIRST_STEP * np.linalg.inv(np.linalg.cholesky(fisher + np.diag(penalty)))

    def objective(place: np.ndarray) -> tuple[float, np.ndarray]:
        move = place @ axes
        loss, gradients = measure(move) if place.any() else at_start
        return loss + penalty @ move**2 / 2, axes @ (gradients.mean(0) + penalty * move)

    limits = {"maxfun": _MOST_PASSES - 1, "ftol": _LEAST_GAIN}
    found = optimize.minimize(objective, origin, method="L-BFGS-B", jac=True, options=limits)
    return found.x @ axes, float(found.fun)


def _fisher(gradients: np.ndarray) -> np.ndarray:
    """Estimates the loss's curvature as the mean outer product of the tokens' gradients."""
    norms = np.linalg.norm(gradients, axis=1, keepdims=True) + 1e-12
    clipped = gradients * np.minimum(1, np.quantile(norms, 1 - _CLIPPED) / norms)
    return clipped.T @ clipped / len(gradients)


def path_matrix(paths: Sequence[NodeWeights], adapters: Params) -> np.ndarray:
    """Returns each node's weight in each path, [paths, nodes]."""
    nodes = range(node_count(adapters))
    rows = [[path.get(node, 0) for node in nodes] for path in paths]
    return np.reshape(rows, (len(paths), len(nodes)))


def largest_first(names: Sequence[Name], weights: np.ndarray) -> dict[Name, list[float]]:
    """Returns each path's weights in the layers, largest mean first."""
    return {names[i]: weights[:, i].tolist() for i in np.argsort(-weights.mean(0), kind="stable")}
