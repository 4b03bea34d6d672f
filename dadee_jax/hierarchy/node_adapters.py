"""Defines a bottleneck adapter for each node of a tree, beside any layer of any model."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from dadee_jax.models.classifier import Params


class Paths(NamedTuple):
    """Holds the nodes that each row passes through. A slot of weight 0 is padding."""

    nodes: Any  # [rows, slots]
    weights: Any  # [rows, slots], or for each layer [rows, layers, tokens or 1, slots]


def init_adapters(key: Array, layers: int, nodes: int, size: int, width: int) -> Params:
    """Returns adapters that add nothing at first. Every array's first axis is the nodes."""
    return {
        f"layers_{index}": {
            "down": 0.02 * jax.random.normal(jax.random.fold_in(key, index), (nodes, size, width)),
            "down_bias": jnp.zeros((nodes, width)),
            "up": jnp.zeros((nodes, width, size)),
            "up_bias": jnp.zeros((nodes, size)),
        }
        for index in range(layers)
    }


def node_count(adapters: Params) -> int:
    return len(adapters["layers_0"]["down"])


def mix_adapters(adapters: Params, paths: Paths, layer: int, x: Array) -> Array:
    """Returns the weighted sum of the outputs along each row's path, for `x` [rows, tokens, size].

    A row's adapters run as one wide adapter, so only its own nodes cost anything.
    """
    own = jax.tree.map(lambda p: p[paths.nodes].astype(x.dtype), adapters[f"layers_{layer}"])
    weights = paths.weights.astype(x.dtype)
    weights = weights[:, None] if weights.ndim == 2 else weights[:, layer]
    # The norm has no gain or bias, which `down` can express, so no weight is shared by all nodes.
    wide = x.astype(jnp.float32)
    normed = jax.nn.standardize(wide - wide.mean(-1, keepdims=True)).astype(x.dtype)
    down = jnp.einsum("rts,rpsw->rtpw", normed, own["down"])
    inner = jax.nn.relu(down + own["down_bias"][:, None])
    mixed = jnp.einsum("rtpw,rpws->rts", inner * weights[..., None], own["up"])
    return mixed + jnp.einsum("rtp,rps->rts", weights, own["up_bias"])
