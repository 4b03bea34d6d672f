"""Stage 2 of DAdEE: adversarial adaptation with distillation, at every layer (section 3.2).

A step updates the generator (the target encoder) first. Its one forward pass also yields the
detached features that the discriminators then learn from, so no pass runs twice.
"""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from dadee_jax.base.schema import Positive
from dadee_jax.data.batches import Shuffle
from dadee_jax.data.packing import Packed
from dadee_jax.engine.devices import precise_jit
from dadee_jax.engine.full_pass import full_pass
from dadee_jax.models.classifier import Classifier, Params, apply
from dadee_jax.models.discriminator import Discriminators
from dadee_jax.paper.losses import Loss, Outputs, predicted_shares
from dadee_jax.paper.source import validation_scores
from dadee_jax.training.context import (
    DROPOUT,
    NEW_HEADS,
    Context,
    Layers,
    at_layers,
    micro_batched,
    over_layers,
)
from dadee_jax.training.loop import Metrics, Task
from dadee_jax.training.method import Method
from dadee_jax.training.schedules import RateFactor, adam
from dadee_jax.training.updates import Learner, accumulate, step_key


@dataclasses.dataclass(frozen=True)
class Options:
    """The defaults are the paper's equations. The authors' code has "adapted", 20, 0.01 and 1."""

    discriminator_source: Literal["frozen", "adapted"] = "frozen"
    temperature: Positive = 1.0
    discriminator_clip: Positive | None = None
    gradient_clip: Positive | None = None
    adversarial_layers: Layers = "all"
    distillation_layers: Layers = "all"


class AdaptBatch(NamedTuple):
    texts: Packed  # The source texts, then as many target texts.
    frozen: Array  # [source texts, layers, size], from the source encoder
    source_weights: Array
    target_weights: Array
    labels: Array | None = None  # These two are only for a loss that a user adds.
    progress: Array | None = None


class DiscriminatorBatch(NamedTuple):
    """Detached features [layers, texts, size] for the discriminators."""

    source: Array
    target: Array
    source_weights: Array
    target_weights: Array


def discriminator_loss(source: Array, target: Array, features: DiscriminatorBatch) -> Array:
    """Equation 2, from logits [layers, texts]: -log D(source) - log(1 - D(target))."""
    return _mean(jax.nn.softplus(-source), features.source_weights) + _mean(
        jax.nn.softplus(target), features.target_weights
    )


def generator_loss(target: Array, weights: Array) -> Array:
    """Equation 3, from logits [layers, texts]: -log D(target)."""
    return _mean(jax.nn.softplus(-target), weights)


def distillation_loss(teacher: Array, student: Array, weights: Array, temperature: float) -> Array:
    """Equation 4, from logits [layers, texts, classes]: KL(teacher || student), times T squared."""
    log_p, log_q = (jax.nn.log_softmax(logits / temperature) for logits in (teacher, student))
    return temperature**2 * _mean((jnp.exp(log_p) * (log_p - log_q)).sum(-1), weights)


def generator_step(
    classifier: Classifier,
    options: Options,
    optimizer: optax.GradientTransformation,
    generator: Learner,
    exits: Params,
    discriminators: Params,
    batches: AdaptBatch,
    seed: Array,
    added_loss: Loss | None = None,
) -> tuple[Learner, tuple[DiscriminatorBatch, Metrics]]:
    def loss(encoder: Params, batch: AdaptBatch, key: Array) -> tuple[Array, Any]:
        source, target = jnp.split(classifier.features(encoder, batch.texts, key), 2, axis=1)
        frozen = batch.frozen.swapaxes(0, 1)
        teacher, student, answers = (classifier.logits(exits, x) for x in (frozen, source, target))
        real = frozen if options.discriminator_source == "frozen" else source
        real, fake = (at_layers(x, options.adversarial_layers) for x in (real, target))
        losses = {}
        if options.adversarial_layers != "none":
            verdicts = _discriminate(discriminators, fake)
            losses["generator_loss"] = generator_loss(verdicts, batch.target_weights)
        if (layers := options.distillation_layers) != "none":
            pair = at_layers(teacher, layers), at_layers(student, layers)
            losses["distillation_loss"] = distillation_loss(
                *pair, batch.source_weights, options.temperature
            )
        if added_loss is not None:
            outputs = Outputs(
                source, target, student, answers, batch.labels, batch.progress, batch.source_weights
            )
            losses["added_loss"] = added_loss(outputs) / len(batches.source_weights)
        total = sum(losses.values(), jnp.zeros(()))
        shares = predicted_shares(answers, batch.target_weights)
        return total, (real, fake, {"loss": total, **losses, "predicted_shares": shares})

    gradients, (real, target, metrics) = accumulate(loss, generator.params, batches, step_key(seed))
    features = DiscriminatorBatch(
        source=jnp.concatenate(real, axis=1),
        target=jnp.concatenate(target, axis=1),
        source_weights=batches.source_weights.ravel(),
        target_weights=batches.target_weights.ravel(),
    )
    totals = {name: values.sum(0) for name, values in metrics.items()}
    return generator.descend(optimizer, gradients), (features, totals)


def discriminator_step(
    options: Options,
    optimizer: optax.GradientTransformation,
    learner: Learner,
    features: DiscriminatorBatch,
) -> tuple[Learner, Metrics]:
    def loss(params: Params) -> tuple[Array, Metrics]:
        both = jnp.concatenate([features.source, features.target], axis=1)
        source, target = jnp.split(_discriminate(params, both), 2, axis=1)
        value = discriminator_loss(source, target, features)
        hits = _mean(source > 0, features.source_weights) + _mean(
            target <= 0, features.target_weights
        )
        return value, {"discriminator_loss": value, "discriminator_accuracy": hits / 2}

    gradients, metrics = jax.grad(loss, has_aux=True)(learner.params)
    learner = learner.descend(optimizer, gradients)
    if (limit := options.discriminator_clip) is not None:
        learner = learner._replace(params=optax.tree.clip(learner.params, -limit, limit))
    return learner, metrics


def generator_optimizer(
    rate: float, options: Options, factor: RateFactor | None = None
) -> optax.GradientTransformation:
    if options.gradient_clip is None:
        return adam(rate, factor)
    return optax.chain(optax.clip_by_global_norm(options.gradient_clip), adam(rate, factor))


def adaptation_task(
    context: Context, source_model: Params, options: Options, added_loss: Loss | None = None
) -> Task:
    classifier, devices, adapt = context.classifier, context.devices, context.settings.adapt
    exits, size = source_model["exits"], len(context.source)
    sources, pack = context.shuffles(adapt)[0], context.both_domains(adapt)
    frozen_features = _frozen_features(context, source_model, sources)
    factor = context.rate_factor(adapt)
    for_generator = generator_optimizer(adapt.learning_rate, options, factor)
    for_discriminators = adam(adapt.learning_rate, factor)
    update_generator = devices.jit_update(
        partial(generator_step, classifier, options, for_generator, added_loss=added_loss)
    )
    update_discriminators = devices.jit_update(
        partial(discriminator_step, options, for_discriminators)
    )

    unclaimed = [source_model["encoder"]]  # Handed over once, so that its memory can be freed.

    def init(encoder: Params, seed: Array) -> dict[str, Learner]:
        a = classifier.architecture
        seen = at_layers(jnp.zeros((a.num_layers, 1, a.hidden_size)), options.adversarial_layers)
        discriminators = Discriminators().init(step_key(seed), seen)
        return {
            "generator": Learner.start(for_generator, jax.tree.map(jnp.copy, encoder)),
            "discriminators": Learner.start(for_discriminators, discriminators["params"]),
        }

    def step(state: dict[str, Learner], number: int) -> tuple[dict[str, Learner], Metrics]:
        indices, weights = (micro_batched(x, adapt) for x in sources.epoch_batch(number))
        even = np.full_like(weights, 1 / adapt.batch_size)
        progress = np.full(len(weights), number / adapt.total_steps(size), np.float32)
        labels = context.source.labels[indices]
        batches = AdaptBatch._make(
            [pack(number), frozen_features(number), weights, even, labels, progress]
        )
        inputs = devices.put_batch((batches, context.seed(DROPOUT, number)))
        generator, (features, metrics) = update_generator(
            state["generator"], exits, state["discriminators"].params, *inputs
        )
        if options.adversarial_layers == "none":
            return state | {"generator": generator}, metrics
        discriminators, more = update_discriminators(state["discriminators"], features)
        return {"generator": generator, "discriminators": discriminators}, metrics | more

    return Task(
        start=lambda: devices.jit_init(init, unclaimed.pop(), context.seed(NEW_HEADS)),
        step=step,
        weights=lambda state: {"encoder": state["generator"].params, "exits": exits},
        validate=partial(validation_scores, context),
        steps_per_epoch=adapt.steps_per_epoch(size),
        total_steps=adapt.total_steps(size),
    )


def _frozen_features(context: Context, model: Params, sources: Shuffle) -> Callable[[int], Any]:
    """For each step, the source encoder's features [micro-batches, texts, layers, size]."""
    classifier, devices, adapt = context.classifier, context.devices, context.settings.adapt
    tokens, a = context.source.tokens, classifier.architecture
    megabytes = len(tokens) * a.num_layers * a.hidden_size * 4 / 2**20
    sees_every_text = adapt.total_steps(len(tokens)) >= adapt.steps_per_epoch(len(tokens))
    if sees_every_text and megabytes <= adapt.feature_cache_mb:
        cache = full_pass(classifier, model, tokens, devices, len(tokens)).features
        return lambda step: micro_batched(cache[sources.epoch_batch(step)[0]], adapt)

    @partial(precise_jit, out_shardings=devices.replicated)
    def encode(encoder: Params, batches: Packed) -> Array:
        return jax.lax.map(
            lambda batch: classifier.features(encoder, batch).swapaxes(0, 1), batches
        )

    pack = context.batcher(adapt, [tokens], lambda step: sources.epoch_batch(step)[:1])
    return lambda step: encode(model["encoder"], devices.put_batch(pack(step)))


def _discriminate(discriminators: Params, features: Array) -> Array:
    return apply(Discriminators(), discriminators, features)


def _mean(values: Array, weights: Array) -> Array:
    return over_layers((values * weights).sum(-1))


METHOD = Method(Options, adaptation_task=adaptation_task)
