"""The two kinds of task: one class for a text, or any number of labels.

Both are *questions* with *options*. One class is a single question whose options are the classes.
Several labels are one question each, with the options no and yes. Code that works on
[..., questions, options] therefore serves both.

A model has one logit for each class or label. An answer is an index [texts] for one class, and a
row of 0 and 1 [texts, labels] for several labels. In both, -1 is unknown. Arrays may be NumPy's or
JAX's, except where a signature says NumPy.
"""

import abc
import dataclasses
from typing import Any

import numpy as np

Array = Any


class LabelSpace(abc.ABC):
    @abc.abstractmethod
    def probabilities(self, logits: Array) -> Array:
        """[..., classes], from a model's logits."""

    @abc.abstractmethod
    def as_questions(self, probabilities: Array) -> Array:
        """Each option's probability [..., questions, options], from [..., classes]."""

    @abc.abstractmethod
    def logits_as_questions(self, logits: Array) -> Array:
        """Logits [..., questions, options] whose softmax is `as_questions`."""

    @abc.abstractmethod
    def logits_from_questions(self, logits: np.ndarray) -> np.ndarray:
        """A model's logits [..., classes], from [..., questions, options]."""

    @abc.abstractmethod
    def chosen_options(self, answers: np.ndarray) -> np.ndarray:
        """Each question's option [texts, questions], from answers or labels."""

    @abc.abstractmethod
    def answers(self, probabilities: np.ndarray) -> np.ndarray:
        """The likeliest class or labels."""

    @abc.abstractmethod
    def answers_of_logits(self, logits: np.ndarray) -> np.ndarray:
        """The same from logits, which do not round to a tie as probabilities can."""

    @abc.abstractmethod
    def class_of(self, options: Array) -> Array:
        """The class or label that each of the chosen options [..., questions] speaks of."""

    @abc.abstractmethod
    def centred(self, logits: np.ndarray) -> np.ndarray:
        """The logits without any offset that changes no probability."""

    @abc.abstractmethod
    def unknown(self, texts: int, classes: int) -> np.ndarray:
        """Labels for texts that have none."""

    def confidence(self, probabilities: Array) -> Array:
        """The probability of the answer to the least certain question."""
        return self.as_questions(probabilities).max(-1).min(-1)

    def shape(self, classes: int) -> tuple[int, int]:
        """The number of questions, and of options in each."""
        questions, options = self.as_questions(np.zeros(classes)).shape
        return questions, options

    def option_weights(self, labels: np.ndarray, classes: int, mode: str) -> np.ndarray:
        """[questions, options]: the `class_weights` of each question."""
        _, options = self.shape(classes)
        return np.stack([class_weights(x, options, mode) for x in self.chosen_options(labels).T])


@dataclasses.dataclass(frozen=True)
class OneClass(LabelSpace):
    def probabilities(self, logits: Array) -> Array:
        weights = logits.__array_namespace__().exp(logits - logits.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True)

    def as_questions(self, probabilities: Array) -> Array:
        return probabilities[..., None, :]

    def logits_as_questions(self, logits: Array) -> Array:
        return logits[..., None, :]

    def logits_from_questions(self, logits: np.ndarray) -> np.ndarray:
        return logits[..., 0, :]

    def chosen_options(self, answers: np.ndarray) -> np.ndarray:
        return answers[:, None]

    def answers(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities.argmax(-1)

    def answers_of_logits(self, logits: np.ndarray) -> np.ndarray:
        return logits.argmax(-1)

    def class_of(self, options: Array) -> Array:
        return options

    def centred(self, logits: np.ndarray) -> np.ndarray:
        return logits - logits.mean(-1, keepdims=True)

    def unknown(self, texts: int, classes: int) -> np.ndarray:
        return np.full(texts, -1)


@dataclasses.dataclass(frozen=True)
class SeveralLabels(LabelSpace):
    """Each logit is the log-odds of one label."""

    def probabilities(self, logits: Array) -> Array:
        return ONE_CLASS.probabilities(self.logits_as_questions(logits))[..., 1]

    def as_questions(self, probabilities: Array) -> Array:
        return probabilities.__array_namespace__().stack([1 - probabilities, probabilities], -1)

    def logits_as_questions(self, logits: Array) -> Array:
        xp = logits.__array_namespace__()
        return xp.stack([xp.zeros_like(logits), logits], -1)

    def logits_from_questions(self, logits: np.ndarray) -> np.ndarray:
        return logits[..., 1] - logits[..., 0]

    def chosen_options(self, answers: np.ndarray) -> np.ndarray:
        return answers

    def answers(self, probabilities: np.ndarray) -> np.ndarray:
        return (probabilities > 0.5).astype(int)

    def answers_of_logits(self, logits: np.ndarray) -> np.ndarray:
        return (logits > 0).astype(int)

    def class_of(self, options: Array) -> Array:
        xp = options.__array_namespace__()
        return xp.broadcast_to(xp.arange(options.shape[-1]), options.shape)

    def centred(self, logits: np.ndarray) -> np.ndarray:
        return logits

    def unknown(self, texts: int, classes: int) -> np.ndarray:
        return np.full((texts, classes), -1)


ONE_CLASS, SEVERAL_LABELS = OneClass(), SeveralLabels()


def label_space(multi_label: bool) -> LabelSpace:
    """From the flag that files and users state."""
    return SEVERAL_LABELS if multi_label else ONE_CLASS


def class_weights(labels: np.ndarray, num_classes: int, mode: str) -> np.ndarray:
    """[classes]. With "balanced", every class weighs the same in total, and the mean is 1."""
    if mode == "none":
        return np.ones(num_classes, np.float32)
    counts = np.maximum(np.bincount(labels, minlength=num_classes), 1)
    return (len(labels) / (num_classes * counts)).astype(np.float32)
