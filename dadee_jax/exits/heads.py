"""The exits' logits, in NumPy or JAX. Every exit is linear, with these weights:

exits    each layer's `kernel` [size, classes] and `bias`, on its own features

A model with a frozen encoder also has:

ngrams   exit 0 = n-grams @ `kernel` + `bias` + any `network_weight` * the word network's logits.
         Exit k adds exit 0's logits @ `onward`[k - 1], which is [classes, classes].
carry    [layers, size, classes]: what each layer's features add to the last exit

With named domains, each of those has a first axis for the domain. The domains share the n-grams'
`tokens` and `idf`, and any `network`, which `models/word_network.py` defines.
"""

from typing import Any

import numpy as np

from dadee_jax.data.label_space import Array
from dadee_jax.data.tokens import Tokens
from dadee_jax.exits.ngrams import Vocabulary


class NgramExit:
    def __init__(self, weights: dict[str, Any]) -> None:
        self.vocabulary = Vocabulary.from_arrays(weights)
        self._kernels = by_domain(np.asarray(weights["kernel"]), rank=2)
        self._biases = by_domain(np.asarray(weights["bias"]), rank=1)
        self._onward = by_domain(np.asarray(weights["onward"]), rank=3)
        self._network_weights = np.ravel(weights.get("network_weight", ()))

    def logits(self, tokens: Tokens, network_logits: np.ndarray | None = None) -> np.ndarray:
        """[texts, 1 + layers, classes]: exit 0's logits, and its part of each later exit's."""
        _, layers, classes, _ = self._onward.shape
        logits = np.empty((len(tokens), 1 + layers, classes), np.float32)
        vectors = self.vocabulary.vectors(tokens)
        for domain in np.unique(tokens.domains):
            rows = np.flatnonzero(tokens.domains == domain)
            first = vectors[rows] @ self._kernels[domain] + self._biases[domain]
            if network_logits is not None:
                first += self._network_weights[domain] * network_logits[rows]
            logits[rows] = np.stack([first, *(first @ self._onward[domain])], axis=1)
        return logits


def by_domain(weights: Array, rank: int) -> Array:
    """With a first axis for the domain, which the weights of a single domain are stored without."""
    return weights.reshape(-1, *weights.shape[-rank:])


def layer_logits(
    params: dict[str, Any], index: int, features: Array, domains: Array
) -> tuple[Array, Array]:
    """What a layer's features [texts, size] add to its own exit's logits, and to the last's."""
    own = _head_logits(params["exits"][f"layers_{index}"], features, domains)
    if "carry" not in params:
        return own, 0 * own
    return own, _project(features, by_domain(params["carry"], rank=3)[:, index], domains)


def exit_logits(exits: dict[str, Any], features: Array, domains: Array) -> Array:
    """[layers, texts, classes] of a fine-tuned model, from features [layers, texts, size]."""
    logits = [
        _head_logits(exits[f"layers_{index}"], features[index], domains)
        for index in range(len(features))
    ]
    return features.__array_namespace__().stack(logits)


def feature_logits(params: dict[str, Any], first: Array, whole: Array, domains: Array) -> Array:
    """[layers, texts, classes]: what the features add to `NgramExit`'s logits for those exits.

    The early exits read the `first` chunk's features, and the last exit those of the `whole` text.
    Both are [layers, texts, size].
    """
    last = len(whole) - 1
    early = [layer_logits(params, index, first[index], domains)[0] for index in range(last)]
    of_whole = [layer_logits(params, index, whole[index], domains) for index in range(last + 1)]
    at_last_exit = of_whole[last][0] + sum(carried for _, carried in of_whole)
    return whole.__array_namespace__().stack([*early, at_last_exit])


def _head_logits(head: dict[str, Any], features: Array, domains: Array) -> Array:
    kernels, biases = by_domain(head["kernel"], rank=2), by_domain(head["bias"], rank=1)
    return _project(features, kernels, domains) + biases[domains]


def _project(features: Array, kernels: Array, domains: Array) -> Array:
    """Each text's features times its own domain's kernel, of `kernels` [domains, size, classes]."""
    if len(kernels) == 1:
        return features @ kernels[0]
    return (features[:, None] @ kernels[domains])[:, 0]
