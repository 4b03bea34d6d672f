"""What a method is made of. The defaults train every exit on the source, and adapt nothing."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dadee_jax.exits.rules import StoredRule
from dadee_jax.models.classifier import Params
from dadee_jax.paper import source
from dadee_jax.training.context import Context, Teacher
from dadee_jax.training.loop import Task


@dataclasses.dataclass(frozen=True)
class NoOptions:
    pass


class ModelSpec(NamedTuple):
    """The model that the source stage trains. Methods with equal ones can share that stage."""

    early_exits: bool = True
    pooling: str | None = None  # Instead of `model.pooling`.
    adapter_width: int = 0
    first_exit: int = 1


ONE_EXIT = ModelSpec(early_exits=False)


class Defaults(NamedTuple):
    """For the config keys of these names, where they are unset."""

    guard: bool = False
    tolerance: float | None = None
    saving_kept: float = 1.0


class RuleInputs(NamedTuple):
    """What may choose an exit rule."""

    best_on_validation: Callable[[Sequence[StoredRule]], StoredRule]
    target_pass: Callable[[], np.ndarray]  # Probabilities [texts, layers, classes], unlabelled.
    num_layers: int
    seed: int


@dataclasses.dataclass(frozen=True)
class Method:
    options: type = NoOptions  # A frozen dataclass, filled from `method_options`.
    model_spec: Callable[[Any], ModelSpec] = lambda options: ModelSpec()
    source_task: Callable[[Context, Callable[[], Params]], Task] = source.source_task
    # Optional training before adaptation. It gets the source model, and adaptation its result.
    preparation_task: Callable[[Context, Params, Any], Task] | None = None
    adaptation_task: Callable[[Context, Params, Any], Task] | None = None
    choose_rule: Callable[[RuleInputs, Any], StoredRule] | None = None  # None: section 4.3.
    # For a rule that goes on learning: each text's exit, from a full pass, the options and a seed.
    online_exits: Callable[[np.ndarray, Any, int], np.ndarray] | None = None
    needs_mask_token: bool = False
    # From the source model. Adaptation finds its result in `Context.teacher`.
    teacher: Callable[[Context, Params, Any], Teacher] | None = None
    # In place of both stages' tasks, for a method that takes no training steps.
    fit: Callable[[Context, Params, bool], tuple[Params, dict[str, Any]]] | None = None
    uses_class_shares: Callable[[Any], bool] = lambda options: False
    defaults: Callable[[Any], Defaults] = lambda options: Defaults()
    version: int = 1  # Raise it when the same inputs would adapt to another result.
    anneals: bool = False  # If so, only the last step of adaptation is a finished model.
