"""Our own methods. Each pairs a teacher with a student."""

import dataclasses
from collections.abc import Callable
from typing import Literal

import numpy as np

from dadee_jax.models.classifier import Params
from dadee_jax.students import finetuned
from dadee_jax.students.ridge import ridge_student
from dadee_jax.teachers.corrected import corrected_teacher, plain_teacher
from dadee_jax.teachers.linear import linear_teacher
from dadee_jax.training.context import Context
from dadee_jax.training.method import Defaults, Method, ModelSpec, Teacher, Trained

DEFAULTS = Defaults(guard=True, tolerance=0.05, saving_kept=0.9)
# Its exit 0 settles most texts, so the same share of the saving would be a far larger reserve.
PROBE_DEFAULTS = DEFAULTS._replace(saving_kept=0.95)
_TEACHERS = {"corrected": corrected_teacher, "plain": plain_teacher, "probe": linear_teacher}


def _unadapted_probe(context: Context, pretrained: Callable[[], Params]) -> Trained:
    """Without a source there is nothing to adapt, so the first model learns from the target.

    A model that is only the baseline of an adapted one is not worth a word network.
    """
    is_last = not context.can_adapt
    if len(context.source):
        nothing = context.source.take(np.arange(0))
        context = dataclasses.replace(context, target=nothing, target_labelled=nothing)
    model = {"encoder": context.devices.put_state(pretrained())}
    return ridge_student(context, model, linear_teacher(context), tries_network=is_last)


PROBE = Method(
    model_spec=lambda _: ModelSpec(frozen=True),
    source_task=_unadapted_probe,
    teacher=linear_teacher,
    student=ridge_student,
    uses_target_knowledge=lambda _: True,
    defaults=lambda _: PROBE_DEFAULTS,
    version=4,
)


@dataclasses.dataclass(frozen=True)
class PlusOptions(finetuned.Options):
    teacher: Literal["corrected", "plain", "probe"] = "corrected"
    calibrates: bool = True


def _chosen_teacher(context: Context, model: Params, options: PlusOptions) -> Teacher:
    return _TEACHERS[options.teacher](context, model)


DADEE_PLUS = Method(
    PlusOptions,
    teacher=_chosen_teacher,
    student=finetuned.finetuned_student,
    uses_target_knowledge=lambda options: options.teacher == "probe",
    defaults=lambda options: DEFAULTS if options.calibrates else DEFAULTS._replace(tolerance=None),
    anneals=True,
)
