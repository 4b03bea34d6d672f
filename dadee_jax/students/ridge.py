"""Exits that predict the teacher's logits, by ridge regression on what each has seen.

Logits say more than answers do, so few texts are enough. Predictions for texts that a fit left out
then set each exit's temperature, so that its confidence is its chance of agreeing with the teacher
and one threshold suits all.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from dadee_jax.data.tokens import Tokens
from dadee_jax.exits.ngrams import Vocabulary
from dadee_jax.models.classifier import Params
from dadee_jax.teachers.linear import Probe
from dadee_jax.training.regression import dense_ridge, deviation, inverse_temperature, sparse_ridge

_NGRAM_PENALTY, _FEATURE_PENALTY = 0.3, 50.0
_SOURCE_WEIGHT = 0.5  # Of a source text, beside 1 for a target text.
_NGRAM_GAIN = 10.0  # On exit 0's logits as an input, so that the penalty spares them.
_FEWEST_FOR_TEMPERATURE = 100  # Target texts. With fewer, the source's count too.


class Encoded(NamedTuple):
    tokens: Tokens
    features: np.ndarray  # [texts, layers, size]

    def take(self, rows: np.ndarray) -> "Encoded":
        return Encoded(self.tokens.subset(rows), self.features[rows])


def fit_exits(
    teacher: Probe, source: Encoded, target: Encoded, vocabulary: Vocabulary | None = None
) -> Params:
    """The weights that `exits/linear_exits.py` describes. The last exit is the teacher itself."""
    logits = np.concatenate([teacher.logits(x.features) for x in (source, target)])
    logits -= logits.mean(1, keepdims=True)
    is_target = np.arange(len(logits)) >= len(source.tokens)
    weights = np.where(is_target, 1, _SOURCE_WEIGHT).astype(np.float32)
    judged = is_target | (is_target.sum() < _FEWEST_FOR_TEMPERATURE)

    def sharpness(left_out: np.ndarray) -> float:
        return inverse_temperature(left_out[judged], logits[judged].argmax(1))

    vocabulary = vocabulary or Vocabulary.of(source.tokens, target.tokens)
    vectors = sparse.vstack([vocabulary.vectors(x.tokens) for x in (source, target)], "csr")
    first, from_ngrams = sparse_ridge(vectors, logits, weights, _NGRAM_PENALTY)
    first_scale, (carry, last_bias) = sharpness(from_ngrams), teacher.views.by_layer(teacher.head)
    layers, size, classes = carry.shape
    exits, onward = {}, np.zeros((layers, classes, classes), np.float32)
    for layer in range(layers - 1):
        features = np.concatenate(
            [x.features[:, layer] for x in (source, target)], dtype=np.float32
        )
        scales = np.repeat([1 / deviation(features), _NGRAM_GAIN], [size, classes]).astype(
            np.float32
        )
        inputs = np.c_[features, from_ngrams] * scales
        head, left_out = dense_ridge(inputs, logits, weights, _FEATURE_PENALTY)
        kernel, bias = head.scaled(sharpness(left_out))
        own, of_ngrams = np.split(scales[:, None] * kernel, [size])
        exits[f"layers_{layer}"], onward[layer] = (
            {"kernel": own, "bias": bias},
            of_ngrams / first_scale,
        )
    exits[f"layers_{layers - 1}"] = {"kernel": carry[-1].copy(), "bias": last_bias}
    carry[-1] = 0
    ngrams = vocabulary.arrays() | first.scaled(first_scale)._asdict() | {"onward": onward}
    return {"exits": exits, "carry": carry, "ngrams": ngrams}
