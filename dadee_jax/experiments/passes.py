"""Full passes of one model over a run's texts, each made once."""

import functools

import numpy as np

from dadee_jax.data.splits import spread
from dadee_jax.data.tokens import Tokens
from dadee_jax.inference.full_pass import all_features, all_logits, softmax
from dadee_jax.models.classifier import Classifier, Params
from dadee_jax.training.devices import Devices, to_host

_MOST_FEATURES = 1000  # Texts. BERT-base needs 36 KB for each.


class Pass:
    def __init__(
        self, classifier: Classifier, params: Params, tokens: Tokens, devices: Devices
    ) -> None:
        self._classifier, self._params = classifier, params
        self.tokens, self._devices = tokens, devices

    @functools.cached_property
    def features(self) -> np.ndarray:
        """[texts, layers, size], of an even sample if there are many."""
        sample = self.tokens.subset(spread(len(self.tokens), _MOST_FEATURES))
        return all_features(self._classifier, self._params, sample, self._devices)

    @functools.cached_property
    def probabilities(self) -> np.ndarray:
        """[texts, layers, classes], of every text."""
        if len(self.tokens) > _MOST_FEATURES:
            return softmax(all_logits(self._classifier, self._params, self.tokens, self._devices))
        exits = to_host(self._params["exits"])
        heads = (exits[f"layers_{layer}"] for layer in range(len(exits)))
        logits = [
            self.features[:, i] @ head["kernel"] + head["bias"] for i, head in enumerate(heads)
        ]
        return softmax(np.stack(logits, axis=1))
