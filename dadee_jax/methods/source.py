"""Stage 1: train the encoder and all its exits on labelled source text (section 3.1)."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import optax
from jax import Array

from dadee_jax.data.batches import Shuffle
from dadee_jax.data.packing import Packed
from dadee_jax.methods.context import Context, micro_batched, over_layers
from dadee_jax.models.classifier import Classifier, Params
from dadee_jax.settings import TrainSettings
from dadee_jax.training.loop import Metrics, Task
from dadee_jax.training.updates import Learner, accumulate, step_key

_EXITS, _ORDER, _DROPOUT = range(3)  # Random streams.


class SourceBatch(NamedTuple):
    texts: Packed
    labels: Array
    weights: Array


def source_loss(logits: Array, labels: Array, weights: Array) -> Array:
    """Equation 1, averaged over the layers. `logits` is [layers, texts, classes]."""
    losses = optax.softmax_cross_entropy_with_integer_labels(
        logits, labels[None].repeat(len(logits), 0)
    )
    return over_layers((losses * weights).sum(-1))


def source_step(
    classifier: Classifier,
    optimizer: optax.GradientTransformation,
    learner: Learner,
    batches: SourceBatch,
    seed: Array,
) -> tuple[Learner, Metrics]:
    def loss(params: Params, batch: SourceBatch, key: Array) -> tuple[Array, Array]:
        features = classifier.features(params["encoder"], batch.texts, key)
        value = source_loss(
            classifier.logits(params["exits"], features), batch.labels, batch.weights
        )
        return value, value

    gradients, losses = accumulate(loss, learner.params, batches, step_key(seed))
    return learner.descend(optimizer, gradients), {"loss": losses.sum()}


def source_optimizer(train: TrainSettings) -> optax.GradientTransformation:
    rates = {
        "encoder": train.learning_rate,
        "exits": train.exit_learning_rate or train.learning_rate,
    }
    optimizers = {part: optax.adam(rate) for part, rate in rates.items()}
    return optax.partition(optimizers, {part: part for part in rates})


def class_weights(labels: np.ndarray, num_classes: int, mode: str) -> np.ndarray:
    """With "balanced", every class weighs the same in total, and the mean weight is 1."""
    if mode == "none":
        return np.ones(num_classes, np.float32)
    counts = np.maximum(np.bincount(labels, minlength=num_classes), 1)
    return (len(labels) / (num_classes * counts)).astype(np.float32)


def source_task(context: Context, pretrained: Callable[[], Params]) -> Task:
    classifier, devices, source = context.classifier, context.devices, context.source
    train, size = context.settings.train, len(source.tokens)
    optimizer = source_optimizer(train)
    shuffle = Shuffle(size, train.batch_size, (context.settings.seed, _ORDER))
    pack = context.batcher(train, [source.tokens], lambda step: shuffle.epoch_batch(step)[:1])
    by_class = class_weights(source.labels, classifier.num_classes, train.class_weights)
    update = devices.jit_update(partial(source_step, classifier, optimizer))

    def init(encoder: Params, seed: Array) -> Learner:
        exits = classifier.init_exits(step_key(seed))
        return Learner.start(optimizer, {"encoder": encoder, "exits": exits})

    def step(learner: Learner, number: int) -> tuple[Learner, Metrics]:
        indices, weights = shuffle.epoch_batch(number)
        labels = source.labels[indices]
        per_text = (micro_batched(x, train) for x in (labels, weights * by_class[labels]))
        batches = SourceBatch._make([pack(number), *per_text])
        return update(learner, *devices.put_batch((batches, context.seed(_DROPOUT, number))))

    return Task(
        start=lambda: devices.jit_init(init, devices.put_state(pretrained()), context.seed(_EXITS)),
        step=step,
        weights=lambda learner: learner.params,
        validate=context.validate,
        steps_per_epoch=train.steps_per_epoch(size),
        total_steps=train.total_steps(size),
        rank=lambda scores: [scores[f"validation_{train.select_by}"], -scores["validation_loss"]],
        patience=train.patience,
    )
