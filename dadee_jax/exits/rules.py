"""When a text may leave."""

import dataclasses
import numbers
from collections.abc import Hashable
from typing import Any, Protocol, TypeVar, runtime_checkable

import numpy as np

from dadee_jax.base.errors import InputError
from dadee_jax.evaluation.answers import choices

Array = Any  # NumPy's or JAX's: the stored rules use only operations that both have.
R = TypeVar("R")


@runtime_checkable
class ExitRule(Protocol):
    """Any hashable, immutable object with this pure JAX function."""

    def should_exit(self, probabilities: Array, layer: Array) -> Array:
        """Which texts leave at the exit `layer`, where the model's first exit is 0.

        `probabilities` is [texts, exits, classes], and is zero for the exits after `layer`.
        """


@dataclasses.dataclass(frozen=True, eq=False)
class ExitPolicy:
    """Leave at the first exit whose confidence reaches its threshold (section 3.3).

    An axis of length 1 holds for every domain, exit or class.
    """

    thresholds: Array  # [domains, exits, classes], by the class that the exit answers.
    # [domains, exits]: the inverse temperature that turns an exit's confidence into its chance of
    # agreeing with the last exit. The threshold applies to that, and the answer is unchanged.
    sharpness: Array
    # [exits]: what leaving there saves for each token, where a usual text at exit 0 saves 1. The
    # odds of disagreeing that a text may take are in proportion to its saving. 0 turns this off.
    saving: Array

    @classmethod
    def of(cls, thresholds: Any, sharpness: Any = 1.0, saving: Any = 0.0) -> "ExitPolicy":
        ranks = (thresholds, 3), (sharpness, 2), (saving, 1)
        return cls(*(np.array(x, float, ndmin=rank) for x, rank in ranks))

    def widened(self, shape: tuple[int, int, int]) -> "ExitPolicy":
        """In float32, with every axis at its full length."""
        shapes = (self.thresholds, shape), (self.sharpness, shape[:2]), (self.saving, shape[1:2])
        return ExitPolicy(*(np.broadcast_to(*x).astype(np.float32) for x in shapes))

    def of_domains(self, domains: Array) -> "ExitPolicy":
        """With a row for each of these."""
        thresholds, sharpness = (x[domains % len(x)] for x in (self.thresholds, self.sharpness))
        return ExitPolicy(thresholds, sharpness, self.saving)

    def should_exit(self, probabilities: Array, layer: Array) -> Array:
        """The first axis must have a row for each text or one for all: see `for_texts`."""
        bars, sharpness = (x[:, layer % x.shape[1]] for x in (self.thresholds, self.sharpness))
        here = sharpened(probabilities[:, layer], sharpness)
        bars = bars.astype(here.dtype)
        # Softmax can round to exactly 1, and a threshold of 1 must still mean "never".
        return ((here == here.max(-1, keepdims=True)) & (here >= bars) & (bars < 1)).any(-1)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ExitPolicy) and rule_to_json(self) == rule_to_json(other)

    def __hash__(self) -> int:
        return hash(self.thresholds.tobytes())


class EveryLabel(ExitPolicy):
    """The same policy for several labels a text: leave once each is that sure of its no or yes."""

    def should_exit(self, probabilities: Array, layer: Array) -> Array:
        bars, sharpness = (x[:, layer % x.shape[1]] for x in (self.thresholds, self.sharpness))
        here = sharpened(choices(probabilities[:, layer], True), sharpness[:, None]).max(-1)
        return ((here >= bars.astype(here.dtype)) & (bars.astype(here.dtype) < 1)).all(-1)


@dataclasses.dataclass(frozen=True)
class Patience:
    """PABEE: leave once `patience` exits in a row have repeated the answer before them."""

    patience: int

    def should_exit(self, probabilities: Array, layer: Array) -> Array:
        answers, layers = probabilities.argmax(-1), np.arange(probabilities.shape[1])
        recent = (layers >= layer - self.patience) & (layers <= layer)
        return ((answers == answers[:, layer, None]) | ~recent).all(-1) & (layer >= self.patience)


FULL_DEPTH = ExitPolicy.of(1.0)

StoredRule = ExitPolicy | Patience


def sharpened(probabilities: Array, sharpness: Array) -> Array:
    """The probabilities that logits `sharpness` times as large would give."""
    power = sharpness[..., None].astype(probabilities.dtype)
    raised = (probabilities / probabilities.max(-1, keepdims=True).clip(1e-30)) ** power
    raised /= raised.sum(-1, keepdims=True).clip(1e-30)
    return probabilities.__array_namespace__().where(power == 1, probabilities, raised)


def eased(thresholds: Array, savings: Array) -> Array:
    """The thresholds whose odds against are `savings` times as large. 0 and 1 stay as they are."""
    where = savings.__array_namespace__().where
    lowered = thresholds / (thresholds + (1 - thresholds) * savings).clip(1e-30)
    return where(savings > 0, lowered, thresholds)


def for_texts(rule: R, domains: Array, lengths: Array, multi_label: bool = False) -> R | ExitPolicy:
    """The rule as it applies to texts of those domains and lengths."""
    if not isinstance(rule, ExitPolicy):
        return rule
    own, kind = rule.of_domains(domains), EveryLabel if multi_label else ExitPolicy
    savings = lengths[:, None, None] * rule.saving[:, None]
    return kind(eased(own.thresholds, savings), own.sharpness, 0 * rule.saving)


def as_rule(choice: Any, default: ExitRule) -> Any:
    """What `predict(exit=choice)` means."""
    if choice is None or isinstance(choice, bool | np.bool_):
        return default if choice is None or choice else FULL_DEPTH
    if isinstance(choice, numbers.Real) and 0 <= float(choice) <= 1:
        return ExitPolicy.of(choice)
    is_rule = isinstance(choice, ExitRule) and not isinstance(choice, type)
    if is_rule and isinstance(choice, Hashable):
        return choice
    raise InputError(
        f"exit must be True, False, a threshold from 0 to 1 or an immutable exit rule, "
        f"not {choice!r}."
    )


def rule_to_json(rule: StoredRule) -> dict[str, Any]:
    """A policy's kind says along which axes its thresholds vary."""
    if isinstance(rule, Patience):
        return {"kind": "patience", "patience": rule.patience}
    table, flat = rule.thresholds, rule.thresholds.ravel().tolist()
    stored: dict[str, Any] = {"kind": "table", "confidences": table.tolist()}
    if table.size == 1:
        stored = {"kind": "threshold", "confidence": flat[0]}
    elif table.size == table.shape[0]:
        stored = {"kind": "thresholds", "confidences": flat}
    elif table.size == table.shape[1]:
        stored = {"kind": "layer_thresholds", "confidences": flat[:-1]}
    stored |= {} if (rule.sharpness == 1).all() else {"sharpness": rule.sharpness.tolist()}
    return stored | ({"saving": rule.saving.tolist()} if rule.saving.any() else {})


def rule_from_json(stored: dict[str, Any]) -> StoredRule:
    match stored["kind"]:
        case "patience":
            return Patience(stored["patience"])
        case "threshold":
            table = stored["confidence"]
        case "thresholds":
            table = np.reshape(stored["confidences"], (-1, 1, 1))
        case "layer_thresholds":
            table = np.reshape([*stored["confidences"], 1], (-1, 1))
        case "table":
            table = stored["confidences"]
        case kind:
            raise InputError(f"The exit rule {kind!r} needs a newer dadee_jax.")
    return ExitPolicy.of(table, stored.get("sharpness", 1), stored.get("saving", 0))


def exit_indices(rule: StoredRule, probabilities: np.ndarray) -> np.ndarray:
    """Each text's exit, from 0, read off a full pass [texts, exits, classes]."""
    early = [rule.should_exit(probabilities, i) for i in range(probabilities.shape[1] - 1)]
    return np.argmax([*early, np.ones(len(probabilities), bool)], axis=0)


def answers_under(
    rule: StoredRule, probabilities: np.ndarray, first_exit: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Each text's class and the layers that it runs, read off a full pass."""
    exits = exit_indices(rule, probabilities)
    return probabilities[np.arange(len(exits)), exits].argmax(-1), exits + first_exit
