"""Every exit's output for every text, for validation, thresholds and frozen features."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import softmax

from dadee_jax.base.progress import progress_bar
from dadee_jax.data.packing import Layout, Packed, cover
from dadee_jax.data.splits import spread
from dadee_jax.data.tokens import Tokens
from dadee_jax.engine.devices import Devices
from dadee_jax.models.classifier import Classifier, Params

ANALYSED_TEXTS = 1000  # Those whose features an analysis reads. BERT-base needs 36 KB for each.
_CPU_TOKENS, _ACCELERATOR_TOKENS = 768, 16_384  # In one batch, on each device.


class ExitOutputs(NamedTuple):
    logits: np.ndarray  # [texts, layers, classes]
    features: np.ndarray  # [sampled texts, layers, size]

    @property
    def probabilities(self) -> np.ndarray:
        return softmax(self.logits, axis=-1)


def full_pass(
    classifier: Classifier, params: Params, tokens: Tokens, devices: Devices, max_features: int = 0
) -> ExitOutputs:
    """Every text's logits, and the features of at most `max_features` evenly spaced texts."""
    layout, a = Layout.fitting(tokens), classifier.architecture
    budget = _CPU_TOKENS if devices.is_cpu else _ACCELERATOR_TOKENS
    rows = max(1, budget // layout.width) * devices.count
    sampled, forward = spread(len(tokens), max_features), _forward(classifier, devices)
    outputs = ExitOutputs(
        np.empty((len(tokens), a.num_layers, classifier.num_classes), np.float32),
        np.empty((len(sampled), a.num_layers, a.hidden_size), np.float32),
    )
    places = np.full(len(tokens), -1)
    places[sampled] = np.arange(len(sampled))
    with progress_bar("all exits", len(tokens), "text") as bar:
        bar.leave = False
        for texts, batch in cover(tokens, layout, rows):
            logits, features = forward(params, devices.put_batch(batch))
            outputs.logits[texts] = np.asarray(logits)[: len(texts)]
            if len(kept := np.flatnonzero(places[texts] >= 0)):
                outputs.features[places[texts[kept]]] = np.asarray(features)[kept]
            bar.update(len(texts))
    return outputs


@functools.cache
def _forward(classifier: Classifier, devices: Devices) -> Callable[..., Any]:
    def forward(params: Params, batch: Packed) -> tuple[jax.Array, jax.Array]:
        features = classifier.features(params["encoder"], batch)
        return classifier.logits(params["exits"], features).swapaxes(0, 1), features.swapaxes(0, 1)

    return jax.jit(forward, out_shardings=devices.replicated)
