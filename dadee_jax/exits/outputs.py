"""What a full pass gives."""

from typing import NamedTuple

import numpy as np

from dadee_jax.data.chunking import Chunking
from dadee_jax.data.label_space import ONE_CLASS, LabelSpace
from dadee_jax.data.tokens import Tokens
from dadee_jax.exits.rules import ExitRule, exit_indices, for_texts


class ExitOutputs(NamedTuple):
    logits: np.ndarray  # [texts, exits, classes]
    features: np.ndarray  # [sampled texts, layers, size]
    domains: np.ndarray  # [texts]
    lengths: np.ndarray  # [texts], in tokens.
    label_space: LabelSpace = ONE_CLASS
    chunking: Chunking | None = None

    @classmethod
    def of(cls, logits: np.ndarray, tokens: Tokens, label_space: LabelSpace) -> "ExitOutputs":
        """Without features."""
        return cls(
            logits, np.empty(0), tokens.domains, tokens.lengths, label_space, tokens.chunking
        )

    def take(self, rows: np.ndarray) -> "ExitOutputs":
        return self._replace(
            logits=self.logits[rows], domains=self.domains[rows], lengths=self.lengths[rows]
        )

    @property
    def probabilities(self) -> np.ndarray:
        return np.asarray(self.label_space.probabilities(self.logits))

    @property
    def answers(self) -> np.ndarray:
        """Each text's class or labels at full depth."""
        return self.answers_at(-1)

    def answers_at(self, index: int) -> np.ndarray:
        return self.label_space.answers_of_logits(self.logits[:, index])

    def under(self, rule: ExitRule) -> tuple[np.ndarray, np.ndarray]:
        """Each text's probabilities at the exit where it leaves, and that exit, from 0."""
        probabilities = self.probabilities
        lengths = self.lengths.clip(max=self.chunking.size) if self.chunking else self.lengths
        applied = for_texts(rule, self.domains, lengths, self.label_space)
        exits = exit_indices(applied, probabilities)
        return probabilities[np.arange(len(exits)), exits], exits

    def as_if_unseen(self, held_out_logits: np.ndarray) -> "ExitOutputs":
        """For scoring texts whose labels the model has learnt.

        `held_out_logits` [texts, classes] come from a fit without those labels. Wherever an exit
        agrees with the last exit, it gets that fit's answer instead, at its own confidence. An
        exit that disagrees keeps its answer, so early exit's changes still count.
        """
        space = self.label_space
        logits = space.logits_as_questions(self.logits)  # [texts, exits, questions, options]
        own = logits.argmax(-1, keepdims=True)
        unseen = space.logits_as_questions(held_out_logits).argmax(-1, keepdims=True)[:, None]
        wanted = np.where(own == own[:, -1:], unseen, own)
        swapped = logits.copy()
        np.put_along_axis(swapped, own, np.take_along_axis(logits, wanted, -1), -1)
        np.put_along_axis(swapped, wanted, np.take_along_axis(logits, own, -1), -1)
        return self._replace(logits=space.logits_from_questions(swapped))
