"""Every layer's pooled features from an encoder that never trains. No text runs twice."""

import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Callable, Iterator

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
_FIRST_FIELDS = 15


@dataclasses.dataclass(frozen=True)
class FrozenEncoder:
    classifier: Classifier
    weights: Params
    devices: Devices

    def features(self, tokens: Tokens) -> np.ndarray:
        """[texts, layers, size], in float16."""
        a = self.classifier.architecture
        features = np.empty((len(tokens), a.num_layers, a.hidden_size), np.float16)
        for rows, window in self.windows(tokens):
            features[rows] = window
        return features

    def windows(self, tokens: Tokens) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Some texts' indices and their features, until every text has had its turn."""
        if len(tokens) == 0:
            return
        classifier, devices, a = self.classifier, self.devices, self.classifier.architecture
        cache, weights = FeatureCache(), devices.put_state(self.weights)
        # Few layouts exist, so that the parts of a run share one compiled program.
        width = max(_NARROWEST, 1 << int(tokens.lengths.max() - 1).bit_length())
        layout = Layout(width, width // _TOKENS_A_SLOT)
        batch_rows, forward = devices.rows_in_a_pass(width), _forward(classifier, devices)
        size = max(_WINDOW, batch_rows * layout.slots)
        with progress_bar("encoding", len(tokens), "text") as bar:
            bar.leave = False
            for rows in np.split(np.arange(len(tokens)), range(size, len(tokens), size)):
                keys = [self._key(tokens, row) for row in rows]
                row_of = dict(zip(keys, rows, strict=True))
                found = cache.get(row_of)
                # Hosts compute together, so each computes whatever any of them lacks.
                lacking = sum_over_hosts(np.array([key not in found for key in row_of], np.int32))
                missing = list(itertools.compress(row_of, lacking))
                bar.update(len(rows) - len(missing))
                new = tokens.subset(np.array([row_of[key] for key in missing], int))
                for texts, values in one_ahead(
                    (texts, forward(weights, devices.put_batch(batch)))
                    for texts, batch in cover(new, layout, batch_rows)
                ):
                    for text, x in zip(texts, np.asarray(values), strict=False):
                        found[missing[text]] = x.tobytes()
                    bar.update(len(texts))
                cache.put({key: found[key] for key in missing})
                flat = np.frombuffer(b"".join(found[key] for key in keys), np.float16)
                yield rows, flat.reshape(len(rows), a.num_layers, a.hidden_size)

    @functools.cached_property
    def _identity(self) -> bytes:
        """A hash of the weights themselves, since a name can come to mean other ones."""
        c = self.classifier
        fields = dataclasses.astuple(c.architecture)
        # Later fields count only where they are set, so that older entries keep their keys.
        fields = fields if any(fields[_FIRST_FIELDS:]) else fields[:_FIRST_FIELDS]
        settings = fields, c.pooling, c.dtype
        digest = hashlib.sha256(repr(settings).encode())
        for weight in jax.tree.leaves(to_host(self.weights)):
            digest.update(np.ascontiguousarray(weight).data)
        return digest.digest()

    def _key(self, tokens: Tokens, row: int) -> bytes:
        """Token ids stand for the text, the tokenizer, the prefix and the truncation at once."""
        content = self._identity + tokens.second_starts[row].tobytes() + tokens[row].tobytes()
        return hashlib.sha256(content).digest()


@functools.cache
def _forward(classifier: Classifier, devices: Devices) -> Callable[..., jax.Array]:
    def forward(encoder: Params, batch: Packed) -> jax.Array:
        return classifier.features(encoder, batch).swapaxes(0, 1).astype(np.float16)

    return precise_jit(forward, out_shardings=devices.replicated)
