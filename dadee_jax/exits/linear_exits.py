"""The exits of a `probe` model, on the host. All are linear, with these weights:

ngrams  `kernel` and `bias` give exit 0's logits, and `onward` [layers, classes, classes]
        adds those to each later exit's
exits   each layer's `kernel` and `bias`, on its own features
carry   [layers, size, classes]: what each layer's features add to the last exit

In a model with domains, each of them has a first axis for the domain.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dadee_jax.data.tokens import Tokens
from dadee_jax.exits.ngrams import Vocabulary


class NgramExit:
    def __init__(self, weights: dict[str, Any]) -> None:
        self._vocabulary = Vocabulary.from_arrays(weights)
        self._weights = [np.asarray(weights[name]) for name in ("kernel", "bias", "onward")]

    def logits(self, tokens: Tokens) -> np.ndarray:
        """[texts, 1 + layers, classes]: exit 0's logits, and its part of each later exit's."""
        layers, classes = self._weights[-1].shape[-3:-1]
        logits = np.empty((len(tokens), 1 + layers, classes), np.float32)
        vectors = self._vocabulary.vectors(tokens)
        for domain, rows in _by_domain(tokens.domains):
            kernel, bias, onward = (x[domain] for x in self._weights)
            first = vectors[rows] @ kernel + bias
            logits[rows] = np.stack([first, *(first @ onward)], axis=1)
        return logits


def feature_logits(
    params: dict[str, Any], features: np.ndarray, domains: np.ndarray | None = None
) -> np.ndarray:
    """[texts, 1 + layers, classes]: the rest of the logits, from features [texts, layers, size]."""
    layers, _, classes = params["carry"].shape[-3:]
    logits = np.zeros((len(features), 1 + layers, classes), np.float32)
    for domain, rows in _by_domain(domains):
        for layer in range(layers):
            x, head = features[rows, layer].astype(np.float32), params["exits"][f"layers_{layer}"]
            logits[rows, 1 + layer] += x @ head["kernel"][domain] + head["bias"][domain]
            logits[rows, -1] += x @ params["carry"][domain][layer]
    return logits


def _by_domain(domains: np.ndarray | None) -> Iterator[tuple[Any, Any]]:
    """An index into the weights, and the rows that use those."""
    if domains is None:
        yield ..., slice(None)
    else:
        yield from ((x, np.flatnonzero(domains == x)) for x in np.unique(domains))
