"""Fine-tunes the encoder and every exit on a teacher's soft labels and the source's labels."""

import dataclasses
from functools import partial

import jax
import numpy as np
import optax
from scipy.special import softmax

from dadee_jax.base.schema import NonNegative
from dadee_jax.models.classifier import Params
from dadee_jax.paper.joint import Objective, TargetState, joint_task
from dadee_jax.paper.losses import Outputs
from dadee_jax.training.context import Context
from dadee_jax.training.loop import Metrics, Task
from dadee_jax.training.method import Teacher
from dadee_jax.training.schedules import WeightPath, rate_factor

_SHARPENING = 2  # The teacher's logits are scaled by this, so that the exits grow confident.
_ENCODER_RATE_TIMES, _EXIT_RATE_TIMES = 5, 100


@dataclasses.dataclass(frozen=True)
class Options:
    source_weight: NonNegative = 0.5
    # The shallow exits see little but words, and a word's vector moves only when it occurs.
    word_rate_times: NonNegative = 200.0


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


def finetuned_student(context: Context, model: Params, teacher: Teacher, options: Options) -> Task:
    adapt = context.settings.adapt
    taught = softmax(_SHARPENING * teacher.soft_labels(context.target), axis=-1)
    objective = Objective(
        terms=partial(terms, options),
        rate=lambda path: adapt.learning_rate * rate_times(options, path),
        rate_factor=rate_factor("warmup_decay", adapt.total_steps(len(context.source))),
        target_state=TargetState(taught.astype(np.float32)),
    )
    return joint_task(context, model, objective, adapt)
