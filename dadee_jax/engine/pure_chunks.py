"""A long text's chunks as pure JAX functions of padded tokens, and the way back to its columns."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dadee_jax.data.chunking import Chunking
from dadee_jax.data.padded import PaddedTokens


class PaddedChunks(NamedTuple):
    """Every text has as many chunks as the width could hold. Spare ones have no share."""

    columns: Array  # [texts, chunks, size]: where each token stands in its text.
    mask: Array  # [texts, chunks, size]
    is_own: Array  # [texts, chunks, size]: without the tokens that the chunk only repeats.

    @classmethod
    def of(cls, tokens: PaddedTokens, chunking: Chunking) -> "PaddedChunks":
        width = tokens.ids.shape[1]
        lengths = jnp.where(tokens.mask, 1 + jnp.arange(width), 0).max(1)[:, None, None]
        numbers = jnp.arange(int(chunking.counts(np.array(width))))[:, None]
        places, span = jnp.arange(chunking.size), chunking.span(lengths, numbers)
        inner_end = span.leading + span.inner
        is_leading, is_trailing = places < span.leading, places >= inner_end
        columns = jnp.select(
            [is_leading, is_trailing],
            [places, lengths - span.trailing + places - inner_end],
            span.start + places - span.leading,
        ).clip(0, width - 1)
        mask = (places < inner_end + span.trailing) & jax.vmap(jnp.take)(tokens.mask, columns)
        return cls(columns, mask, mask & ((numbers == 0) | ~(is_leading | is_trailing)))

    def rows(self, tokens: PaddedTokens) -> tuple[Array, Array, Array]:
        """The ids, types and mask [texts * chunks, size], with one chunk a row."""
        ids, types = (jax.vmap(jnp.take)(x, self.columns) for x in (tokens.ids, tokens.types))
        size = self.mask.shape[-1]
        return ids.reshape(-1, size), types.reshape(-1, size), self.mask.reshape(-1, size)

    def pooled(self, features: Array) -> tuple[Array, Array]:
        """Takes [layers, rows, units] to the first chunk's and the mean, [layers, texts, units]."""
        by_chunk, own = self._by_chunk(features), self.is_own.sum(-1)
        shares = own / own.sum(1, keepdims=True).clip(1)
        return by_chunk[:, :, 0], jnp.einsum("tc,ltcu->ltu", shares, by_chunk)

    def states(self, states: Array, width: int) -> Array:
        """Takes [layers, rows, size, units] to [layers, texts, width, units]."""
        own = jnp.where(self.is_own[..., None], self._by_chunk(states), 0)
        texts = jnp.arange(len(self.columns))[:, None, None]
        blank = jnp.zeros((len(own), len(texts), width, own.shape[-1]), own.dtype)
        return blank.at[:, texts, self.columns].add(own)

    def attentions(self, weights: Array, width: int) -> Array:
        """Takes [layers, rows, heads, size, size] to [layers, texts, heads, width, width]."""
        by_pair = jnp.moveaxis(self._by_chunk(weights), 3, -1)  # The heads come last.
        own = jnp.where(self.is_own[..., None, None], by_pair, 0)
        texts = jnp.arange(len(self.columns))[:, None, None, None]
        blank = jnp.zeros((len(own), len(texts), width, width, own.shape[-1]), own.dtype)
        queries, keys = self.columns[..., None], self.columns[..., None, :]
        return jnp.moveaxis(blank.at[:, texts, queries, keys].add(own), -1, 2)

    def _by_chunk(self, values: Array) -> Array:
        return values.reshape(len(values), *self.columns.shape[:2], *values.shape[2:])
