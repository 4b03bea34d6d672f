"""Routes a domain by its own loss: the weights of the paths that best predict a few blocks."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from scipy import optimize

from dadee_jax.data.blocks import Blocks
from dadee_jax.engine.decoder import Decoder
from dadee_jax.models.classifier import Params
from dadee_jax.models.node_adapters import node_count
from dadee_jax.tree.tree import NodeWeights

Name = TypeVar("Name")
_MOST_PASSES = 10
_FLAT = 2e-3  # A slope of the loss at which less than about 0.01% of perplexity is left to gain.


def search_weights(
    decoder: Decoder,
    backbone: Params,
    adapters: Params,
    blocks: Blocks,
    paths: Sequence[NodeWeights],
) -> list[float]:
    """A weight of 0 or more for each path. Their sum is free, since a new domain may want less.

    It descends from all zeros, which is the plain model, so on these blocks it is never worse.
    """
    nodes = range(node_count(adapters))
    to_nodes = np.array([[path.get(node, 0) for node in nodes] for path in paths])

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        value, slopes = decoder.loss_and_slopes(backbone, adapters, blocks, weights @ to_nodes)
        return value, to_nodes @ slopes

    found = optimize.minimize(
        loss,
        np.zeros(len(paths)),
        method="L-BFGS-B",
        jac=True,
        bounds=optimize.Bounds(0),
        options={"maxfun": _MOST_PASSES, "gtol": _FLAT},
    )
    return list(found.x.round(3).tolist())


def largest_first(names: Sequence[Name], weights: Sequence[float]) -> dict[Name, float]:
    """Without the paths of weight 0."""
    ranked = sorted(zip(names, weights, strict=True), key=lambda pair: -pair[1])
    return {name: weight for name, weight in ranked if weight}
