"""Works out exit 0's logits: the n-grams on the host, and any word network on one device."""

import jax
import numpy as np

from dadee_jax.data.chunking import MOST_TOKENS
from dadee_jax.data.packing import power_of_two
from dadee_jax.data.tokens import Tokens
from dadee_jax.engine.devices import one_ahead, precise_jit
from dadee_jax.exits.heads import NgramExit
from dadee_jax.models.classifier import Params
from dadee_jax.models.word_network import Stream, WordNetwork, streams

_FEW_TOKENS, _MANY_TOKENS = 512, 8192  # A stream has one of these sizes, unless a text is longer.


class FirstExit:
    def __init__(self, params: Params) -> None:
        self._ngrams = NgramExit(params["ngrams"])
        self._network = jax.device_put(jax.device_get(params.get("network")))

    def logits(self, tokens: Tokens) -> np.ndarray:
        """[texts, 1 + layers, classes]: exit 0's logits, and its part of each later exit's."""
        return self._ngrams.logits(tokens, self._network and network_logits(self._network, tokens))

    def warmup(self, most_tokens: int) -> None:
        for size in {*_sizes(1), *_sizes(most_tokens)} if self._network else ():
            jax.block_until_ready(_forward(self._network, Stream(*np.zeros((2, size), np.int32))))


def network_logits(network: Params, tokens: Tokens) -> np.ndarray:
    """[texts, classes]."""
    few, many = _sizes(tokens.lengths.max(initial=0))
    size = few if tokens.lengths.sum() < many // 2 else many
    logits = np.empty((len(tokens), len(network["output"]["bias"])), np.float32)
    parts = streams(tokens, np.arange(len(tokens)), size)
    for rows, values in one_ahead((rows, _forward(network, stream)) for rows, stream in parts):
        logits[rows] = np.asarray(values)[: len(rows)]
    return logits


def _sizes(longest: int) -> tuple[int, int]:
    many = _MANY_TOKENS if longest <= _MANY_TOKENS else max(MOST_TOKENS, power_of_two(longest))
    return _FEW_TOKENS if longest <= _FEW_TOKENS else many, many


@precise_jit
def _forward(network: Params, stream: Stream) -> jax.Array:
    module = WordNetwork(len(network["output"]["bias"]))
    return module.apply({"params": network}, network["words"][stream.ids], stream)[0]
