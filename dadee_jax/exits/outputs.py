"""What a full pass gives."""

from typing import NamedTuple

import numpy as np

from dadee_jax.data.tokens import Tokens
from dadee_jax.evaluation.answers import to_probabilities
from dadee_jax.exits.rules import StoredRule, exit_indices, for_texts


class ExitOutputs(NamedTuple):
    logits: np.ndarray  # [texts, exits, classes]
    features: np.ndarray  # [sampled texts, layers, size]
    domains: np.ndarray  # [texts]
    lengths: np.ndarray  # [texts], in tokens.
    multi_label: bool = False

    @classmethod
    def of(cls, logits: np.ndarray, tokens: Tokens, multi_label: bool = False) -> "ExitOutputs":
        """Without features."""
        return cls(logits, np.empty(0), tokens.domains, tokens.lengths, multi_label)

    def take(self, rows: np.ndarray) -> "ExitOutputs":
        by_text = {name: getattr(self, name)[rows] for name in ("logits", "domains", "lengths")}
        return self._replace(**by_text)

    @property
    def probabilities(self) -> np.ndarray:
        return to_probabilities(self.logits, self.multi_label)

    @property
    def answers(self) -> np.ndarray:
        """Each text's class or labels at full depth."""
        return self.answers_at(-1)

    def answers_at(self, index: int) -> np.ndarray:
        logits = self.logits[:, index]
        return (logits > 0).astype(int) if self.multi_label else logits.argmax(-1)

    def under(self, rule: StoredRule) -> tuple[np.ndarray, np.ndarray]:
        """Each text's probabilities at the exit where it leaves, and that exit, from 0."""
        probabilities = self.probabilities
        own = for_texts(rule, self.domains, self.lengths, self.multi_label)
        exits = exit_indices(own, probabilities)
        return probabilities[np.arange(len(exits)), exits], exits
