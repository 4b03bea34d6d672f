"""Defines one domain discriminator a layer, run as batched matrix products."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

WIDTH_FACTOR = 4  # This gives 3,072 units for BERT-base, as in the paper.


class Discriminators(nn.Module):
    """Maps features [layers, texts, size] to the logit of "source" [layers, texts]."""

    @nn.compact
    def __call__(self, features: Array) -> Array:
        width = WIDTH_FACTOR * features.shape[-1]
        x = nn.leaky_relu(self._dense("first", features, width))
        x = nn.leaky_relu(self._dense("second", x, width))
        return self._dense("output", x, 1)[..., 0]

    def _dense(self, name: str, x: Array, outputs: int) -> Array:
        layers, _, inputs = x.shape

        def uniform(key: Array, shape: tuple[int, ...]) -> Array:
            # The paper's discriminators start from this, PyTorch's default for a linear layer.
            return jax.random.uniform(key, shape, jnp.float32, -(inputs**-0.5), inputs**-0.5)

        kernel = self.param(f"{name}_kernel", uniform, (layers, inputs, outputs))
        return x @ kernel + self.param(f"{name}_bias", uniform, (layers, 1, outputs))
