"""The exits' logits, in NumPy or JAX. Every exit is linear, with these weights:

exits   each layer's `kernel` and `bias`, on its own features

A model with a frozen encoder also has:

ngrams  `kernel` and `bias` give exit 0's logits, to which any `say` [1] adds so many times the
        word network's. `onward` [layers, classes, classes] adds those to each later exit's.
carry   [layers, size, classes]: what each layer's features add to the last exit

In a model with named domains, each of them has a first axis for the domain. They share any
`network`, which `models/word_network.py` defines.
"""

from typing import Any

import numpy as np

from dadee_jax.data.tokens import Tokens
from dadee_jax.exits.ngrams import Vocabulary
from dadee_jax.exits.rules import Array


class NgramExit:
    def __init__(self, weights: dict[str, Any]) -> None:
        self.vocabulary = Vocabulary.from_arrays(weights)
        ranks = {"kernel": 2, "bias": 1, "onward": 3}
        self._weights = [by_domain(np.asarray(weights[name]), n) for name, n in ranks.items()]
        self._say = np.ravel(weights.get("say", ()))

    def logits(self, tokens: Tokens, of_network: np.ndarray | None = None) -> np.ndarray:
        """[texts, 1 + layers, classes]: exit 0's logits, and its part of each later exit's."""
        layers, classes = self._weights[-1].shape[1:3]
        logits = np.empty((len(tokens), 1 + layers, classes), np.float32)
        vectors = self.vocabulary.vectors(tokens)
        for domain in np.unique(tokens.domains):
            kernel, bias, onward = (x[domain] for x in self._weights)
            first = vectors[rows := np.flatnonzero(tokens.domains == domain)] @ kernel + bias
            if of_network is not None:
                first += self._say[domain] * of_network[rows]
            logits[rows] = np.stack([first, *(first @ onward)], axis=1)
        return logits


def by_domain(weights: Array, rank: int) -> Array:
    """With a first axis for the domain, which the weights of a single domain are stored without."""
    return weights.reshape(-1, *weights.shape[-rank:])


def layer_logits(
    params: dict[str, Any], index: int, features: Array, domains: Array
) -> tuple[Array, Array]:
    """What a layer's features [texts, size] add to its own exit's logits, and to the last's."""

    def times(kernels: Array) -> Array:
        if len(kernels) == 1:
            return features @ kernels[0]
        return (features[:, None] @ kernels[domains])[:, 0]

    head = params["exits"][f"layers_{index}"]
    own = times(by_domain(head["kernel"], 2)) + by_domain(head["bias"], 1)[domains]
    return own, times(by_domain(params["carry"], 3)[:, index]) if "carry" in params else 0 * own


def feature_logits(params: dict[str, Any], features: np.ndarray, domains: np.ndarray) -> np.ndarray:
    """[texts, 1 + layers, classes]: the rest of the logits, from features [texts, layers, size]."""
    layers, _, classes = params["carry"].shape[-3:]
    logits = np.zeros((len(features), 1 + layers, classes), np.float32)
    for index in range(layers):
        own, carried = layer_logits(params, index, features[:, index].astype(np.float32), domains)
        logits[:, 1 + index] += own
        logits[:, -1] += carried
    return logits
