"""The two kinds of answer: one class for a text, or any number of labels.

One class is an index [texts], and several labels are a row of 0 and 1 [texts, labels]. In both, -1
is unknown. A model has one logit for each class or label. Arrays may be NumPy's or JAX's.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

Array = Any


def to_probabilities(logits: np.ndarray, multi_label: bool) -> np.ndarray:
    from scipy.special import expit, softmax  # Slow to import.

    return expit(logits) if multi_label else softmax(logits, axis=-1)


def choices(probabilities: Array, multi_label: bool) -> Array:
    """[..., questions, options]: one question of many options, or a no and a yes for each label."""
    if multi_label:
        return probabilities.__array_namespace__().stack([1 - probabilities, probabilities], -1)
    return probabilities[..., None, :]


def choice_logits(logits: np.ndarray, multi_label: bool) -> np.ndarray:
    """[..., questions, options]: logits whose softmax is `choices`."""
    return np.stack([0 * logits, logits], -1) if multi_label else logits[..., None, :]


def joined_logits(questions: Sequence[np.ndarray], multi_label: bool) -> np.ndarray:
    """A model's logits from each question's own [..., options]."""
    return np.stack([x[..., 1] - x[..., 0] for x in questions], -1) if multi_label else questions[0]


def likeliest(probabilities: np.ndarray, multi_label: bool) -> np.ndarray:
    return (probabilities > 0.5).astype(int) if multi_label else probabilities.argmax(-1)


def confidence(probabilities: np.ndarray, multi_label: bool) -> np.ndarray:
    """The probability of the likeliest class, or of the least certain label's likelier side."""
    return choices(probabilities, multi_label).max(-1).min(-1)


def confidence_in(answers: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """The same for given answers, which a promise may have taken from the likeliest."""
    if answers.ndim == 2:
        return np.where(answers > 0, probabilities, 1 - probabilities).min(-1)
    return probabilities[np.arange(len(answers)), answers]


def memberships(answers: np.ndarray, classes: int) -> np.ndarray:
    """[texts, classes]: whether each text has each class or label."""
    return answers > 0 if answers.ndim == 2 else answers[:, None] == np.arange(classes)


def alike(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Which texts have wholly the same answer."""
    return _whole(first == second)


def is_known(labels: np.ndarray) -> np.ndarray:
    return _whole(labels >= 0)


def named(answers: np.ndarray, names: Sequence[str]) -> list[Any]:
    """Each text's class, or its list of labels, or None."""
    table = np.array([*names, None], object)
    if answers.ndim == 1:
        return list(table[answers])
    return [None if row[0] < 0 else list(table[:-1][row > 0]) for row in answers]


def as_text(answer: str | list[str] | None) -> str:
    """One of `named`, for a table."""
    return (", ".join(answer) or "(none)") if isinstance(answer, list) else answer or "-"


def _whole(holds: Array) -> np.ndarray:
    return holds.all(1) if holds.ndim == 2 else holds
