"""Our own method: every exit learns a corrected teacher's answers on target text."""

import dataclasses
from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from dadee_jax.inference.full_pass import all_logits, softmax
from dadee_jax.methods.context import Context
from dadee_jax.methods.joint import Notes, Objective, Path, joint_task
from dadee_jax.methods.method import Defaults, Method
from dadee_jax.methods.objective import Outputs
from dadee_jax.methods.teacher import corrected_logits
from dadee_jax.models.classifier import Params
from dadee_jax.schema import NonNegative
from dadee_jax.training.loop import Metrics, Task

_SHARPENING = 2  # Of the teacher's logits, so that the exits grow sure enough to be taken.
_ENCODER_RATE_TIMES, _EXIT_RATE_TIMES = 5, 100
_WARM_UP = 0.1  # Of the steps.


@dataclasses.dataclass(frozen=True)
class Options:
    teacher: Literal["corrected", "plain"] = "corrected"
    source_weight: NonNegative = 0.5
    # The shallow exits see little but words, and a word's vector moves only when it occurs.
    word_rate_times: NonNegative = 200.0
    calibrates: bool = True


def terms(options: Options, outputs: Outputs) -> Metrics:
    """Every exit counts the same, since the shallow ones are to answer most texts."""
    truth = jax.nn.one_hot(outputs.source_labels, outputs.source_logits.shape[-1])
    on_source = optax.softmax_cross_entropy(outputs.source_logits, truth).mean(0)
    on_target = optax.softmax_cross_entropy(outputs.target_logits, outputs.target_notes)
    return {
        "label_loss": options.source_weight * (on_source @ outputs.source_weights),
        "teacher_loss": on_target.mean(),
    }


def rate_times(options: Options, path: Path) -> float:
    if path[0] == "exits":
        return _EXIT_RATE_TIMES
    return options.word_rate_times if path[-1] == "words" else _ENCODER_RATE_TIMES


def rise_and_fall(total: int, step: Array) -> Array:
    """Up to 1 and down towards 0, so that the last weights owe little to the last batches."""
    peak = _WARM_UP * total
    return jnp.minimum((step + 1) / peak, (total - step) / (total - peak)).clip(max=1)


def lessons(
    context: Context, on_validation: np.ndarray, on_target: np.ndarray, options: Options
) -> np.ndarray:
    """The probabilities to learn for each target text, from the source model's logits."""
    if options.teacher == "plain":
        return softmax(_SHARPENING * on_target[:, -1])
    corrected = corrected_logits(context, on_validation, on_target)
    return softmax(_SHARPENING * corrected).astype(np.float32)


def adaptation_task(context: Context, model: Params, options: Options) -> Task:
    adapt = context.settings.adapt
    on_validation, on_target = (
        all_logits(context.classifier, model, tokens, context.devices)
        for tokens in (context.validation.tokens, context.target)
    )
    objective = Objective(
        terms=partial(terms, options),
        rate=lambda path: adapt.learning_rate * rate_times(options, path),
        rate_factor=partial(rise_and_fall, adapt.total_steps(len(context.source.tokens))),
        notes=Notes(lessons(context, on_validation, on_target, options)),
    )
    task = joint_task(context, model, objective, adapt)
    return dataclasses.replace(task, start_logits=(on_validation, on_target))


def defaults(options: Options) -> Defaults:
    return Defaults(guard=True, tolerance=0.05 if options.calibrates else None, saving_kept=0.9)


METHOD = Method(Options, adaptation_task=adaptation_task, defaults=defaults, anneals=True)
