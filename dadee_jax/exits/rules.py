"""When a text may leave. Arrays may be NumPy's or JAX's, so one test serves both."""

import dataclasses
import numbers
from collections.abc import Hashable
from typing import Any, NamedTuple, Protocol, TypeVar, cast, runtime_checkable

import numpy as np

from dadee_jax.base.errors import InputError
from dadee_jax.data.label_space import ONE_CLASS, Array, LabelSpace
from dadee_jax.exits.scores import Score, stored_score

R = TypeVar("R")
_TINY = 1e-30  # A divisor is at least this.


@runtime_checkable
class ExitRule(Protocol):
    """Any hashable, immutable object with this pure JAX function."""

    def should_exit(self, probabilities: Array, layer: Array) -> Array:
        """Which texts leave at the exit `layer`, where the model's first exit is 0.

        `probabilities` is [texts, exits, classes], and is zero for the exits after `layer`.
        """


def is_settled(confidences: Array, thresholds: Array) -> Array:
    """The exit test: a text leaves when its answer to every question reaches its threshold.

    Both arguments are [..., questions]. Softmax can round to exactly 1, and a threshold of 1 must
    still mean "never".
    """
    thresholds = thresholds.astype(confidences.dtype)
    return ((confidences >= thresholds) & (thresholds < 1)).all(-1)


@dataclasses.dataclass(frozen=True, eq=False)
class ExitPolicy:
    """Leave at the first exit whose confidence reaches its threshold (section 3.3).

    An axis of length 1 holds for every domain, exit or class.
    """

    thresholds: Array  # [domains, exits, classes], by the class that the exit answers.
    # [domains, exits]. Under these, an exit's confidence is its chance of agreeing with the last
    # exit. The threshold applies to that chance, and the answer's probabilities are unchanged.
    inverse_temperatures: Array
    # [exits]: the work that leaving there saves for each token, where a text of the usual length
    # saves 1 at exit 0. A text may risk disagreeing in proportion to its saving. 0 turns this off.
    savings: Array
    # What meets the thresholds in place of confidence. Under jit, a score is part of the program.
    score: Score | None = dataclasses.field(default=None, metadata={"static": True})

    @classmethod
    def of(
        cls,
        thresholds: Any,
        inverse_temperatures: Any = 1.0,
        savings: Any = 0.0,
        score: Score | None = None,
    ) -> "ExitPolicy":
        """Leading axes may be left out."""
        return cls(
            np.array(thresholds, float, ndmin=3),
            np.array(inverse_temperatures, float, ndmin=2),
            np.array(savings, float, ndmin=1),
            score,
        )

    def widened(self, shape: tuple[int, int, int]) -> "ExitPolicy":
        """In float32, with every axis at its full length."""
        domains, exits, _ = shape
        return ExitPolicy(
            np.broadcast_to(self.thresholds, shape).astype(np.float32),
            np.broadcast_to(self.inverse_temperatures, (domains, exits)).astype(np.float32),
            np.broadcast_to(self.savings, exits).astype(np.float32),
            self.score,
        )

    def of_domains(self, domains: Array) -> "ExitPolicy":
        """With one row for each of these domains."""
        return ExitPolicy(
            _at(self.thresholds, domains),
            _at(self.inverse_temperatures, domains),
            self.savings,
            self.score,
        )

    def should_exit(self, probabilities: Array, layer: Array) -> Array:
        """For one class a text, one domain and texts of the usual length. See `for_texts`."""
        applied = _AppliedPolicy(self.thresholds, self.inverse_temperatures, ONE_CLASS, self.score)
        return applied.should_exit(probabilities, layer)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ExitPolicy) and rule_to_json(self) == rule_to_json(other)

    def __hash__(self) -> int:
        return hash(self.thresholds.tobytes())


class _AppliedPolicy(NamedTuple):
    """A policy with a row for each text, in place of each domain."""

    thresholds: Array  # [texts, exits, classes]
    inverse_temperatures: Array  # [texts, exits]
    label_space: LabelSpace
    score: Score | None

    def should_exit(self, probabilities: Array, layer: Array) -> Array:
        xp = probabilities.__array_namespace__()
        thresholds = _at(self.thresholds.swapaxes(0, 1), layer)  # [texts, classes]
        inverse_temperatures = _at(self.inverse_temperatures.T, layer)  # [texts]
        options = self.label_space.as_questions(probabilities[:, layer])
        chances = tempered(options, inverse_temperatures[:, None])  # [texts, questions, options]
        classes = self.label_space.class_of(chances.argmax(-1))  # [texts, questions]
        by_class = xp.broadcast_to(thresholds, probabilities[:, layer].shape)
        scores = self._scores(self.score, probabilities, layer) if self.score else chances.max(-1)
        return is_settled(scores, xp.take_along_axis(by_class, classes, axis=-1))

    def _scores(self, score: Score, probabilities: Array, layer: Array) -> Array:
        options = self.label_space.as_questions(probabilities)  # [texts, exits, questions, options]
        return score(tempered(options, self.inverse_temperatures[:, :, None]), layer)


@dataclasses.dataclass(frozen=True)
class Patience:
    """PABEE: leave once `patience` exits in a row have repeated the answer before them."""

    patience: int

    def should_exit(self, probabilities: Array, layer: Array) -> Array:
        answers, layers = probabilities.argmax(-1), np.arange(probabilities.shape[1])
        is_recent = (layers >= layer - self.patience) & (layers <= layer)
        agrees = answers == answers[:, layer, None]
        return (agrees | ~is_recent).all(-1) & (layer >= self.patience)


FULL_DEPTH = ExitPolicy.of(1.0)

StoredRule = ExitPolicy | Patience


def _at(table: Array, index: Array) -> Array:
    """Indexes a first axis which may have length 1, and then holds for every index."""
    return table[index % len(table)]


def tempered(probabilities: Array, inverse_temperatures: Array) -> Array:
    """The probabilities [..., options] that logits `inverse_temperatures` times as large give."""
    power = inverse_temperatures[..., None].astype(probabilities.dtype)
    weights = (probabilities / probabilities.max(-1, keepdims=True).clip(_TINY)) ** power
    normalised = weights / weights.sum(-1, keepdims=True).clip(_TINY)
    return probabilities.__array_namespace__().where(power == 1, probabilities, normalised)


def eased(thresholds: Array, savings: Array) -> Array:
    """Thresholds whose odds of disagreeing are `savings` times as large. 0 and 1 do not move."""
    lowered = thresholds / (thresholds + (1 - thresholds) * savings).clip(_TINY)
    return savings.__array_namespace__().where(savings > 0, lowered, thresholds)


def for_texts(
    rule: R, domains: Array, lengths: Array, label_space: LabelSpace = ONE_CLASS
) -> R | _AppliedPolicy:
    """The rule as it applies to texts of those domains [texts], with first chunks of `lengths`."""
    if not isinstance(rule, ExitPolicy):
        return rule
    by_text = rule.of_domains(domains)
    savings = lengths[:, None, None] * rule.savings[:, None]  # [texts, exits, 1]
    thresholds = eased(by_text.thresholds, savings)
    return _AppliedPolicy(thresholds, by_text.inverse_temperatures, label_space, rule.score)


def exit_indices(rule: ExitRule, probabilities: np.ndarray) -> np.ndarray:
    """Each text's exit, from 0, read off a full pass [texts, exits, classes]."""
    texts, exits, _ = probabilities.shape
    leaves_early = [rule.should_exit(probabilities, index) for index in range(exits - 1)]
    return np.argmax([*leaves_early, np.ones(texts, bool)], axis=0)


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
    """As docs/reference.md has `exit_rule`. The kind says along which axes the thresholds vary."""
    if isinstance(rule, Patience):
        return {"kind": "patience", "patience": rule.patience}
    table, flat = rule.thresholds, rule.thresholds.ravel().tolist()
    domains, exits, _ = table.shape
    stored: dict[str, Any] = {"kind": "table", "confidences": table.tolist()}
    if table.size == 1:
        stored = {"kind": "threshold", "confidence": flat[0]}
    elif table.size == domains:
        stored = {"kind": "thresholds", "confidences": flat}
    elif table.size == exits:
        stored = {"kind": "layer_thresholds", "confidences": flat[:-1]}
    if rule.score:  # An older release refuses this kind, where it would ignore a new field.
        named = {"score": rule.score.name, "registered": rule.score.is_registered}
        stored = {"kind": "score", **named, "thresholds": stored}
    if (rule.inverse_temperatures != 1).any():
        stored["sharpness"] = rule.inverse_temperatures.tolist()
    if rule.savings.any():
        stored["saving"] = rule.savings.tolist()
    return stored


def rule_from_json(stored: dict[str, Any]) -> StoredRule:
    match stored["kind"]:
        case "patience":
            return Patience(stored["patience"])
        case "score":
            table = cast(ExitPolicy, rule_from_json(stored["thresholds"])).thresholds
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
    score = stored_score(stored["score"], stored["registered"]) if "score" in stored else None
    return ExitPolicy.of(table, stored.get("sharpness", 1), stored.get("saving", 0), score)
