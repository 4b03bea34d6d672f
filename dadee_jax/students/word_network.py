"""Teaches the word network a teacher's logits, for whole texts and for each of their tokens.

A linear head on mean-pooled states is the mean of one logit for each token. Those tell the network
which words carry the answer, so a text gives as many lessons as it has tokens.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from dadee_jax.base.progress import tracked
from dadee_jax.engine.devices import from_leader, precise_jit
from dadee_jax.engine.first_exit import network_logits
from dadee_jax.models.classifier import Params
from dadee_jax.models.word_network import WIDTH, Stream, WordNetwork, streams
from dadee_jax.training.regression import Views, dense_ridge, folds_of
from dadee_jax.training.texts import Texts

FEWEST_TEXTS = 1000  # With fewer, it is not worth compiling.
_OWN_WORDS, _FEWEST_USES = 4096, 3  # The commonest words also get a vector that starts at zero.
_RATE, _OWN_RATE_TIMES, _DECAY, _WARMUP = 5e-3, 5, 0.1, 0.05
_EPOCHS, _MOST_EPOCHS, _FEWEST_STEPS = 4, 10, 1200
_TEXTS_A_STEP, _FEWEST_TOKENS_A_STEP = 8, 256
_TOKEN_WEIGHT = 5.0  # The tokens' loss weighs this, and the texts' loss 1.
_HEAD_PENALTY, _TEXTS_FOR_SCALE = 1e-4, 100
_ADAM = optax.scale_by_adam(b2=0.99)


class Learnt(NamedTuple):
    network: Params  # Its logits have about unit deviation.
    left_out: np.ndarray  # [texts, classes]: each text's logits from a network that never saw it.
    overfitting: float  # Its squared error on such texts, over that on texts that it learnt.


class _Words(NamedTuple):
    vectors: Array  # [vocabulary, size]: the encoder's own.
    centre: Array
    own_rows: Array  # [vocabulary]: each word's row of the learnt vectors. Rare words share row 0.

    def __call__(self, params: Params, ids: Array) -> Array:
        standard = jax.nn.standardize(self.vectors[ids] - self.centre, epsilon=1e-12)
        return standard @ params["projection"] + params["own"][self.own_rows[ids]]


class _Batch(NamedTuple):
    stream: Stream
    logits: np.ndarray  # [slots, classes]
    weights: np.ndarray  # [slots]
    signs: np.ndarray  # [tokens, bytes], as `FrozenEncoder` gives them.


def learn_network(
    texts: Texts, logits: np.ndarray, weights: np.ndarray, views: Views, vectors: Any, seed: int
) -> Learnt:
    """Trains a network without each fold of the texts, and then one on them all."""
    tokens, everything, folds = texts.tokens, np.arange(len(texts)), folds_of(len(texts))
    targets = ((logits - logits.mean(0)) / max(logits.std(0).mean(), 1e-6)).astype(np.float32)
    words, head = _words(texts, vectors), jax.device_put(_token_head(texts, targets, views))
    usual = 2 ** int(math.log2(_TEXTS_A_STEP * tokens.lengths.mean()))
    size = max(usual, _FEWEST_TOKENS_A_STEP, 1 << int(tokens.lengths.max() - 1).bit_length())
    epochs = np.clip(_FEWEST_STEPS * size // int(tokens.lengths.sum()), _EPOCHS, _MOST_EPOCHS)
    signs, draw = texts.signs(), np.random.default_rng(seed)

    def batches(rows: np.ndarray) -> Iterator[tuple[float, _Batch]]:
        """Each comes after the share of the training that it completes."""
        order, done = np.concatenate([draw.permutation(rows) for _ in range(epochs)]), 0
        for taken, stream in streams(tokens, order, size):
            wanted, counted = (_padded(x[taken], stream.slots) for x in (targets, weights))
            bits, done = _padded(np.vstack(signs[taken]), size), done + len(taken)
            yield done / len(order), _Batch(stream, wanted, counted, bits)

    def trained(rows: np.ndarray) -> Params:
        state = _start(jax.random.key(seed), words, head)
        for progress, batch in batches(rows):
            rate = _RATE * min(progress / _WARMUP, (1 - progress) / (1 - _WARMUP))
            state = _step(state, words, head, batch, rate)
        return _finished(state[0], words)

    left_out = np.empty_like(targets)
    for fold in tracked([*np.unique(folds), -1], "teaching exit 0", "network"):
        network, rows = trained(everything[folds != fold]), everything[folds == fold]
        left_out[rows] = network_logits(network, tokens.subset(rows))
    fitted = network_logits(network, tokens)
    network, left_out, fitted = from_leader((network, left_out, fitted))
    new, seen = (weights @ np.square(x - targets).sum(1) for x in (left_out, fitted))
    return Learnt(network, left_out, float(new / max(seen, 1e-9)))


def _words(texts: Texts, vectors: np.ndarray) -> _Words:
    used = np.concatenate([np.unique(texts.tokens[row]) for row in range(len(texts))])
    counts, own_rows = np.bincount(used, minlength=len(vectors)), np.zeros(len(vectors), np.int32)
    common = np.argsort(-counts, kind="stable")[: min(_OWN_WORDS - 1, sum(counts >= _FEWEST_USES))]
    own_rows[common] = 1 + np.arange(len(common))
    return _Words(*jax.device_put((vectors, vectors[counts > 0].mean(0), own_rows)))


def _token_head(texts: Texts, logits: np.ndarray, views: Views) -> np.ndarray:
    """A linear copy of any teacher, which takes a token's signs to logits of unit deviation."""
    ones = np.ones(len(texts), np.float32)
    kernel = dense_ridge(views(texts), logits, ones, _HEAD_PENALTY * len(texts))[0].kernel
    kernel = kernel * np.repeat(views.weights.sum(1), len(kernel) // 2)[:, None]
    sample = np.vstack(texts.signs()[:: max(1, len(texts) // _TEXTS_FOR_SCALE)])
    found = np.unpackbits(sample, 1, len(kernel)) @ kernel
    return np.asarray(kernel / max(found.std(0).mean(), 1e-12), np.float32)


def _padded(values: np.ndarray, size: int) -> np.ndarray:
    padded = np.zeros((size, *values.shape[1:]), values.dtype)
    padded[: len(values)] = values
    return padded


@precise_jit
def _start(key: Array, words: _Words, head: Array) -> tuple[Params, Any]:
    size, classes, keys = words.vectors.shape[1], head.shape[1], jax.random.split(key, 3)
    stream = Stream(*jnp.zeros((2, 8), jnp.int32))
    params = {
        "network": WordNetwork(classes).init(keys[0], jnp.zeros((8, WIDTH)), stream)["params"],
        "projection": 0.3 * size**-0.5 * jax.random.normal(keys[1], (size, WIDTH)),
        "own": jnp.zeros((_OWN_WORDS, WIDTH)),
        "tokens": 0.1 * WIDTH**-0.5 * jax.random.normal(keys[2], (WIDTH, classes)),
    }
    return params, _ADAM.init(params)


def _loss(params: Params, words: _Words, head: Array, batch: _Batch) -> Array:
    """A token's error counts from its text's mean error, since its signs are relative to that."""
    stream, module = batch.stream, WordNetwork(head.shape[1])
    logits, states = module.apply({"params": params["network"]}, words(params, stream.ids), stream)
    of_texts = jnp.average(jnp.square(logits - batch.logits).mean(1), weights=batch.weights)
    taught = jnp.unpackbits(batch.signs, 1, len(head)).astype(jnp.float32) @ head
    errors, is_token = states @ params["tokens"] - taught, stream.owners < stream.slots
    means = stream.sums(errors) / jnp.maximum(stream.sums(jnp.ones((len(errors), 1))), 1)
    errors -= means.take(stream.owners, axis=0, mode="clip")
    return of_texts + _TOKEN_WEIGHT * jnp.average(jnp.square(errors).mean(1), weights=is_token)


@precise_jit
def _step(state: Any, words: _Words, head: Array, batch: _Batch, rate: Array) -> tuple[Params, Any]:
    """AdamW. The rate is an argument, so that one program serves any number of steps."""
    params, moments = state
    updates, moments = _ADAM.update(jax.grad(_loss)(params, words, head, batch), moments)
    updates["own"] *= _OWN_RATE_TIMES
    return jax.tree.map(lambda x, y: x - rate * (y + _DECAY * x), params, updates), moments


@precise_jit
def _finished(params: Params, words: _Words) -> Params:
    """With one table of every word's vector, and without what only training needs."""
    return params["network"] | {"words": words(params, jnp.arange(len(words.vectors)))}
