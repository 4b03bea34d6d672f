"""When a text may leave."""

import dataclasses
import numbers
from collections.abc import Hashable
from typing import Any, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dadee_jax.errors import InputError


@runtime_checkable
class ExitRule(Protocol):
    """Any hashable, immutable object with this pure JAX function."""

    def should_exit(self, probabilities: Array, layer: Array) -> Array:
        """Which texts leave at `layer`, counted from 0.

        `probabilities` is [texts, layers, classes], and is zero for the layers after `layer`.
        """


@jax.tree_util.register_dataclass  # So that a new threshold needs no new compilation.
@dataclasses.dataclass(frozen=True)
class Threshold:
    """Leave at the first exit whose largest probability reaches `confidence` (section 3.3)."""

    confidence: float

    def should_exit(self, probabilities: Array, layer: Array) -> Array:
        # Softmax can round to exactly 1, and a threshold of 1 must still mean "never".
        return (probabilities[:, layer].max(-1) >= self.confidence) & (self.confidence < 1)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Patience:
    """PABEE: leave once `patience` exits in a row have repeated the answer before them."""

    patience: int

    def should_exit(self, probabilities: Array, layer: Array) -> Array:
        answers, layers = probabilities.argmax(-1), jnp.arange(probabilities.shape[1])
        recent = (layers >= layer - self.patience) & (layers <= layer)
        return ((answers == answers[:, layer, None]) | ~recent).all(-1) & (layer >= self.patience)


FULL_DEPTH = Threshold(1.0)

StoredRule = Threshold | Patience
_KINDS: dict[str, type[StoredRule]] = {"threshold": Threshold, "patience": Patience}


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Constant:
    """Carries a rule that is no pytree through jit, as part of the program."""

    rule: ExitRule

    def should_exit(self, probabilities: Array, layer: Array) -> Array:
        return self.rule.should_exit(probabilities, layer)


def as_rule(choice: Any, default: ExitRule) -> ExitRule:
    """What `predict(exit=choice)` means, in a form that jit accepts."""
    if choice is None or isinstance(choice, bool | np.bool_):
        return default if choice is None or choice else FULL_DEPTH
    if type(choice) is Patience:
        return choice
    value = choice.confidence if type(choice) is Threshold else choice
    if isinstance(value, numbers.Real) and 0 <= float(value) <= 1:
        return Threshold(float(value))
    if isinstance(value, ExitRule) and isinstance(value, Hashable) and not isinstance(value, type):
        return _Constant(value)
    raise InputError(
        f"exit must be True, False, a threshold from 0 to 1 or an immutable exit rule, "
        f"not {choice!r}."
    )


def rule_to_json(rule: StoredRule) -> dict[str, Any]:
    return {"kind": type(rule).__name__.lower(), **dataclasses.asdict(rule)}


def rule_from_json(stored: dict[str, Any]) -> StoredRule:
    if (kind := _KINDS.get(stored["kind"])) is None:
        raise InputError(f"The exit rule {stored['kind']!r} needs a newer dadee_jax.")
    return kind(*(stored[field.name] for field in dataclasses.fields(kind)))


@jax.jit
def exit_indices(rule: ExitRule, probabilities: Array) -> Array:
    """Each text's exit, from 0, read off a full pass [texts, layers, classes]."""
    layers = jnp.arange(probabilities.shape[1])

    def leaves_at(layer: Array) -> Array:
        seen = jnp.where((layers <= layer)[:, None], probabilities, 0)
        return rule.should_exit(seen, layer) | (layer == layers[-1])

    return jax.lax.map(leaves_at, layers).argmax(0)


def answers_under(rule: ExitRule, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each text's class, and its exit counted from 1, read off a full pass."""
    exits = np.asarray(exit_indices(rule, probabilities))
    return probabilities[np.arange(len(exits)), exits].argmax(-1), exits + 1
