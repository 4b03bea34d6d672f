"""Our own methods. Each is a student, and `method_options.teacher` pairs it with any teacher."""

import dataclasses
from typing import Literal

from dadee_jax.students import finetuned
from dadee_jax.training.method import Defaults, Method, ModelSpec

TeacherName = Literal["probe", "corrected", "plain"]

PLUS_DEFAULTS = Defaults(guard=True, tolerance=0.05, saving_kept=0.9)
# `probe` settles most texts at exit 0, so the same share of its saving would be a larger reserve.
PROBE_DEFAULTS = PLUS_DEFAULTS._replace(saving_kept=0.95)


@dataclasses.dataclass(frozen=True)
class Pairing(Method):
    """A method that `distil.py` fits. Its student is frozen or fine-tuned, as its model is."""

    @property
    def adapts(self) -> bool:
        return True


@dataclasses.dataclass(frozen=True)
class ProbeOptions:
    teacher: TeacherName = "probe"


@dataclasses.dataclass(frozen=True)
class PlusOptions(finetuned.Options):
    teacher: TeacherName = "corrected"
    calibrates: bool = True


PROBE = Pairing(
    ProbeOptions,
    model_spec=lambda _: ModelSpec(frozen=True),
    defaults=lambda _: PROBE_DEFAULTS,
    version=6,
)
DADEE_PLUS = Pairing(
    PlusOptions,
    defaults=lambda options: PLUS_DEFAULTS._replace(tolerance=0.05 if options.calibrates else None),
)
