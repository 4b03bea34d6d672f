"""An encoder with a linear exit on every layer, as pure functions of its parameters."""

import dataclasses
from typing import Any

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array

from dadee_jax.data.label_space import ONE_CLASS, LabelSpace
from dadee_jax.data.packing import Packed
from dadee_jax.models.architecture import Architecture
from dadee_jax.models.encoder import NO_ADDITIONS, Additions, Encoder
from dadee_jax.models.layers import Linear

Params = dict[str, Any]


class Exits(nn.Module):
    architecture: Architecture
    num_classes: int

    def setup(self) -> None:
        a = self.architecture
        self.layers = [Linear(a.hidden_size, self.num_classes) for _ in range(a.num_layers)]

    def __call__(self, features: Array) -> Array:
        chex.assert_shape(features, (len(self.layers), None, self.architecture.hidden_size))
        return jnp.stack([head(x) for head, x in zip(self.layers, features, strict=True)])


@dataclasses.dataclass(frozen=True)
class Classifier:
    """Hashable, so jit can take it as static. Parameters are `{"encoder": ..., "exits": ...}`."""

    architecture: Architecture
    num_classes: int
    pooling: str
    dtype: str = "float32"
    remat: bool = False
    early_exits: bool = True  # If not, only the last exit is trained, and only it may answer.
    first_exit: int = 1  # The layers that run before the first exit.
    label_space: LabelSpace = ONE_CLASS
    additions: Additions = NO_ADDITIONS
    # Whether the encoder's dense layers multiply bfloat16 inputs, though its states are float32.
    rounds_products: bool = False

    @property
    def num_exits(self) -> int:
        return self.architecture.num_layers + 1 - self.first_exit

    @property
    def encoder(self) -> Encoder:
        dtype = jnp.dtype(self.dtype)
        return Encoder(self.architecture, self.pooling, dtype, self.remat, self.additions)

    @property
    def exits(self) -> Exits:
        return Exits(self.architecture, self.num_classes)

    def init_exits(self, key: Array) -> Params:
        a = self.architecture
        return dict(self.exits.init(key, jnp.zeros((a.num_layers, 1, a.hidden_size)))["params"])

    def with_additions(self, pretrained: Params, key: Array) -> Params:
        """The encoder's weights, with new ones for the modules that no backbone has."""
        if not self.additions:
            return pretrained
        one = jnp.zeros((1, 1), jnp.int32)
        fresh = self.encoder.init(key, Packed(one, one, one, one, one, one[0]))["params"]
        return dict(unflatten_dict(flatten_dict(fresh) | flatten_dict(pretrained)))

    def features(self, encoder: Params, batch: Packed, key: Array | None = None) -> Array:
        """[layers, texts, size]. A key turns dropout on."""
        return apply(self.encoder, self.as_multiplied(encoder), batch, key)

    def states(self, encoder: Params, batch: Packed, key: Array | None = None) -> list[Array]:
        """Each layer's states [rows, width, size]. A key turns dropout on."""
        return apply(self.encoder, self.as_multiplied(encoder), batch, key, method="states")

    def as_multiplied(self, encoder: Params) -> Params:
        """With each kernel in the type of its products. A caller may do this once, ahead."""
        dtype = "bfloat16" if self.rounds_products else self.dtype

        def cast(path: Any, weights: Any) -> Any:
            return weights.astype(dtype) if path[-1].key == "kernel" else weights

        return dict(jax.tree.map_with_path(cast, encoder))

    def logits(self, exits: Params, features: Array) -> Array:
        """[layers, texts, classes]."""
        return apply(self.exits, exits, features)


def apply(module: nn.Module, params: Params, *args: Any, method: str | None = None) -> Any:
    return module.apply({"params": params}, *args, method=method)
