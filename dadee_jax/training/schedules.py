"""How the learning rate varies over a stage, and from weight to weight."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from dadee_jax.settings import Shape

_WARM_UP = 0.1  # Of the steps.

RateFactor = Callable[[Any], Any]  # By the step, from 0.
WeightPath = tuple[str, ...]  # The names that lead to a weight.


def rate_factor(shape: Shape, total: int) -> RateFactor | None:
    """None for a constant rate. Under decay, the last weights owe little to the last batches."""
    if shape == "constant":
        return None
    if shape == "decay":
        return lambda step: 1 - step / total
    peak = _WARM_UP * total
    return lambda step: jnp.minimum((step + 1) / peak, (total - step) / (total - peak)).clip(max=1)


def adam(rate: float, factor: RateFactor | None) -> optax.GradientTransformation:
    return optax.adam(rate if factor is None else lambda step: rate * factor(step))


def boosted(
    optimizer: optax.GradientTransformation, times: Callable[[WeightPath], float]
) -> optax.GradientTransformation:
    """Multiplies each weight's rate. The state is the same, so older checkpoints still fit."""

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        updates, state = optimizer.update(gradients, state, params)
        return map_weights(lambda path, x: times(path) * x, updates), state

    return optax.GradientTransformation(optimizer.init, update)


def map_weights(function: Callable[[WeightPath, Any], Any], params: Any) -> Any:
    def at(path: Any, x: Any) -> Any:
        return function(tuple(str(getattr(key, "key", key)) for key in path), x)

    return jax.tree.map_with_path(at, params)
