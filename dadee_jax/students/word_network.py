"""Teaches the word network a teacher's logits, for whole texts and for each of their tokens."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from more_itertools import chunked

from dadee_jax.base.progress import tracked
from dadee_jax.data.families import families
from dadee_jax.data.packing import power_of_two
from dadee_jax.data.tokens import Tokens
from dadee_jax.engine.devices import (
    from_leader,
    precise_jit,
    share_of_host,
    side_by_side,
    sum_over_hosts,
)
from dadee_jax.engine.first_exit import network_logits
from dadee_jax.exits.ngrams import Counts
from dadee_jax.models.classifier import Params
from dadee_jax.models.word_network import WIDTH, Stream, WordNetwork, groups, stream_of
from dadee_jax.students.token_logits import TokenHeadRecipe, token_logits
from dadee_jax.training.regression import Views, folds_of
from dadee_jax.training.texts import Texts
from dadee_jax.training.updates import Learner

_STEPS_A_CALL = 64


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
    token_head: TokenHeadRecipe = TokenHeadRecipe()


class LearntNetwork(NamedTuple):
    params: Params  # For logits of about unit deviation.
    left_out: np.ndarray  # [texts, classes]: each text's logits from a network that never saw it.
    overfitting: float  # The squared error on unseen texts, over that on learnt ones.


class _Embedding(NamedTuple):
    """A word's vector is a projection of the encoder's, plus a learnt one if the word is common."""

    pretrained: Array  # [vocabulary, size], standardised.
    learnt_rows: Array  # [vocabulary]: each word's row of learnt vectors. Rare words share row 0.

    def __call__(self, params: Params, ids: Array) -> Array:
        return self.pretrained[ids] @ params["projection"] + params["learnt"][self.learnt_rows[ids]]


class _Step(NamedTuple):
    rows: np.ndarray  # Its texts.
    progress: float  # The share of the training that it completes.


class _Batch(NamedTuple):
    stream: Stream
    logits: np.ndarray  # [slots, classes]
    weights: np.ndarray  # [slots]
    token_logits: np.ndarray  # [tokens, directions]
    progress: np.ndarray


@dataclasses.dataclass(frozen=True)
class _Course:
    """What every network is taught, and in what portions."""

    tokens: Tokens  # No text is longer than a step.
    logits: np.ndarray  # [texts, classes]
    weights: np.ndarray  # [texts]
    token_logits: Sequence[np.ndarray]  # For each text, [tokens, directions].
    tokens_a_step: int
    epochs: int

    def plan(self, is_learnt: np.ndarray, seed: Sequence[int]) -> list[_Step]:
        draw, rows = np.random.default_rng(seed), np.flatnonzero(is_learnt)
        order = np.concatenate([draw.permutation(rows) for _ in range(self.epochs)])
        by_step = [*groups(self.tokens, order, self.tokens_a_step)]
        return [*map(_Step, by_step, np.cumsum([len(rows) for rows in by_step]) / len(order))]

    def batches(self, steps: list[_Step]) -> _Batch:
        """Stacked, and always `_STEPS_A_CALL` of them."""
        # The rate of the very last step is zero, so repeating that step changes no weight.
        filled = steps + steps[-1:] * (_STEPS_A_CALL - len(steps))
        stacked = jax.tree.map(lambda *fields: np.stack(fields), *map(self._batch, filled))
        return cast(_Batch, stacked)

    def _batch(self, step: _Step) -> _Batch:
        size = self.tokens_a_step
        stream = stream_of(self.tokens, step.rows, size)
        return _Batch(
            stream,
            _padded(self.logits[step.rows], stream.slots),
            _padded(self.weights[step.rows], stream.slots),
            _padded(np.concatenate([self.token_logits[row][:size] for row in step.rows]), size),
            np.array(step.progress, np.float32),
        )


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
    """Trains one network on all the texts, and one without each fold of them.

    `logits` is [texts, classes], `weights` [texts], and `word_vectors` [vocabulary, size].
    """
    tokens = texts.tokens
    targets = ((logits - logits.mean(0)) / max(logits.std(0).mean(), 1e-6)).astype(np.float32)
    embedding = _embedding(word_vectors, counts, recipe)
    tokens_a_step, epochs = _schedule(tokens, recipe)
    cropped = dataclasses.replace(tokens, lengths=tokens.lengths.clip(max=tokens_a_step))
    by_token = token_logits(texts, targets, views, WIDTH, recipe.token_head)
    course = _Course(cropped, targets, weights, by_token, tokens_a_step, epochs)
    classes, directions = targets.shape[1], by_token[0].shape[1]
    untrained = _start(recipe, classes, directions, jax.random.key(seed), embedding)

    # Network 0 leaves no text out, and each other leaves out one fold. Hosts share them out.
    left_out_by = 1 + folds_of(families(tokens))  # [texts]
    numbers = np.union1d(0, left_out_by)
    own_numbers = numbers[share_of_host(len(numbers))].tolist()
    plans = [course.plan(left_out_by != number, [seed, number]) for number in own_numbers]
    networks = dict(
        zip(own_numbers, _taught(untrained, course, plans, embedding, recipe), strict=True)
    )

    left_out = np.zeros_like(targets)
    for number in networks.keys() - {0}:
        is_unseen = left_out_by == number
        left_out[is_unseen] = network_logits(networks[number], tokens.subset(is_unseen))
    left_out = sum_over_hosts(left_out)
    # The leader has network 0. Any other host brings only weights of the right shapes.
    network = from_leader(networks.get(0) or dict(_for_inference(untrained.params, embedding)))

    fitted = network_logits(network, tokens)
    error_on_new = weights @ np.square(left_out - targets).sum(1)
    error_on_learnt = weights @ np.square(fitted - targets).sum(1)
    return LearntNetwork(network, left_out, float(error_on_new / max(error_on_learnt, 1e-9)))


def _taught(
    untrained: Learner,
    course: _Course,
    plans: Sequence[list[_Step]],
    embedding: _Embedding,
    recipe: NetworkRecipe,
) -> list[Params]:
    """A network for each plan. They are trained side by side."""

    def advanced(learner_and_steps: tuple[Learner, list[_Step] | None]) -> Learner:
        learner, steps = learner_and_steps
        if steps is None:  # Its plan was shorter than another.
            return learner
        return cast(Learner, _descend(recipe, learner, embedding, course.batches(steps)))

    learners = [untrained] * len(plans)
    rounds = [*itertools.zip_longest(*(chunked(plan, _STEPS_A_CALL) for plan in plans))]
    for steps in tracked(rounds, "teaching exit 0", "round"):
        learners = [*side_by_side(advanced, zip(learners, steps, strict=True), len(learners))]
    return [dict(_for_inference(learner.params, embedding)) for learner in learners]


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
    standardised = jax.nn.standardize(word_vectors - centre, epsilon=1e-12)
    return _Embedding(standardised, jax.device_put(learnt_rows))


def _padded(values: np.ndarray, size: int) -> np.ndarray:
    padded = np.zeros((size, *values.shape[1:]), values.dtype)
    padded[: len(values)] = values
    return padded


def _loss(recipe: NetworkRecipe, params: Params, embedding: _Embedding, batch: _Batch) -> Array:
    stream, classes = batch.stream, batch.logits.shape[1]
    network = WordNetwork(classes)
    vectors = embedding(params, stream.ids)  # [tokens, WIDTH]
    logits, states = network.apply({"params": params["network"]}, vectors, stream)
    chex.assert_equal_shape([logits, batch.logits])
    text_loss = jnp.average(jnp.square(logits - batch.logits).mean(1), weights=batch.weights)

    # A token's logits are relative to its text's, so its error counts from its text's mean error.
    errors = states @ params["token_output"] - batch.token_logits  # [tokens, directions]
    text_lengths = jnp.maximum(stream.sums(jnp.ones((len(errors), 1))), 1)
    errors -= (stream.sums(errors) / text_lengths).take(stream.owners, axis=0, mode="clip")
    is_token = stream.owners < stream.slots
    token_loss = jnp.average(jnp.square(errors).sum(1) / classes, weights=is_token)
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


@functools.partial(precise_jit, static_argnums=(0, 1, 2))
def _start(
    recipe: NetworkRecipe, classes: int, directions: int, key: Array, embedding: _Embedding
) -> Learner:
    size = embedding.pretrained.shape[1]
    of_network, of_projection, of_output = jax.random.split(key, 3)
    inputs = jnp.zeros((8, WIDTH)), Stream(*jnp.zeros((2, 8), jnp.int32))
    params = {
        "network": WordNetwork(classes).init(of_network, *inputs)["params"],
        "projection": 0.3 * size**-0.5 * jax.random.normal(of_projection, (size, WIDTH)),
        "learnt": jnp.zeros((1 + recipe.learnt_words, WIDTH)),
        "token_output": 0.1 * WIDTH**-0.5 * jax.random.normal(of_output, (WIDTH, directions)),
    }
    return Learner.start(_optimizer(recipe, 0.0), params)


@functools.partial(precise_jit, static_argnums=0)
def _descend(
    recipe: NetworkRecipe, learner: Learner, embedding: _Embedding, batches: _Batch
) -> Learner:
    """Takes a step for each index of the batches' first axis."""

    def step(learner: Learner, batch: _Batch) -> tuple[Learner, None]:
        gradients = jax.grad(_loss, 1)(recipe, learner.params, embedding, batch)
        return learner.descend(_optimizer(recipe, jnp.asarray(batch.progress)), gradients), None

    return jax.lax.scan(step, learner, batches)[0]


@precise_jit
def _for_inference(params: Params, embedding: _Embedding) -> Params:
    """With one table of every word's vector, and without what only training needs."""
    every_word = jnp.arange(len(embedding.pretrained))
    return dict(params["network"], words=embedding(params, every_word))
