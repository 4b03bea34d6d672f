"""Implements dropout with a mask that is a hash of each element's index.

On a CPU, `jax.random.bernoulli` costs about a quarter of a BERT training step. A few integer
operations fuse into the surrounding loop instead, and give the same mask on every device.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax


def dropout_seeds(key: Array, *shape: int) -> Array:
    """Draws the two words that `dropout` needs, for each of `shape` places."""
    return jax.random.bits(key, (*shape, 2), jnp.uint32)


def dropout(x: Array, rate: float, seed: Array | None) -> Array:
    """Zeroes a fraction `rate` of `x` and rescales the rest. No seed means no dropout."""
    if seed is None or rate == 0:
        return x
    kept = _hash(lax.iota(jnp.uint32, x.size).reshape(x.shape), seed) >= jnp.uint32(rate * 2**32)
    return jnp.where(kept, x * (1 / (1 - rate)), 0)


def _hash(index: Array, seed: Array) -> Array:
    # The constants are MurmurHash3's. The second word keeps two masks from being shifted
    # copies of each other.
    bits = index + seed[0]
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B) + seed[1]
    return (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
