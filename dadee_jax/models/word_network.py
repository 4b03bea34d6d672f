"""Defines the small network on word vectors that exit 0 reads beside its n-grams."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dadee_jax.data.tokens import Tokens

WIDTH, DILATIONS = 32, (1, 2, 4)
_TOKENS_A_SLOT = 4
_NOTHING = 1e-9  # An empty slot divides by this.


class Stream(NamedTuple):
    """Holds texts end to end. Padding belongs to a slot past the last, which sums leave out."""

    ids: Any  # [tokens]
    owners: Any  # [tokens]: the slot of each token's text.

    @property
    def slots(self) -> int:
        return len(self.ids) // _TOKENS_A_SLOT

    def sums(self, values: Array) -> Array:
        """Adds up `values` [tokens, ...] within each text."""
        return jax.ops.segment_sum(values, self.owners, self.slots, indices_are_sorted=True)


def groups(tokens: Tokens, rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """Splits the rows, in their order, into groups that each fit a stream of `size` tokens."""
    slots, ends, start = size // _TOKENS_A_SLOT, np.r_[0, np.cumsum(tokens.lengths[rows])], 0
    while start < len(rows):
        stop = min(start + slots, int(np.searchsorted(ends, ends[start] + size, "right")) - 1)
        yield rows[start:stop]
        start = stop


def stream_of(tokens: Tokens, group: np.ndarray, size: int) -> Stream:
    lengths = tokens.lengths[group]
    stream = Stream(np.zeros(size, np.int32), np.full(size, size // _TOKENS_A_SLOT, np.int32))
    stream.ids[: lengths.sum()] = np.concatenate([tokens[row] for row in group])
    stream.owners[: lengths.sum()] = np.repeat(np.arange(len(group)), lengths)
    return stream


def streams(tokens: Tokens, rows: np.ndarray, size: int) -> Iterator[tuple[np.ndarray, Stream]]:
    """Yields those texts in their order, in streams of `size` tokens, each with its rows."""
    return ((group, stream_of(tokens, group, size)) for group in groups(tokens, rows, size))


class WordNetwork(nn.Module):
    """Applies gated convolutions that reach 7 tokens each way, and pools them by attention."""

    classes: int

    @nn.compact
    def __call__(self, hidden: Array, stream: Stream) -> tuple[Array, Array]:
        """Takes word vectors [tokens, WIDTH] to logits [slots, classes] and the tokens' states."""

        def dense(size: int, name: str, variance: float) -> nn.Dense:
            start = nn.initializers.variance_scaling(variance, "fan_in", "normal")
            return nn.Dense(size, kernel_init=start, name=name)

        for index, step in enumerate(DILATIONS):
            window = [_moved(hidden, stream, step), hidden, _moved(hidden, stream, -step)]
            hidden += nn.glu(dense(2 * WIDTH, f"gates_{index}", 0.25)(jnp.hstack(window)))
        scores = dense(1, "attention", 0.01)(hidden)
        highest = jax.ops.segment_max(
            jax.lax.stop_gradient(scores), stream.owners, stream.slots + 1
        )
        weights = jnp.exp(scores - highest[stream.owners])
        pooled = stream.sums(weights * hidden) / (stream.sums(weights) + _NOTHING)
        return dense(self.classes, "output", 0.01)(pooled), hidden


def _moved(hidden: Array, stream: Stream, step: int) -> Array:
    """Gives each token the state `step` places before it, or zeros beyond its own text."""
    places = jnp.arange(len(hidden)) - step
    is_own = (jnp.roll(stream.owners, step) == stream.owners) & (places % len(hidden) == places)
    return jnp.where(is_own[:, None], jnp.roll(hidden, step, 0), 0)
