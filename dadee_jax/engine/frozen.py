"""Computes or recalls every layer's pooled features, from an encoder that never trains."""

import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from dadee_jax.base.progress import progress_bar
from dadee_jax.data.feature_cache import FeatureCache
from dadee_jax.data.packing import Layout, Packed, cover
from dadee_jax.data.tokens import Tokens
from dadee_jax.engine.devices import Devices, one_ahead, precise_jit, sum_over_hosts, to_host
from dadee_jax.models.classifier import Classifier, Params

_WINDOW = 512  # So many texts lie between two writes to the cache, and an interruption loses them.
_NARROWEST, _TOKENS_A_SLOT = 64, 8
_FETCHED_TOGETHER = 32


@dataclasses.dataclass(frozen=True)
class FrozenEncoder:
    classifier: Classifier
    weights: Params
    devices: Devices
    skipped: int = 0  # The features of so many first layers are neither given nor cached.
    title: str = "encoding"

    def features(self, tokens: Tokens) -> np.ndarray:
        """[texts, layers, size], in float16."""
        a = self.classifier.architecture
        features = np.empty((len(tokens), a.num_layers - self.skipped, a.hidden_size), np.float16)
        for rows, window in self.windows(tokens):
            features[rows] = window
        return features

    def windows(self, tokens: Tokens) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Some texts' indices and their features, until every text has had its turn."""
        if len(tokens) == 0:
            return
        # An accelerator would wait while the host hashed the weights and wrote to the disk.
        devices, cache = self.devices, FeatureCache(by_default=self.devices.is_cpu)
        identity, weights = self._identity if cache.is_on else b"", devices.put_state(self.weights)
        # Few layouts exist, so that the parts of a run share one compiled program.
        width = max(_NARROWEST, 1 << int(tokens.lengths.max() - 1).bit_length())
        layout = Layout(width, width // _TOKENS_A_SLOT)
        batch_rows = devices.rows_in_a_pass(width)
        forward = _forward(self.classifier, devices, self.skipped)
        size = max(_WINDOW, batch_rows * layout.slots)
        layers = self.classifier.architecture.num_layers - self.skipped

        def launched(row_of: dict[bytes, int]) -> Iterator[tuple[list[bytes], jax.Array]]:
            keys, new = [*row_of], tokens.subset(np.array([*row_of.values()], int))
            for texts, batch in cover(new, layout, batch_rows):
                values = _leading_rows(forward(weights, devices.put_batch(batch)), len(texts))
                yield [keys[text] for text in texts], values

        def begun(rows: np.ndarray) -> tuple[Any, ...]:
            keys = [_key(identity, tokens, row) for row in rows]
            row_of = dict(zip(keys, rows, strict=True))
            stored = cache.get(row_of).items()
            found = {key: np.frombuffer(x, np.float16).reshape(layers, -1) for key, x in stored}
            # Hosts compute together, so each computes whatever any of them lacks.
            lacking = sum_over_hosts(np.array([key not in found for key in row_of], np.int32))
            missing = dict(itertools.compress(row_of.items(), lacking))
            bar.update(len(rows) - len(missing))
            return rows, keys, found, missing, one_ahead(launched(missing))

        parts = np.split(np.arange(len(tokens)), range(size, len(tokens), size))
        windows: Iterator[Any] = map(begun, parts)
        if not devices.is_cpu:  # It works on the next window while the host gathers this one.
            windows = one_ahead((*window, [*batches]) for *window, batches in windows)
        with progress_bar(self.title, len(tokens), "text") as bar:
            bar.leave = False
            for rows, keys, found, missing, batches in windows:
                for done, values in batches:
                    found.update(zip(done, np.asarray(values), strict=False))
                    bar.update(len(done))
                if cache.is_on:
                    cache.put({key: found[key].tobytes() for key in missing})
                yield rows, np.stack([found[key] for key in keys])

    @functools.cached_property
    def _identity(self) -> bytes:
        """A hash of the weights themselves, since a name can come to mean other ones."""
        c = self.classifier
        settings = dataclasses.astuple(c.architecture), c.pooling, c.dtype, self.skipped
        digest = hashlib.sha256(repr(settings).encode())
        for weight in jax.tree.leaves(to_host(self.weights)):
            digest.update(np.ascontiguousarray(weight).data)
        return digest.digest()


def _key(identity: bytes, tokens: Tokens, row: int) -> bytes:
    """Token ids stand for the text, the tokenizer, the prefix and the truncation at once."""
    content = identity + tokens.second_starts[row].tobytes() + tokens[row].tobytes()
    return hashlib.sha256(content).digest()


def _leading_rows(values: jax.Array, count: int) -> jax.Array:
    """Starts to fetch them. Most slots are empty, and each size of slice costs a compilation."""
    rows = jax.lax.slice_in_dim(values, 0, min(len(values), count + -count % _FETCHED_TOGETHER))
    rows.copy_to_host_async()
    return rows


@functools.cache
def _forward(classifier: Classifier, devices: Devices, skipped: int) -> Callable[..., jax.Array]:
    def forward(encoder: Params, batch: Packed) -> jax.Array:
        return classifier.features(encoder, batch)[skipped:].swapaxes(0, 1).astype(np.float16)

    return precise_jit(forward, out_shardings=devices.replicated)
