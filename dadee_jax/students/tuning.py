"""Tunes the encoder on the source's labels, before `probe` freezes it.

Each text is drawn towards its class's *prototype*, and away from the other classes', by a softmax
over cosines. A prototype starts as the mean of its class, so the first steps already pull the right
way, and none is spent on a random head.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from dadee_jax.data.chunks import Chunks
from dadee_jax.data.label_space import LabelSpace
from dadee_jax.evaluation.answers import memberships
from dadee_jax.models.classifier import Params
from dadee_jax.paper.joint import Objective, joint_task
from dadee_jax.paper.losses import Outputs
from dadee_jax.paper.source_task import new_model
from dadee_jax.settings import StepSettings
from dadee_jax.training.context import Context
from dadee_jax.training.loop import Task
from dadee_jax.training.schedules import WeightPath
from dadee_jax.training.texts import Texts
from dadee_jax.training.updates import Metrics


@dataclasses.dataclass(frozen=True)
class TuningRecipe:
    batch_size: int = 32
    learning_rate: float = 1e-4
    inverse_temperature: float = 10  # Of the cosines.


class _Start(NamedTuple):
    centre: np.ndarray  # [size]: the mean of all the texts, from which angles are measured.
    prototypes: np.ndarray  # [classes, size]
    priors: np.ndarray  # [questions, options]


def tuning_task(
    context: Context,
    encoder: Params,
    labelled: Texts,
    text_weights: np.ndarray,
    steps: int,
    recipe: TuningRecipe,
) -> Task:
    """`labelled` has the features of `encoder`. Only the first chunk of a long text is learnt."""
    classifier, space = context.classifier, context.classifier.label_space
    features = labelled.first_features(classifier.architecture.num_layers - 1).astype(np.float32)
    options = space.chosen_options(labelled.labels)  # [texts, questions]
    num_questions, _ = space.shape(classifier.num_classes)
    weighting = context.settings.train.class_weights
    option_weights = space.option_weights(labelled.labels, classifier.num_classes, weighting)
    is_member = memberships(labelled.labels, classifier.num_classes)
    start = _start(features, is_member, text_weights, space)
    # The priors are those of the weighted texts, so that cosines need not explain rarity.
    log_priors = np.log(start.priors * option_weights)  # [questions, options]

    def terms(outputs: Outputs) -> Metrics:
        cosines = _unit(outputs.source_features[-1] - start.centre) @ _unit(outputs.own).T
        logits = space.logits_as_questions(recipe.inverse_temperature * cosines) + log_priors
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, outputs.source_labels)
        weights = jnp.asarray(option_weights)[jnp.arange(num_questions), outputs.source_labels]
        return {"label_loss": (weights * losses).mean(1) @ outputs.source_weights}

    def rate(path: WeightPath) -> float:
        """The word vectors stay, so that an export cannot show which words the texts held."""
        return 0 if path[0] == "exits" or "embeddings" in path else recipe.learning_rate

    objective = Objective(
        terms=terms,
        rate=rate,
        init_own=lambda _: jnp.asarray(start.prototypes),
        reads_target=False,
        rate_shape="warmup_decay",
        source_weights=text_weights,
    )
    chunks = Chunks.of(labelled.tokens)
    source = Texts(chunks.tokens.subset(chunks.firsts), options)
    context = dataclasses.replace(context, source=source)
    schedule = StepSettings(
        epochs=steps,
        max_steps=steps,
        batch_size=recipe.batch_size,
        micro_batches=context.settings.train.micro_batches,
    )
    task = joint_task(context, new_model(context, encoder), objective, schedule)
    # No exit has been fitted yet, so an epoch's end has nothing to score.
    return dataclasses.replace(task, validate=lambda _: {}, steps_per_epoch=steps)


def _start(
    features: np.ndarray, is_member: np.ndarray, text_weights: np.ndarray, space: LabelSpace
) -> _Start:
    """`is_member` is [texts, classes]."""
    members = text_weights[:, None] * is_member
    centre, counts = np.average(features, 0, text_weights), members.sum(0)
    prototypes = members.T @ (features - centre) / counts.clip(1)[:, None]
    shares = (counts + 1) / (text_weights.sum() + 2)  # Smoothed, so that no prior is zero.
    return _Start(centre, prototypes, space.as_questions(shares))


def _unit(vectors: Array) -> Array:
    return vectors / optax.safe_norm(vectors, 1e-6, axis=-1, keepdims=True)
