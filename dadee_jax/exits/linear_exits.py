"""The exits of a `probe` model, on the host. All are linear, with these weights:

ngrams  `kernel` and `bias` give exit 0's logits, and `onward` [layers, classes, classes]
        adds those to each later exit's
exits   each layer's `kernel` and `bias`, on its own features
carry   [layers, size, classes]: what each layer's features add to the last exit
"""

from typing import Any

import numpy as np

from dadee_jax.data.tokens import Tokens
from dadee_jax.exits.ngrams import Vocabulary


class NgramExit:
    def __init__(self, weights: dict[str, Any]) -> None:
        self._vocabulary = Vocabulary.from_arrays(weights)
        self._kernel, self._bias, self._onward = (
            np.asarray(weights[name]) for name in ("kernel", "bias", "onward")
        )

    def logits(self, tokens: Tokens) -> np.ndarray:
        """[texts, 1 + layers, classes]: exit 0's logits, and its part of each later exit's."""
        first = self._vocabulary.vectors(tokens) @ self._kernel + self._bias
        return np.stack([first, *(first @ self._onward)], axis=1)


def feature_logits(params: dict[str, Any], features: np.ndarray) -> np.ndarray:
    """[texts, 1 + layers, classes]: the rest of the logits, from features [texts, layers, size]."""
    layers, _, classes = params["carry"].shape
    logits = np.zeros((len(features), 1 + layers, classes), np.float32)
    for layer in range(layers):
        x, head = features[:, layer].astype(np.float32), params["exits"][f"layers_{layer}"]
        logits[:, 1 + layer] += x @ head["kernel"] + head["bias"]
        logits[:, -1] += x @ params["carry"][layer]
    return logits
