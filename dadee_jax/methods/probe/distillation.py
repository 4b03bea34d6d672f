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
from dadee_jax.methods.probe.teacher import Head, Probe, deviation, inverse_temperature
from dadee_jax.models.classifier import Params

_NGRAM_PENALTY, _FEATURE_PENALTY = 0.3, 50.0
_SOURCE_WEIGHT = 0.5  # Of a source text, beside 1 for a target text.
_NGRAM_GAIN = 10.0  # On exit 0's logits as an input, so that the penalty spares them.
_FOLDS = 4
_FEWEST_FOR_TEMPERATURE = 100  # Target texts. With fewer, the source's count too.


class Encoded(NamedTuple):
    tokens: Tokens
    features: np.ndarray  # [texts, layers, size]


def fit_exits(teacher: Probe, source: Encoded, target: Encoded) -> Params:
    """The weights that `exits/linear_exits.py` describes. The last exit is the teacher itself."""
    logits = np.concatenate([teacher.logits(x.features) for x in (source, target)])
    logits -= logits.mean(1, keepdims=True)
    is_target = np.arange(len(logits)) >= len(source.tokens)
    weights = np.where(is_target, 1, _SOURCE_WEIGHT).astype(np.float32)
    judged = is_target | (is_target.sum() < _FEWEST_FOR_TEMPERATURE)

    def sharpness(left_out: np.ndarray) -> float:
        return inverse_temperature(left_out[judged], logits[judged].argmax(1))

    vocabulary = Vocabulary.of(source.tokens, target.tokens)
    vectors = sparse.vstack([vocabulary.vectors(x.tokens) for x in (source, target)], "csr")
    first, from_ngrams = sparse_ridge(vectors, logits, weights)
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
        head, left_out = dense_ridge(np.c_[features, from_ngrams] * scales, logits, weights)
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


def sparse_ridge(
    inputs: sparse.csr_matrix, values: np.ndarray, weights: np.ndarray
) -> tuple[Head, np.ndarray]:
    """The fit, and each row's prediction from a fit without its fold."""
    from sklearn.linear_model import Ridge  # Late, because it takes a second.

    def fit(rows: np.ndarray) -> Head:
        model = Ridge(_NGRAM_PENALTY, solver="sparse_cg", tol=1e-2)
        model.fit(inputs[rows], values[rows], weights[rows])
        return Head(model.coef_.T.astype(np.float32), model.intercept_.astype(np.float32))

    folds, left_out = np.arange(len(values)) % _FOLDS, np.empty_like(values)
    for fold in np.unique(folds):
        left_out[folds == fold] = fit(folds != fold)(inputs[folds == fold])
    return fit(folds >= 0), left_out


def dense_ridge(
    inputs: np.ndarray, values: np.ndarray, weights: np.ndarray
) -> tuple[Head, np.ndarray]:
    """The fit, and each row's prediction from a fit without that row, in closed form."""
    centre, mean = (np.average(x, 0, weights) for x in (inputs, values))
    roots = np.sqrt(weights)[:, None]
    x = roots * (inputs - centre)
    inverse = np.linalg.inv(x.T @ x + _FEATURE_PENALTY * np.eye(x.shape[1])).astype(np.float32)
    kernel = inverse @ (x.T @ (roots * (values - mean)))
    head = Head(kernel, mean - centre @ kernel)
    leverages = ((x @ inverse) * x).sum(1) + weights / weights.sum()
    return head, values - (values - head(inputs)) / np.maximum(1 - leverages, 1e-4)[:, None]
