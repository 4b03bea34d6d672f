"""What a method is made of. The defaults train every exit on the source, and adapt nothing."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dadee_jax.exits.rules import StoredRule
from dadee_jax.models.classifier import Params
from dadee_jax.training.context import Context
from dadee_jax.training.loop import Task
from dadee_jax.training.texts import Texts


@dataclasses.dataclass(frozen=True)
class NoOptions:
    pass


class ModelSpec(NamedTuple):
    """The model that the source stage trains. Methods with equal ones can share that stage."""

    early_exits: bool = True
    pooling: str | None = None  # This replaces `model.pooling`.
    adapter_width: int = 0
    frozen: bool = False  # If so, the encoder never trains, and nothing takes gradient steps.


ONE_EXIT = ModelSpec(early_exits=False)


class Defaults(NamedTuple):
    """The values of the config keys of these names, where they are unset."""

    guard: bool = False
    tolerance: float | None = None
    saving_kept: float = 1.0


class RuleInputs(NamedTuple):
    """What may choose an exit rule."""

    best_on_validation: Callable[[Sequence[StoredRule]], StoredRule]
    target_pass: Callable[[], np.ndarray]  # Probabilities [texts, layers, classes], unlabelled.
    num_layers: int
    seed: int


class Teacher(NamedTuple):
    """Anything that gives texts soft labels."""

    soft_labels: Callable[[Texts], np.ndarray]  # Logits [texts, classes].
    facts: Mapping[str, Any] = {}  # These go into the summary of the stage.
    rounds: int = 1  # It adapted to the target in so many. At 0 the guard cannot judge by it.


class Trained(NamedTuple):
    """The result of a stage."""

    weights: Params
    summary: dict[str, Any]


# A stage gives a task for the training loop, or its result at once if it takes no steps.
Work = Task | Trained


@dataclasses.dataclass(frozen=True)
class Method:
    """It adapts either by `adaptation_task`, or by a `student` that learns from a `teacher`.

    Those functions get the context, the model to start from, and the options last.
    """

    options: type = NoOptions  # A frozen dataclass, filled from `method_options`.
    model_spec: Callable[[Any], ModelSpec] = lambda options: ModelSpec()
    # This replaces equation 1, and gets a function that hands over the pretrained encoder.
    source_task: Callable[[Context, Callable[[], Params]], Work] | None = None
    # This trains before adaptation, which then starts from its result.
    preparation_task: Callable[[Context, Params, Any], Task] | None = None
    adaptation_task: Callable[[Context, Params, Any], Task] | None = None
    teacher: Callable[[Context, Params, Any], Teacher] | None = None
    student: Callable[[Context, Params, Teacher, Any], Work] | None = None
    choose_rule: Callable[[RuleInputs, Any], StoredRule] | None = None  # None is section 4.3.
    # For a rule that goes on learning: each text's exit, from a full pass, the options and a seed.
    online_exits: Callable[[np.ndarray, Any, int], np.ndarray] | None = None
    needs_mask_token: bool = False
    # Whether it can use the target's class priors, and labelled target texts.
    uses_target_knowledge: Callable[[Any], bool] = lambda options: False
    defaults: Callable[[Any], Defaults] = lambda options: Defaults()
    version: int = 1  # Raise it when the same inputs would adapt to another result.
    anneals: bool = False  # If so, only the last step of adaptation is a finished model.

    @property
    def adapts(self) -> bool:
        return bool(self.adaptation_task or self.student)
