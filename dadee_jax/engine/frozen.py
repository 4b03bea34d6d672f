"""Computes or recalls every layer's pooled features, from an encoder that never trains."""

import dataclasses
import functools
import hashlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec
from more_itertools import chunked

from dadee_jax.base.progress import progress_bar
from dadee_jax.data.chunks import Chunks, chunk_counts, windows_of
from dadee_jax.data.feature_cache import Entries, FeatureCache
from dadee_jax.data.packing import Layout, Packed, cover, power_of_two
from dadee_jax.data.tokens import Tokens
from dadee_jax.engine.devices import (
    AXIS,
    Devices,
    one_ahead,
    precise_jit,
    side_by_side,
    sum_over_hosts,
    to_host,
)
from dadee_jax.engine.token_signs import token_signs
from dadee_jax.models.classifier import Classifier, Params
from dadee_jax.models.pooling import by_text, first_tokens, mean_tokens

_WINDOW = 512  # Chunks between two writes to the cache. An interruption loses at most these.
_NARROWEST, _TOKENS_A_SLOT = 64, 8
_FETCHED_TOGETHER = 32
_BATCHES_AT_ONCE = 3  # On a CPU.
_ENTRY_FORMAT = 2  # Raise it when `_entries` changes.


class Encoded(NamedTuple):
    features: np.ndarray  # [texts, layers, size], in float16: the mean over a text's chunks.
    first_features: np.ndarray  # Likewise, of its first chunk alone.
    # [texts] of arrays [tokens, bytes], which `token_signs.py` describes.
    signs: np.ndarray


class _Launched(NamedTuple):
    """A batch for each device, whose results may still be on their way."""

    keys: list[list[bytes]]  # By device.
    batches: list[Packed]
    features: jax.Array  # [chunks, devices, layers, size]
    signs: jax.Array  # [rows, devices, width, bytes]


class _Window(NamedTuple):
    rows: np.ndarray  # Its texts.
    chunks: Chunks
    keys: list[bytes]  # By chunk.
    cached: Entries
    launched: Iterable[_Launched]  # The chunks that the cache lacks.


@dataclasses.dataclass(frozen=True)
class FrozenEncoder:
    classifier: Classifier
    weights: Params
    devices: Devices
    skipped: int = 0  # Leading layers whose features are left out. Any also leaves out the signs.
    title: str = "encoding"

    def encode(self, tokens: Tokens) -> Encoded:
        features = np.empty((len(tokens), *self._shape), np.float16)
        has_long_texts = (chunk_counts(tokens) > 1).any()
        first_features = np.empty_like(features) if has_long_texts else features
        signs = np.empty(len(tokens), object)
        for rows, window in self.windows(tokens):
            features[rows], first_features[rows], signs[rows] = window
        return Encoded(features, first_features, signs)

    def windows(self, tokens: Tokens) -> Iterator[tuple[np.ndarray, Encoded]]:
        """Some texts' indices and what they encode to, until every text has had its turn."""
        if len(tokens) == 0:
            return
        # Few layouts exist, so that the parts of a run share one compiled program.
        width = max(_NARROWEST, power_of_two(tokens.first_lengths.max()))
        layout = Layout(width, width // _TOKENS_A_SLOT)
        size = max(_WINDOW, self.devices.rows_in_a_pass(width) * layout.slots)
        windows = (self._begin(tokens, rows, layout) for rows in windows_of(tokens, size))
        ahead: Iterator[_Window] = windows
        if not self.devices.is_cpu:  # It works on the next window while the host gathers this one.
            ahead = one_ahead(x._replace(launched=[*x.launched]) for x in windows)
        with progress_bar(self.title, len(tokens), "text") as bar:
            bar.leave = False
            for window in ahead:
                encoded = self._finish(window)
                bar.update(len(window.rows))
                yield window.rows, encoded

    def _begin(self, tokens: Tokens, rows: np.ndarray, layout: Layout) -> _Window:
        chunks = Chunks.of(tokens.subset(rows))
        identity = self._identity if self._cache.is_on else b""
        keys = [_key(identity, chunks.tokens, index) for index in range(len(chunks.tokens))]
        index_of = {key: index for index, key in enumerate(keys)}
        cached = self._cache.get(index_of)
        # Hosts compute together, so each computes whatever any of them lacks.
        lacking = sum_over_hosts(np.array([key not in cached for key in index_of], np.int32))
        missing = dict(itertools.compress(index_of.items(), lacking))
        new = chunks.tokens.subset(np.array([*missing.values()], int))
        return _Window(rows, chunks, keys, cached, self._launch(new, [*missing], layout))

    def _launch(self, chunks: Tokens, keys: list[bytes], layout: Layout) -> Iterator[_Launched]:
        if not keys:  # All are cached, so the weights need not go to the devices.
            return iter(())
        devices, weights = self.devices, self._multiplied
        forward = _forward(self.classifier, devices, self.skipped)
        rows_a_device = devices.rows_in_a_pass(layout.width) // devices.count

        def launch(group: list[tuple[np.ndarray, Packed]]) -> _Launched:
            indices, batches = zip(*group, strict=True)
            for_all = batches + batches[-1:] * (devices.count - len(batches))
            joined = Packed._make(map(np.concatenate, zip(*for_all, strict=True)))
            features, signs = forward(weights, devices.put_rows(joined, 0))
            features = _leading_rows(features, max(map(len, indices)))
            for shard in (*features.addressable_shards, *signs.addressable_shards):
                shard.data.copy_to_host_async()
            own_keys = [[keys[index] for index in own] for own in indices]
            return _Launched(own_keys, [*batches], features, signs)

        groups = chunked(cover(chunks, layout, rows_a_device), devices.count)
        if devices.is_cpu and devices.count == 1:
            return side_by_side(launch, groups, _BATCHES_AT_ONCE)
        return one_ahead(map(launch, groups))

    def _finish(self, window: _Window) -> Encoded:
        new: Entries = {}
        for launched in window.launched:
            features, signs = map(self.devices.blocks, (launched.features, launched.signs))
            by_device = map(_entries, launched.batches, features, signs)
            for keys, entries_of_device in zip(launched.keys, by_device, strict=True):
                new.update(zip(keys, entries_of_device, strict=False))
        if new and self._cache.has_room:
            self._cache.put(new)
        entries = window.cached | new
        return self._decoded([entries[key] for key in window.keys], window.chunks)

    @property
    def _shape(self) -> tuple[int, int]:
        a = self.classifier.architecture
        return a.num_layers - self.skipped, a.hidden_size

    def _decoded(self, entries: list[bytes], chunks: Chunks) -> Encoded:
        end = 2 * math.prod(self._shape)
        features = np.frombuffer(b"".join(x[:end] for x in entries), np.float16)
        features = features.reshape(-1, *self._shape)
        signs = [
            np.frombuffer(x[end:], np.uint8).reshape(length, (len(x) - end) // length)
            for x, length in zip(entries, chunks.tokens.lengths, strict=True)
        ]
        by_text = np.fromiter(chunks.by_token(signs), object)
        return Encoded(chunks.mean(features), features[chunks.firsts], by_text)

    @functools.cached_property
    def _cache(self) -> FeatureCache:
        # An accelerator would wait while the host hashed the weights and wrote to the disk.
        return FeatureCache(by_default=self.devices.is_cpu)

    @functools.cached_property
    def _multiplied(self) -> Params:
        return self.classifier.as_multiplied(self.devices.put_state(self.weights))

    @functools.cached_property
    def _identity(self) -> bytes:
        """A hash of the weights themselves, since a name can come to mean other ones."""
        c = self.classifier
        settings = (
            dataclasses.astuple(c.architecture),
            c.pooling,
            c.dtype,
            c.rounds_products,
            self.skipped,
            _ENTRY_FORMAT,
        )
        digest = hashlib.sha256(repr(settings).encode())
        for weight in jax.tree.leaves(to_host(self.weights)):
            digest.update(np.ascontiguousarray(weight).data)
        return digest.digest()


def _key(identity: bytes, tokens: Tokens, row: int) -> bytes:
    """Token ids stand for the text, the tokenizer, the prefix and the truncation at once."""
    content = identity + tokens.second_starts[row].tobytes() + tokens[row].tobytes()
    return hashlib.sha256(content).digest()


def _entries(batch: Packed, features: np.ndarray, signs: np.ndarray) -> Iterator[bytes]:
    """Each chunk's features and then its signs, as the cache holds them."""
    places = zip(*np.divmod(batch.slots, batch.starts.shape[1]), strict=True)
    for values, (row, slot) in zip(np.asarray(features, np.float16), places, strict=False):
        yield values.tobytes() + signs[row, batch.owners[row] == slot].tobytes()


def _leading_rows(values: jax.Array, count: int) -> jax.Array:
    """Most slots are empty, and each size of slice costs a compilation."""
    return jax.lax.slice_in_dim(values, 0, min(len(values), count + -count % _FETCHED_TOGETHER))


@functools.cache
def _forward(classifier: Classifier, devices: Devices, skipped: int) -> Callable[..., Any]:
    """Each device encodes a batch of its own, and keeps the results, along their second axis."""
    # An accelerator sends half the bytes. On a CPU without F16C, XLA cannot round to float16.
    fetched_as = np.float32 if jax.default_backend() == "cpu" else np.float16

    def forward(encoder: Params, batch: Packed) -> tuple[jax.Array, Any]:
        if skipped:
            features, signs = classifier.features(encoder, batch), jnp.zeros((*batch.ids.shape, 0))
        else:
            states = classifier.states(encoder, batch)
            pool = first_tokens if classifier.pooling == "first" else mean_tokens
            features = jnp.stack([by_text(pool(state, batch), batch) for state in states])
            signs = token_signs(states, batch)
        return features[skipped:].swapaxes(0, 1).astype(fetched_as)[:, None], signs[:, None]

    inputs, outputs = (PartitionSpec(), PartitionSpec(AXIS)), PartitionSpec(None, AXIS)
    return precise_jit(
        jax.shard_map(
            forward, mesh=devices.mesh, in_specs=inputs, out_specs=outputs, check_vma=False
        )
    )
