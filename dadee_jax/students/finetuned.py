"""Our own method: every exit learns a corrected teacher's answers on target text."""

import dataclasses
from functools import partial
from typing import Literal

import jax
import numpy as np
import optax
from scipy.special import softmax

from dadee_jax.base.schema import NonNegative
from dadee_jax.fitting.pairings import teacher_probabilities
from dadee_jax.models.classifier import Params
from dadee_jax.paper.joint import Objective, TargetState, joint_task
from dadee_jax.paper.losses import Outputs
from dadee_jax.teachers.corrected import make_teacher
from dadee_jax.training.context import Context, Teacher
from dadee_jax.training.loop import Metrics, Task
from dadee_jax.training.method import Defaults, Method
from dadee_jax.training.schedules import WeightPath, rate_factor

_SHARPENING = 2  # Of the teacher's logits, so that the exits grow sure enough to be taken.
_ENCODER_RATE_TIMES, _EXIT_RATE_TIMES = 5, 100


@dataclasses.dataclass(frozen=True)
class Options:
    teacher: Literal["corrected", "plain", "probe"] = "corrected"
    source_weight: NonNegative = 0.5
    # The shallow exits see little but words, and a word's vector moves only when it occurs.
    word_rate_times: NonNegative = 200.0
    calibrates: bool = True


def terms(options: Options, outputs: Outputs) -> Metrics:
    """Every exit counts the same, since the shallow ones are to answer most texts."""
    truth = jax.nn.one_hot(outputs.source_labels, outputs.source_logits.shape[-1])
    on_source = optax.softmax_cross_entropy(outputs.source_logits, truth).mean(0)
    on_target = optax.softmax_cross_entropy(outputs.target_logits, outputs.target_state)
    return {
        "label_loss": options.source_weight * (on_source @ outputs.source_weights),
        "teacher_loss": on_target.mean(),
    }


def rate_times(options: Options, path: WeightPath) -> float:
    if path[0] == "exits":
        return _EXIT_RATE_TIMES
    return options.word_rate_times if path[-1] == "words" else _ENCODER_RATE_TIMES


def chosen_teacher(context: Context, model: Params, options: Options) -> Teacher:
    teacher = make_teacher(context, model)
    if options.teacher == "probe":
        return teacher._replace(probabilities=teacher_probabilities(context))
    return teacher


def soft_labels(teacher: Teacher, options: Options) -> np.ndarray:
    """The probabilities to learn for each target text."""
    if options.teacher == "plain":
        return softmax(_SHARPENING * teacher.target_logits, axis=-1)
    sharpened = teacher.probabilities**_SHARPENING
    return (sharpened / sharpened.sum(-1, keepdims=True)).astype(np.float32)


def adaptation_task(context: Context, model: Params, options: Options) -> Task:
    adapt = context.settings.adapt
    assert context.teacher is not None
    objective = Objective(
        terms=partial(terms, options),
        rate=lambda path: adapt.learning_rate * rate_times(options, path),
        rate_factor=rate_factor("warmup_decay", adapt.total_steps(len(context.source.tokens))),
        target_state=TargetState(soft_labels(context.teacher, options)),
    )
    return joint_task(context, model, objective, adapt)


def defaults(options: Options) -> Defaults:
    return Defaults(guard=True, tolerance=0.05 if options.calibrates else None, saving_kept=0.9)


METHOD = Method(
    Options,
    adaptation_task=adaptation_task,
    teacher=chosen_teacher,
    uses_class_shares=lambda options: options.teacher == "probe",
    defaults=defaults,
    anneals=True,
)
