"""Defines attention, positions and the MLP, which the model families share."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from dadee_jax.models.architecture import Architecture
from dadee_jax.models.dropout import dropout

_FARTHEST = 128  # Greater distances share `PositionBias`'s last bucket.
# While this Flax collection is mutable, the modules record their attention weights in it, and
# avoid the fast kernels that have no forward-mode derivative.
INSPECTED = "intermediates"


def _exact_gelu(x: Array) -> Array:
    # This is twice as fast on a CPU as `jax.nn.gelu(approximate=False)`, which goes through erfc.
    return 0.5 * x * (1 + lax.erf(x * math.sqrt(0.5)))


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": _exact_gelu,
    "gelu_new": jax.nn.gelu,
    "gelu_pytorch_tanh": jax.nn.gelu,
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
}


def _product(x: Array, kernel: Array) -> Array:
    """Returns `x @ kernel` in the type of `x`. A narrower kernel rounds `x` to its own type."""
    return jnp.matmul(x.astype(kernel.dtype), kernel, preferred_element_type=x.dtype)


@jax.custom_vjp
def _project(x: Array, kernel: Array) -> Array:
    """Returns `_product`. JAX's own rule forms the kernel's gradient and then transposes it,
    which costs a fifth of a training step on a CPU."""
    return _product(x, kernel)


def _project_backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    x, kernel = saved
    rows, row_gradients = x.reshape(-1, x.shape[-1]), gradient.reshape(-1, gradient.shape[-1])
    # With its left side transposed, this product would gain nothing from bfloat16 on a CPU.
    of_kernel = lax.dot_general(rows, row_gradients, (((0,), (0,)), ((), ())))
    return _product(gradient, kernel.T), of_kernel.astype(kernel.dtype)


_project.defvjp(lambda x, kernel: (_product(x, kernel), (x, kernel)), _project_backward)


class Linear(nn.Module):
    """Applies a dense layer whose weights its parent may also read."""

    inputs: int
    outputs: int
    has_bias: bool = True

    def setup(self) -> None:
        shape = self.inputs, self.outputs
        self.kernel = self.param("kernel", nn.initializers.normal(0.02), shape)
        if self.has_bias:
            self.bias = self.param("bias", nn.initializers.zeros, (self.outputs,))

    def __call__(self, x: Array) -> Array:
        multiply: Any = _product if self.is_mutable_collection(INSPECTED) else _project
        is_rounded = self.kernel.dtype == jnp.bfloat16  # See `Classifier.as_multiplied`.
        product = multiply(x, self.kernel if is_rounded else self.kernel.astype(x.dtype))
        return product + self.bias.astype(x.dtype) if self.has_bias else product


class Mlp(nn.Module):
    width: int
    activation: str

    @nn.compact
    def __call__(self, x: Array) -> Array:
        size = x.shape[-1]
        inner = ACTIVATIONS[self.activation](Linear(size, self.width, name="expand")(x))
        return Linear(self.width, size, name="contract")(inner)


class Attention(nn.Module):
    """Projects `tokens` [rows, width, size] to heads, and applies `attend` to them."""

    size: int
    num_heads: int
    dropout_rate: float

    def setup(self) -> None:
        linear = partial(Linear, self.size, self.size)
        self.query, self.key, self.value, self.output = linear(), linear(), linear(), linear()

    def __call__(
        self, tokens: Array, mask: Array | None, seed: Array | None, bias: Array | None = None
    ) -> Array:
        query, key, value = (self._heads(f(tokens)) for f in (self.query, self.key, self.value))
        mixed = attend(query, key, value, mask, self.dropout_rate, seed, bias, owner=self)
        return self.output(mixed.reshape(tokens.shape))

    def few_queries(
        self, queries: Array, tokens: Array, mask: Array, seed: Array | None, bias: Array | None
    ) -> Array:
        """Returns the rows of `__call__` for `queries` alone, without projecting any other token.

        The key matrix is applied to the queries and the value matrix to the mixture, which is
        the same product in another order. The key bias drops out of the softmax.
        """
        key_kernel, value_kernel, value_bias = (
            self._heads(x.astype(tokens.dtype))
            for x in (self.key.kernel, self.value.kernel, self.value.bias)
        )
        probes = jnp.einsum("rqhd,shd->rhqs", self._heads(self.query(queries)), key_kernel)
        scores = jnp.einsum("rhqs,rks->rhqk", probes, tokens)
        head_size = self.size // self.num_heads
        weights = jnp.divide(*_softmax(scores, head_size, mask, self.dropout_rate, seed, bias))
        mixture = jnp.einsum("rhqk,rks->rhqs", weights, tokens)
        mixed = jnp.einsum("rhqs,shd->rqhd", mixture, value_kernel)
        # Under dropout the weights do not sum to one.
        mixed += jnp.einsum("rhqk,hd->rqhd", weights, value_bias)
        return self.output(mixed.reshape(queries.shape))

    def _heads(self, x: Array) -> Array:
        return x.reshape(*x.shape[:-1], self.num_heads, -1)


def attend(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    rate: float,
    seed: Array | None,
    bias: Array | None = None,
    owner: nn.Module | None = None,
) -> Array:
    """Mixes values [rows, width, heads, head size] where `mask` [rows, queries, width] allows.

    Without a mask, attention is causal. An `owner` that is being inspected records the weights.
    """
    recorder = owner if owner and owner.is_mutable_collection(INSPECTED) else None
    # cuDNN takes a mask as a bias, whose gradient JAX before 0.11.1 forms. Training gives a seed.
    wastes_gradient = mask is not None and jax.__version_info__ < (0, 11, 1)
    suits_cudnn = seed is None or (rate == 0 and not wastes_gradient)
    if suits_cudnn and bias is None and not recorder and _can_fuse(query):
        allowed: Any = {"is_causal": True} if mask is None else {"mask": mask[:, None]}
        return jax.nn.dot_product_attention(query, key, value, implementation="cudnn", **allowed)
    mask = jnp.tri(query.shape[1], dtype=bool)[None] if mask is None else mask
    query, key, value = (x.swapaxes(1, 2) for x in (query, key, value))
    scores = jnp.einsum("rhqd,rhkd->rhqk", query, key)
    weights, totals = _softmax(scores, query.shape[-1], mask, rate, seed, bias)
    if recorder:
        recorder.sow(INSPECTED, "attention_weights", weights / totals)
    return (jnp.einsum("rhqk,rhkd->rhqd", weights, value) / totals).swapaxes(1, 2)


def _softmax(
    scores: Array, head_size: int, mask: Array, rate: float, seed: Array | None, bias: Array | None
) -> tuple[Array, Array]:
    """Returns softmax as a numerator and a denominator. Dividing after the mix is cheaper."""
    scaled = scores.astype(jnp.promote_types(scores.dtype, jnp.float32)) * head_size**-0.5
    if bias is not None:
        scaled += bias
    scaled += jnp.where(mask[:, None], 0, -1e30)
    weights = jnp.exp(scaled - lax.stop_gradient(scaled.max(-1, keepdims=True)))
    totals = weights.sum(-1, keepdims=True).astype(scores.dtype)
    return dropout(weights, rate, seed).astype(scores.dtype), totals


def rotary_tables(a: Architecture, layer: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the cosines and sines [positions, head size / 2] of that layer's rotations."""
    base, half = a.local_base if layer % a.global_every else a.global_base, a.hidden_size // 2
    rates = base ** -np.linspace(0, 1, half // a.num_heads, endpoint=False)
    angles = np.outer(np.arange(width), rates)
    return np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)


def rotated(x: Array, cosines: Array, sines: Array) -> Array:
    """Rotates each unit in the first half of a head together with its twin in the second."""
    first, second = jnp.split(x, 2, -1)
    halves = [first * cosines - second * sines, second * cosines + first * sines]
    return jnp.concatenate(halves, -1).astype(x.dtype)


class PositionBias(nn.Module):
    """Adds a learnt bias to attention's scores, by the distance from the query to the key."""

    buckets: int
    num_heads: int

    @nn.compact
    def __call__(self, width: int) -> Array:
        """Returns the bias [heads, width, width]."""
        table = self.param("table", nn.initializers.normal(0.02), (self.buckets, self.num_heads))
        return table.T[:, position_buckets(self.buckets, width)]


def position_buckets(buckets: int, width: int) -> np.ndarray:
    """Returns buckets [queries, keys]. Each direction has half, and they widen with distance."""
    offsets = np.arange(width) - np.arange(width)[:, None]
    half, exact, distances = buckets // 2, buckets // 4, np.abs(offsets)
    steps = np.log2(np.maximum(distances, exact) / exact) / np.log2(_FARTHEST / exact)
    far = np.minimum(exact + (steps * (half - exact)).astype(int), half - 1)
    return half * (offsets > 0) + np.where(distances < exact, distances, far)


def layer_norm(
    epsilon: float, dtype: DTypeLike, name: str | None = None, has_bias: bool = True
) -> nn.LayerNorm:
    return nn.LayerNorm(epsilon, dtype=dtype, use_bias=has_bias, use_fast_variance=False, name=name)


def cuda_capability() -> float | None:
    """Returns the compute capability, or None for anything but an NVIDIA card."""
    capability = getattr(jax.devices()[0], "compute_capability", "")
    return float(capability) if capability.replace(".", "").isdigit() else None  # AMD gives a name.


def _can_fuse(query: Array) -> bool:
    """Returns whether cuDNN's attention takes this input. It raises instead of falling back."""
    _, width, _, head_size = query.shape
    return (
        query.dtype == jnp.bfloat16
        and (cuda_capability() or 0) >= 8
        and head_size % 8 == 0
        and head_size <= 128
        and width % 2 == 0
    )
