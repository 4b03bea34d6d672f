"""Every exit's output for every text, for validation, thresholds and frozen features."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from dadee_jax.base.progress import progress_bar
from dadee_jax.data.packing import Layout, Packed, cover
from dadee_jax.data.splits import evenly_spaced
from dadee_jax.data.tokens import Tokens
from dadee_jax.engine.devices import Devices, one_ahead, precise_jit, to_host
from dadee_jax.engine.first_exit import FirstExit
from dadee_jax.engine.frozen import FrozenEncoder
from dadee_jax.exits.heads import exit_logits, feature_logits
from dadee_jax.exits.outputs import ExitOutputs
from dadee_jax.models.classifier import Classifier, Params

ANALYSED_TEXTS = 1000  # The texts whose features an analysis reads. Each takes 36 KB in BERT.


def full_pass(
    classifier: Classifier, params: Params, tokens: Tokens, devices: Devices, max_features: int = 0
) -> ExitOutputs:
    """Every text's logits, and the features of at most `max_features` evenly spaced texts."""

    def batches() -> Iterator[Any]:
        layout, forward = Layout.fitting(tokens), _forward(classifier, devices)
        with progress_bar("all exits", len(tokens), "text") as bar:
            bar.leave = False
            for texts, batch in cover(tokens, layout, devices.rows_in_a_pass(layout.width)):
                domains = np.zeros(len(batch.slots), np.int32)
                domains[: len(texts)] = tokens.domains[texts]
                yield texts, *forward(params, *devices.put_batch((batch, domains)))
                bar.update(len(texts))

    return _collect(classifier, tokens, one_ahead(batches()), max_features)


def frozen_pass(
    encoder: FrozenEncoder, params: Params, tokens: Tokens, max_features: int = 0
) -> ExitOutputs:
    """The same from cached features, for a model whose encoder never trained."""
    heads = to_host({part: x for part, x in params.items() if part != "encoder"})
    first_exit = FirstExit(heads)

    def batches() -> Iterator[Any]:
        for texts, (features, first_features, _) in encoder.windows(tokens):
            some = tokens.subset(texts)
            first, whole = (x.astype(np.float32).swapaxes(0, 1) for x in (first_features, features))
            logits = first_exit.logits(some)
            logits[:, 1:] += feature_logits(heads, first, whole, some.domains).swapaxes(0, 1)
            yield texts, logits, features

    return _collect(encoder.classifier, tokens, batches(), max_features)


def _collect(
    classifier: Classifier, tokens: Tokens, batches: Iterator[Any], max_features: int
) -> ExitOutputs:
    a, sampled = classifier.architecture, evenly_spaced(len(tokens), max_features)
    outputs = ExitOutputs(
        np.empty((len(tokens), classifier.num_exits, classifier.num_classes), np.float32),
        np.empty((len(sampled), a.num_layers, a.hidden_size), np.float32),
        tokens.domains,
        tokens.lengths,
        classifier.label_space,
        tokens.chunking,
    )
    places = np.full(len(tokens), -1)
    places[sampled] = np.arange(len(sampled))
    for texts, logits, features in batches:
        outputs.logits[texts] = np.asarray(logits)[: len(texts)]
        if len(kept := np.flatnonzero(places[texts] >= 0)):
            outputs.features[places[texts[kept]]] = np.asarray(features)[kept]
    return outputs


@functools.cache
def _forward(classifier: Classifier, devices: Devices) -> Callable[..., Any]:
    def forward(params: Params, batch: Packed, domains: jax.Array) -> tuple[jax.Array, jax.Array]:
        features = classifier.features(params["encoder"], batch)
        return exit_logits(params["exits"], features, domains).swapaxes(0, 1), features.swapaxes(
            0, 1
        )

    return precise_jit(forward, out_shardings=devices.replicated)
