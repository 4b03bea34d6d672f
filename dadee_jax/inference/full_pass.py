"""Every exit's output for every text, for validation, thresholds and frozen features."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from dadee_jax.data.packing import Layout, Packed, cover
from dadee_jax.data.tokens import Tokens
from dadee_jax.models.classifier import Classifier, Params
from dadee_jax.progress import progress_bar
from dadee_jax.training.devices import Devices

_CPU_TOKENS, _ACCELERATOR_TOKENS = 768, 16_384  # In one batch, on each device.


def all_logits(
    classifier: Classifier, params: Params, tokens: Tokens, devices: Devices
) -> np.ndarray:
    """[texts, layers, classes]."""
    return _map(classifier, params, tokens, devices, "logits")


def all_features(
    classifier: Classifier, params: Params, tokens: Tokens, devices: Devices
) -> np.ndarray:
    """[texts, layers, size]."""
    return _map(classifier, params, tokens, devices, "features")


def softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def _map(
    classifier: Classifier, params: Params, tokens: Tokens, devices: Devices, output: str
) -> np.ndarray:
    layout = Layout.fitting(tokens)
    budget = _CPU_TOKENS if devices.is_cpu else _ACCELERATOR_TOKENS
    rows = max(1, budget // layout.width) * devices.count
    a = classifier.architecture
    size = a.hidden_size if output == "features" else classifier.num_classes
    results = np.empty((len(tokens), a.num_layers, size), np.float32)
    forward = _forward(classifier, devices, output)
    with progress_bar(f"all exits' {output}", len(tokens), "text") as bar:
        bar.leave = False
        for texts, batch in cover(tokens, layout, rows):
            values = np.asarray(forward(params, devices.put_batch(batch)))
            results[texts] = values[:, : len(texts)].swapaxes(0, 1)
            bar.update(len(texts))
    return results


@functools.cache
def _forward(classifier: Classifier, devices: Devices, output: str) -> Callable[..., Any]:
    def forward(params: Params, batch: Packed) -> jax.Array:
        features = classifier.features(params["encoder"], batch)
        return features if output == "features" else classifier.logits(params["exits"], features)

    return jax.jit(forward, out_shardings=devices.replicated)
