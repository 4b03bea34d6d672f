"""When a text may leave."""

import dataclasses
import numbers
from collections.abc import Hashable
from typing import Any, Protocol, TypeVar, runtime_checkable

import numpy as np

from dadee_jax.base.errors import InputError

Array = Any  # NumPy's or JAX's: the stored rules use only operators that both have.
R = TypeVar("R")


@runtime_checkable
class ExitRule(Protocol):
    """Any hashable, immutable object with this pure JAX function."""

    def should_exit(self, probabilities: Array, layer: Array) -> Array:
        """Which texts leave at the exit `layer`, where the model's first exit is 0.

        `probabilities` is [texts, exits, classes], and is zero for the exits after `layer`.
        """


@dataclasses.dataclass(frozen=True)
class Threshold:
    """Leave at the first exit whose largest probability reaches `confidence` (section 3.3)."""

    confidence: Any  # A number. Inside the package, also an array with one for each text.

    def should_exit(self, probabilities: Array, layer: Array) -> Array:
        # Softmax can round to exactly 1, and a threshold of 1 must still mean "never".
        return (probabilities[:, layer].max(-1) >= self.confidence) & (self.confidence < 1)


@dataclasses.dataclass(frozen=True)
class LayerThresholds:
    """One for each exit but the last, as section 6 proposes."""

    confidences: tuple[float, ...]

    def should_exit(self, probabilities: Array, layer: Array) -> Array:
        bars = np.array([*self.confidences, 1], np.float32)
        return ((probabilities.max(-1) >= bars) & (bars < 1))[:, layer]


@dataclasses.dataclass(frozen=True)
class Patience:
    """PABEE: leave once `patience` exits in a row have repeated the answer before them."""

    patience: int

    def should_exit(self, probabilities: Array, layer: Array) -> Array:
        answers, layers = probabilities.argmax(-1), np.arange(probabilities.shape[1])
        recent = (layers >= layer - self.patience) & (layers <= layer)
        return ((answers == answers[:, layer, None]) | ~recent).all(-1) & (layer >= self.patience)


@dataclasses.dataclass(frozen=True)
class Thresholds:
    """One for each of a model's domains."""

    confidences: tuple[float, ...]

    def should_exit(self, probabilities: Array, layer: Array) -> Array:
        raise InputError("These thresholds belong to a model with domains.")


FULL_DEPTH = Threshold(1.0)

StoredRule = Threshold | LayerThresholds | Patience | Thresholds


def for_texts(rule: R, domains: np.ndarray | None) -> R | Threshold:
    """The rule as it applies to texts of those domains."""
    if isinstance(rule, Thresholds) and domains is not None:
        return Threshold(np.array(rule.confidences, np.float32)[domains])
    return rule


def thresholds_of(rule: StoredRule, domains: int) -> list[float]:
    """Each domain's. An unfinished run has one for all."""
    assert not isinstance(rule, Patience | LayerThresholds)
    return [*rule.confidences] if isinstance(rule, Thresholds) else [rule.confidence] * domains


def as_rule(choice: Any, default: ExitRule) -> ExitRule:
    """What `predict(exit=choice)` means."""
    if choice is None or isinstance(choice, bool | np.bool_):
        return default if choice is None or choice else FULL_DEPTH
    if type(choice) is Patience:
        return choice
    value = choice.confidence if type(choice) is Threshold else choice
    if isinstance(value, numbers.Real) and 0 <= float(value) <= 1:
        return Threshold(float(value))
    if isinstance(value, ExitRule) and isinstance(value, Hashable) and not isinstance(value, type):
        return value
    raise InputError(
        f"exit must be True, False, a threshold from 0 to 1 or an immutable exit rule, "
        f"not {choice!r}."
    )


def rule_to_json(rule: StoredRule) -> dict[str, Any]:
    kind = "layer_thresholds" if isinstance(rule, LayerThresholds) else type(rule).__name__.lower()
    return {"kind": kind, **dataclasses.asdict(rule)}


def rule_from_json(stored: dict[str, Any]) -> StoredRule:
    match stored["kind"]:
        case "threshold":
            return Threshold(stored["confidence"])
        case "thresholds":
            return Thresholds(tuple(stored["confidences"]))
        case "layer_thresholds":
            return LayerThresholds(tuple(stored["confidences"]))
        case "patience":
            return Patience(stored["patience"])
    raise InputError(f"The exit rule {stored['kind']!r} needs a newer dadee_jax.")


def exit_indices(rule: StoredRule, probabilities: np.ndarray) -> np.ndarray:
    """Each text's exit, from 0, read off a full pass [texts, layers, classes]."""
    early = [rule.should_exit(probabilities, i) for i in range(probabilities.shape[1] - 1)]
    return np.argmax([*early, np.ones(len(probabilities), bool)], axis=0)


def answers_under(
    rule: StoredRule, probabilities: np.ndarray, first_exit: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Each text's class and the layers that it runs, read off a full pass."""
    exits = exit_indices(rule, probabilities)
    return probabilities[np.arange(len(exits)), exits].argmax(-1), exits + first_exit
