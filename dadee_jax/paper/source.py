"""Stage 1: train the encoder and all its exits on labelled source text (section 3.1)."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from dadee_jax.data.batches import Shuffle
from dadee_jax.data.packing import Packed
from dadee_jax.evaluation.scores import label_scores
from dadee_jax.models.classifier import Classifier, Params
from dadee_jax.settings import TrainSettings
from dadee_jax.training.context import (
    NEW_WEIGHTS,
    SOURCE_STAGE_DROPOUT,
    SOURCE_STAGE_ORDER,
    Context,
    micro_batched,
    over_layers,
)
from dadee_jax.training.loop import Metrics, Task
from dadee_jax.training.schedules import RateFactor, adam
from dadee_jax.training.updates import Learner, accumulate, step_key

_HEAD_START = 0.03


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


def trained_exits(classifier: Classifier, logits: Array) -> Array:
    return logits if classifier.early_exits else logits[-1:]


def source_step(
    classifier: Classifier,
    optimizer: optax.GradientTransformation,
    learner: Learner,
    batches: SourceBatch,
    seed: Array,
) -> tuple[Learner, Metrics]:
    def loss(params: Params, batch: SourceBatch, key: Array) -> tuple[Array, Array]:
        features = classifier.features(params["encoder"], batch.texts, key)
        logits = trained_exits(classifier, classifier.logits(params["exits"], features))
        value = source_loss(logits, batch.labels, batch.weights)
        return value, value

    gradients, losses = accumulate(loss, learner.params, batches, step_key(seed))
    return learner.descend(optimizer, gradients), {"loss": losses.sum()}


def source_optimizer(
    train: TrainSettings, factor: RateFactor | None = None
) -> optax.GradientTransformation:
    rates = {
        "encoder": train.learning_rate,
        "exits": train.exit_learning_rate or train.learning_rate,
    }

    def parts(params: Params) -> Params:
        encoder = params["encoder"]
        if "readout" not in encoder:
            return {part: part for part in rates}
        # IATN's readout is as new as the exits.
        by_module = {name: "exits" if name == "readout" else "encoder" for name in encoder}
        return {"encoder": by_module, "exits": "exits"}

    return optax.partition({part: adam(rate, factor) for part, rate in rates.items()}, parts)


def new_model(context: Context, encoder: Params) -> Params:
    """A pretrained encoder with untrained exits. The seed alone decides them."""
    classifier, devices = context.classifier, context.devices

    def init(encoder: Params, seed: Array) -> Params:
        key = step_key(seed)
        whole = classifier.with_additions(encoder, jax.random.fold_in(key, 1))
        return {"encoder": whole, "exits": classifier.init_exits(key)}

    return dict(devices.jit_init(init, devices.put_state(encoder), context.seed(NEW_WEIGHTS)))


def validation_scores(context: Context, params: Params) -> Metrics:
    """On source validation: the last layer's accuracy and macro-F1, and equation 1's loss."""
    classifier, labels = context.classifier, context.validation.labels
    logits = context.full_pass(params, context.validation).logits
    names = [*map(str, range(classifier.num_classes))]
    scores = label_scores(logits[:, -1].argmax(-1), labels, names)
    trained = trained_exits(classifier, jnp.asarray(logits.swapaxes(0, 1)))
    loss = source_loss(trained, jnp.asarray(labels), jnp.asarray(1 / len(labels)))
    return {
        "validation_loss": float(loss),
        "validation_accuracy": scores["accuracy"],
        "validation_macro_f1": scores["macro_f1"],
    }


def keeping_best(task: Task, train: TrainSettings) -> Task:
    """The task, with its epochs ranked on source validation.

    Weights from before a decay has ended lean to one class on the target, which source validation
    cannot show. So they must win clearly.
    """
    return dataclasses.replace(
        task,
        rank=lambda scores: [scores[f"validation_{train.select_by}"], -scores["validation_loss"]],
        patience=train.patience,
        head_start=0.0 if train.schedule == "constant" else _HEAD_START,
    )


def class_weights(labels: np.ndarray, num_classes: int, mode: str) -> np.ndarray:
    """With "balanced", every class weighs the same in total, and the mean weight is 1."""
    if mode == "none":
        return np.ones(num_classes, np.float32)
    counts = np.maximum(np.bincount(labels, minlength=num_classes), 1)
    return (len(labels) / (num_classes * counts)).astype(np.float32)


def source_weights(context: Context, num_classes: int) -> np.ndarray:
    """Returns each source text's weight: its class's, times any of its own."""
    labels, own = context.source.labels, context.sample_weights
    by_class = class_weights(labels, num_classes, context.settings.train.class_weights)
    return by_class[labels] if own is None else by_class[labels] * own


def source_task(context: Context, pretrained: Callable[[], Params]) -> Task:
    classifier, devices, source = context.classifier, context.devices, context.source
    train, size = context.settings.train, len(source)
    optimizer = source_optimizer(train, context.rate_factor(train))
    shuffle = Shuffle(size, train.batch_size, (context.settings.seed, SOURCE_STAGE_ORDER))
    pack = context.batcher(train, [source.tokens], lambda step: shuffle.epoch_batch(step)[:1])
    by_text = source_weights(context, classifier.num_classes)
    update = devices.jit_update(partial(source_step, classifier, optimizer))

    def start() -> Learner:
        model = new_model(context, pretrained())
        return Learner(model, devices.jit_init(optimizer.init, model))

    def step(learner: Learner, number: int) -> tuple[Learner, Metrics]:
        indices, weights = shuffle.epoch_batch(number)
        labels = source.labels[indices]
        per_text = (micro_batched(x, train) for x in (labels, weights * by_text[indices]))
        batches = SourceBatch._make([pack(number), *per_text])
        return update(
            learner, *devices.put_batch((batches, context.seed(SOURCE_STAGE_DROPOUT, number)))
        )

    task = Task(
        start=start,
        step=step,
        weights=lambda learner: learner.params,
        validate=partial(validation_scores, context),
        steps_per_epoch=train.steps_per_epoch(size),
        total_steps=train.total_steps(size),
    )
    return keeping_best(task, train)
