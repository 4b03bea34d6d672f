"""Defines the bottleneck adapter that UDApter puts after each layer."""

import flax.linen as nn
from jax import Array

from dadee_jax.models.layers import Linear


class Adapter(nn.Module):
    """Applies a bottleneck with a skip connection, which starts as the identity."""

    width: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        inner = nn.relu(Linear(x.shape[-1], self.width, name="down")(x))
        up = nn.Dense(x.shape[-1], dtype=x.dtype, kernel_init=nn.initializers.zeros, name="up")
        return x + up(inner)
