"""How the learning rate varies over a stage, and from weight to weight."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from dadee_jax.settings import RateShape

_WARM_UP = 0.1  # The rate rises for this share of the steps.

RateFactor = Callable[[Any], Any]  # By the step, from 0.
WeightPath = tuple[str, ...]  # The names that lead to a weight.


def rate_factor(shape: RateShape, total: int) -> RateFactor | None:
    """None for a constant rate. Under decay, the last weights owe little to the last batches."""
    if shape == "constant":
        return None
    if shape == "decay":
        return optax.linear_schedule(1.0, 0.0, total)
    # optax's schedules count whole steps, and a tenth of a short stage is seldom whole.
    peak = _WARM_UP * total
    return lambda step: jnp.minimum((step + 1) / peak, (total - step) / (total - peak)).clip(max=1)


def adam(rate: float, factor: RateFactor | None) -> optax.GradientTransformation:
    return optax.adam(rate if factor is None else lambda step: rate * factor(step))


def adam_by_weight(
    rate: Callable[[WeightPath], float], factor: RateFactor | None
) -> optax.GradientTransformation:
    """Adam at each weight's own rate. A weight whose rate is 0 is frozen, and has no state."""

    def grouped(params: Any) -> optax.GradientTransformation:
        rates = map_weights(lambda path, _: rate(path), params)
        groups = {
            _group(x): adam(x, factor) if x else optax.set_to_zero() for x in jax.tree.leaves(rates)
        }
        return optax.partition(groups, jax.tree.map(_group, rates))

    return optax.GradientTransformation(
        lambda params: grouped(params).init(params),
        lambda gradients, *rest: grouped(gradients).update(gradients, *rest),
    )


def _group(rate: float) -> str:
    """Checkpoints hold this name. It has no dot, since Orbax joins a path's names with dots."""
    return f"rate_{rate:e}".replace(".", "_")


def map_weights(function: Callable[[WeightPath, Any], Any], params: Any) -> Any:
    def at(path: Any, x: Any) -> Any:
        return function(tuple(str(getattr(key, "key", key)) for key in path), x)

    return jax.tree.map_with_path(at, params)
