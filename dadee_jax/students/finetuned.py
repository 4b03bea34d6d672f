"""The student of `dadee_plus`: it fine-tunes the encoder and every exit.

It learns a lesson's soft labels for target texts, beside the source's own labels. Both come as
probabilities [texts, questions, options], so one loss serves either kind of label space.
"""

import dataclasses
from functools import partial
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from scipy.special import softmax

from dadee_jax.base.schema import NonNegative
from dadee_jax.data.label_space import LabelSpace
from dadee_jax.models.classifier import Params
from dadee_jax.paper.joint import Objective, TargetState, joint_task
from dadee_jax.paper.losses import Outputs
from dadee_jax.settings import StepSettings
from dadee_jax.training.context import Context
from dadee_jax.training.inputs import Inputs
from dadee_jax.training.lesson import Lesson, Syllabus
from dadee_jax.training.loop import Task
from dadee_jax.training.schedules import WeightPath
from dadee_jax.training.updates import Metrics
from dadee_jax.tree.related import node_scales


@dataclasses.dataclass(frozen=True)
class Options:
    source_weight: NonNegative = 0.5
    # The shallow exits see little but words, and a word's vector moves only when it occurs.
    word_rate_times: NonNegative = 200.0


@dataclasses.dataclass(frozen=True)
class FinetunedRecipe:
    inverse_temperature: float = 2  # Of the teacher's logits, so that the exits grow confident.
    # Multiples of `adapt.learning_rate`.
    encoder_rate_times: float = 5
    exit_rate_times: float = 100
    own_share: float = 0.6  # The share of a domain's exits that its tree's lower nodes hold.


def finetuned_syllabus(inputs: Inputs) -> Syllabus:
    """Every target text, in its own domain. The source needs no teacher."""
    rows = inputs.target_rows
    return Syllabus(rows, inputs.whole_target.domains, np.ones(len(rows), np.float32))


def finetuned_student(
    context: Context,
    inputs: Inputs,
    lesson: Lesson,
    model: Params,
    options: Options,
    recipe: FinetunedRecipe,
) -> Task:
    """Goes on from `model`, which has learnt the source, or is untrained if there is no source."""
    space, settings = inputs.label_space, context.settings
    taught_texts = inputs.texts.take(lesson.rows).in_domains(lesson.domains)
    logits = space.logits_as_questions(recipe.inverse_temperature * lesson.logits)
    soft_labels = softmax(logits, axis=-1).astype(np.float32)
    if len(inputs.source) == 0:  # The lesson takes the source's place, and its schedule.
        names = (field.name for field in dataclasses.fields(StepSettings))
        schedule = StepSettings(**{name: getattr(settings.train, name) for name in names})
        context = dataclasses.replace(
            context, source=dataclasses.replace(taught_texts, labels=soft_labels)
        )
        return _first_task(context, inputs, model, "teacher_loss", lesson.weights, schedule, recipe)

    def rate(path: WeightPath) -> float:
        times = options.word_rate_times if path[-1] == "words" else recipe.encoder_rate_times
        return settings.adapt.learning_rate * (
            recipe.exit_rate_times if path[0] == "exits" else times
        )

    objective = Objective(
        terms=partial(terms, space, options),
        rate=rate,
        rate_shape="warmup_decay",
        exit_terms=partial(terms, space, options),
        # The questions are stored side by side, so one class a text is [texts, classes].
        target_state=TargetState(soft_labels.reshape(len(soft_labels), -1)),
        source_weights=_sample_weights(inputs),
        before_adam=_shared_among_domains(inputs.paths, recipe),
    )
    context = dataclasses.replace(_with_weighted_labels(context, inputs), target=taught_texts)
    return joint_task(context, model, objective, settings.adapt)


def source_task(context: Context, inputs: Inputs, model: Params, recipe: FinetunedRecipe) -> Task:
    """The source stage for several labels or domains, which the paper's equation 1 lacks."""
    context, train = _with_weighted_labels(context, inputs), context.settings.train
    return _first_task(context, inputs, model, "label_loss", _sample_weights(inputs), train, recipe)


def with_domain_axis(model: Params, num_domains: int) -> Params:
    """Every domain's exits start as a copy of the model's."""
    if num_domains == 1:
        return model
    exits = jax.tree.map(lambda weights: jnp.stack([weights] * num_domains), model["exits"])
    return model | {"exits": exits}


def cross_entropy(label_space: LabelSpace, logits: Array, probabilities: Array) -> Array:
    """[texts], from logits [layers, texts, classes].

    Every exit counts the same, since the shallow ones are to answer most texts.
    """
    options = label_space.logits_as_questions(logits)  # [layers, texts, questions, options]
    chex.assert_size(probabilities, options[0].size)
    losses = optax.softmax_cross_entropy(options, probabilities.reshape(options.shape[1:]))
    return jnp.mean(losses, axis=(0, 2))


def terms(label_space: LabelSpace, options: Options, outputs: Outputs) -> Metrics:
    on_source = cross_entropy(label_space, outputs.source_logits, outputs.source_labels)
    on_target = cross_entropy(label_space, outputs.target_logits, outputs.target_state)
    return {
        "label_loss": options.source_weight * (on_source @ outputs.source_weights),
        "teacher_loss": on_target.mean(),
    }


def _first_task(
    context: Context,
    inputs: Inputs,
    model: Params,
    loss_name: str,
    text_weights: np.ndarray,
    schedule: StepSettings,
    recipe: FinetunedRecipe,
) -> Task:
    """Trains an untrained model on `context.source` alone, at the rates of the `train` keys."""
    train = context.settings.train
    rates = {
        "encoder": train.learning_rate,
        "exits": train.exit_learning_rate or train.learning_rate,
    }

    def own_terms(outputs: Outputs) -> Metrics:
        losses = cross_entropy(inputs.label_space, outputs.source_logits, outputs.source_labels)
        return {loss_name: losses @ outputs.source_weights}

    objective = Objective(
        terms=own_terms,
        exit_terms=own_terms,
        rate=lambda path: rates[path[0]],
        reads_target=False,
        source_weights=text_weights,
        before_adam=_shared_among_domains(inputs.paths, recipe),
    )
    return joint_task(context, model, objective, schedule)


def _with_weighted_labels(context: Context, inputs: Inputs) -> Context:
    """Each source label becomes a row of probabilities, times the weight of its class."""
    space, labels = inputs.label_space, inputs.source.labels
    option_weights = space.option_weights(labels, inputs.num_classes, inputs.class_weighting)
    by_question = [
        np.diag(weights)[options]
        for weights, options in zip(option_weights, space.chosen_options(labels).T, strict=True)
    ]
    source = dataclasses.replace(inputs.source, labels=np.stack(by_question, 1))
    return dataclasses.replace(context, source=source)


def _sample_weights(inputs: Inputs) -> np.ndarray:
    weights = inputs.sample_weights
    return np.ones(len(inputs.source), np.float32) if weights is None else weights


def _shared_among_domains(
    paths: np.ndarray, recipe: FinetunedRecipe
) -> optax.GradientTransformation | None:
    """Gives each domain's exits the gradient that they would have as sums of the tree's nodes.

    A domain with few texts or none then follows its relatives.
    """
    if len(paths) == 1:
        return None
    scales = node_scales(paths, recipe.own_share)
    relatedness = scales @ scales.T  # [domains, domains]

    def shared(gradients: Params, _: Any) -> Params:
        exits = jax.tree.map(lambda x: jnp.tensordot(relatedness, x, 1), gradients["exits"])
        return gradients | {"exits": exits}

    return optax.stateless(shared)
