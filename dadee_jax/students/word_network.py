"""Teaches the word network a teacher's logits, for whole texts and for each of their tokens.

A linear head on mean-pooled states is the mean of one logit for each token. Those logits tell the
network which words carry the answer, so a text gives as many examples as it has tokens.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from dadee_jax.base.progress import tracked
from dadee_jax.data.packing import power_of_two
from dadee_jax.data.tokens import Tokens
from dadee_jax.engine.devices import from_leader, precise_jit
from dadee_jax.engine.first_exit import network_logits
from dadee_jax.exits.ngrams import Counts
from dadee_jax.models.classifier import Params
from dadee_jax.models.word_network import WIDTH, Stream, WordNetwork, streams
from dadee_jax.training.regression import Views, dense_ridge, folds_of
from dadee_jax.training.texts import Texts
from dadee_jax.training.updates import Learner


@dataclasses.dataclass(frozen=True)
class NetworkRecipe:
    fewest_texts: int = 1000  # With fewer texts, the network is not worth compiling.
    learnt_words: int = 4095  # The commonest words also get a vector that starts at zero.
    token_loss_weight: float = 5.0  # Beside 1 for the loss on whole texts.
    # AdamW. The rate rises for a share of the training, and then falls to zero.
    learning_rate: float = 5e-3
    learnt_word_rate_times: float = 5
    warmup_share: float = 0.05
    weight_decay: float = 0.1
    second_moment_decay: float = 0.99
    # A small job takes more epochs, to come nearer to `wanted_steps`.
    fewest_epochs: int = 4
    most_epochs: int = 10
    wanted_steps: int = 1200
    # A step holds about this number of texts, in at least `fewest_tokens_a_step`.
    texts_a_step: int = 8
    fewest_tokens_a_step: int = 256
    # The linear copy of the teacher that labels tokens has this ridge penalty for each text, and
    # takes its scale from a sample of `texts_for_scale`.
    token_head_penalty: float = 1e-4
    texts_for_scale: int = 100


class LearntNetwork(NamedTuple):
    params: Params  # For logits of about unit deviation.
    left_out: np.ndarray  # [texts, classes]: each text's logits from a network that never saw it.
    overfitting: float  # The squared error on unseen texts, over that on learnt ones.


class _Embedding(NamedTuple):
    """A word's vector is a projection of the encoder's, plus a learnt one if the word is common."""

    pretrained: Array  # [vocabulary, size]
    centre: Array  # [size]
    learnt_rows: Array  # [vocabulary]: each word's row of learnt vectors. Rare words share row 0.

    def __call__(self, params: Params, ids: Array) -> Array:
        standardised = jax.nn.standardize(self.pretrained[ids] - self.centre, epsilon=1e-12)
        return standardised @ params["projection"] + params["learnt"][self.learnt_rows[ids]]


class _Batch(NamedTuple):
    stream: Stream
    logits: np.ndarray  # [slots, classes]
    weights: np.ndarray  # [slots]
    signs: np.ndarray  # [tokens, bytes], as `engine/token_signs.py` describes them.
    progress: np.ndarray  # The share of the training that this step completes.


def learn_network(
    texts: Texts,
    logits: np.ndarray,
    weights: np.ndarray,
    views: Views,
    word_vectors: np.ndarray,
    counts: Counts,
    seed: int,
    recipe: NetworkRecipe,
) -> LearntNetwork:
    """Trains a network without each fold of the texts, and then one on them all.

    `logits` is [texts, classes], `weights` [texts], and `word_vectors` [vocabulary, size].
    """
    tokens, signs, draw = texts.tokens, texts.signs(), np.random.default_rng(seed)
    targets = ((logits - logits.mean(0)) / max(logits.std(0).mean(), 1e-6)).astype(np.float32)
    embedding = _embedding(word_vectors, counts, recipe)
    token_head = jax.device_put(_token_head(texts, targets, views, recipe))
    tokens_a_step, epochs = _schedule(tokens, recipe)
    start, step = _programs(recipe)
    # A step has no room for more of one text than this.
    cropped = dataclasses.replace(tokens, lengths=tokens.lengths.clip(max=tokens_a_step))

    def batches(rows: np.ndarray) -> Iterator[_Batch]:
        order, done = np.concatenate([draw.permutation(rows) for _ in range(epochs)]), 0
        for taken, stream in streams(cropped, order, tokens_a_step):
            done += len(taken)
            yield _Batch(
                stream,
                _padded(targets[taken], stream.slots),
                _padded(weights[taken], stream.slots),
                _padded(np.vstack([x[:tokens_a_step] for x in signs[taken]]), tokens_a_step),
                np.array(done / len(order), np.float32),
            )

    def train(rows: np.ndarray) -> Params:
        learner = start(jax.random.key(seed), embedding, token_head)
        for batch in batches(rows):
            learner = step(learner, embedding, token_head, batch)
        return dict(_for_inference(learner.params, embedding))

    folds, left_out = folds_of(len(texts)), np.empty_like(targets)
    no_fold = -1  # The last network leaves no text out.
    for fold in tracked([*np.unique(folds), no_fold], "teaching exit 0", "network"):
        network = train(np.flatnonzero(folds != fold))
        left_out[folds == fold] = network_logits(network, tokens.subset(folds == fold))
    fitted = network_logits(network, tokens)

    network, left_out, fitted = from_leader((network, left_out, fitted))
    error_on_new = weights @ np.square(left_out - targets).sum(1)
    error_on_learnt = weights @ np.square(fitted - targets).sum(1)
    return LearntNetwork(network, left_out, float(error_on_new / max(error_on_learnt, 1e-9)))


def _schedule(tokens: Tokens, recipe: NetworkRecipe) -> tuple[int, int]:
    """The tokens of a step, which are a power of two, and the epochs."""
    usual = 2 ** int(math.log2(recipe.texts_a_step * tokens.lengths.mean()))
    longest_chunk = power_of_two(tokens.first_lengths.max())
    tokens_a_step = max(usual, recipe.fewest_tokens_a_step, longest_chunk)
    wanted_epochs = recipe.wanted_steps * tokens_a_step // int(tokens.lengths.sum())
    return tokens_a_step, int(np.clip(wanted_epochs, recipe.fewest_epochs, recipe.most_epochs))


def _embedding(word_vectors: np.ndarray, counts: Counts, recipe: NetworkRecipe) -> _Embedding:
    """Only widely held words shape it, since an export would show any other that did."""
    common = counts.commonest_words(recipe.learnt_words)
    learnt_rows = np.zeros(len(word_vectors), np.int32)
    learnt_rows[common] = 1 + np.arange(len(common))
    centre = word_vectors[common].mean(0) if len(common) else word_vectors.mean(0)
    return _Embedding(*jax.device_put((word_vectors, centre, learnt_rows)))


def _token_head(
    texts: Texts, logits: np.ndarray, views: Views, recipe: NetworkRecipe
) -> np.ndarray:
    """[2 * size, classes]: a linear copy of any teacher, for a token's signs, at unit deviation."""
    penalty = recipe.token_head_penalty * len(texts)
    kernel = dense_ridge(views(texts), logits, np.ones(len(texts), np.float32), penalty).head.kernel
    view_scales = np.repeat(views.layer_weights.sum(1), len(kernel) // 2)
    kernel = kernel * view_scales[:, None]
    sample = np.vstack(texts.signs()[:: max(1, len(texts) // recipe.texts_for_scale)])
    token_logits = np.unpackbits(sample, 1, len(kernel)) @ kernel
    return np.asarray(kernel / max(token_logits.std(0).mean(), 1e-12), np.float32)


def _padded(values: np.ndarray, size: int) -> np.ndarray:
    padded = np.zeros((size, *values.shape[1:]), values.dtype)
    padded[: len(values)] = values
    return padded


def _loss(
    recipe: NetworkRecipe, params: Params, embedding: _Embedding, token_head: Array, batch: _Batch
) -> Array:
    stream, network = batch.stream, WordNetwork(token_head.shape[1])
    vectors = embedding(params, stream.ids)  # [tokens, WIDTH]
    logits, states = network.apply({"params": params["network"]}, vectors, stream)
    chex.assert_equal_shape([logits, batch.logits])
    text_loss = jnp.average(jnp.square(logits - batch.logits).mean(1), weights=batch.weights)

    # Signs are relative to their text's mean, so a token's error counts from its text's mean error.
    taught = jnp.unpackbits(batch.signs, 1, len(token_head)).astype(jnp.float32) @ token_head
    errors = states @ params["token_output"] - taught  # [tokens, classes]
    text_lengths = jnp.maximum(stream.sums(jnp.ones((len(errors), 1))), 1)
    errors -= (stream.sums(errors) / text_lengths).take(stream.owners, axis=0, mode="clip")
    is_token = stream.owners < stream.slots
    token_loss = jnp.average(jnp.square(errors).mean(1), weights=is_token)
    return text_loss + recipe.token_loss_weight * token_loss


def _optimizer(recipe: NetworkRecipe, progress: Array | float) -> optax.GradientTransformation:
    """The rate follows `progress` and not a count of steps, so one program serves every job."""
    rising, falling = progress / recipe.warmup_share, (1 - progress) / (1 - recipe.warmup_share)
    rate = recipe.learning_rate * jnp.minimum(rising, falling)

    def adamw(times: float) -> optax.GradientTransformation:
        decay = recipe.weight_decay / times  # Every weight decays alike.
        return optax.adamw(times * rate, b2=recipe.second_moment_decay, weight_decay=decay)

    groups = {True: adamw(recipe.learnt_word_rate_times), False: adamw(1)}
    return optax.partition(groups, lambda params: {name: name == "learnt" for name in params})


@functools.cache
def _programs(recipe: NetworkRecipe) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The jitted start and step."""

    def start(key: Array, embedding: _Embedding, token_head: Array) -> Learner:
        size, classes = embedding.pretrained.shape[1], token_head.shape[1]
        of_network, of_projection, of_output = jax.random.split(key, 3)
        inputs = jnp.zeros((8, WIDTH)), Stream(*jnp.zeros((2, 8), jnp.int32))
        params = {
            "network": WordNetwork(classes).init(of_network, *inputs)["params"],
            "projection": 0.3 * size**-0.5 * jax.random.normal(of_projection, (size, WIDTH)),
            "learnt": jnp.zeros((1 + recipe.learnt_words, WIDTH)),
            "token_output": 0.1 * WIDTH**-0.5 * jax.random.normal(of_output, (WIDTH, classes)),
        }
        return Learner.start(_optimizer(recipe, 0.0), params)

    def step(learner: Learner, embedding: _Embedding, token_head: Array, batch: _Batch) -> Learner:
        gradients = jax.grad(_loss, 1)(recipe, learner.params, embedding, token_head, batch)
        return learner.descend(_optimizer(recipe, jnp.asarray(batch.progress)), gradients)

    return precise_jit(start), precise_jit(step)


@precise_jit
def _for_inference(params: Params, embedding: _Embedding) -> Params:
    """With one table of every word's vector, and without what only training needs."""
    every_word = jnp.arange(len(embedding.pretrained))
    return dict(params["network"], words=embedding(params, every_word))
