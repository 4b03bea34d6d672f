"""What a full pass gives."""

from typing import NamedTuple

import numpy as np

from dadee_jax.exits.rules import StoredRule, exit_indices, for_texts


class ExitOutputs(NamedTuple):
    logits: np.ndarray  # [texts, exits, classes]
    features: np.ndarray  # [sampled texts, layers, size]
    domains: np.ndarray  # [texts]

    @classmethod
    def of(cls, logits: np.ndarray, domains: np.ndarray) -> "ExitOutputs":
        """Without features."""
        return cls(logits, np.empty(0), domains)

    @property
    def probabilities(self) -> np.ndarray:
        from scipy.special import softmax  # Slow to import.

        return softmax(self.logits, axis=-1)

    @property
    def answers(self) -> np.ndarray:
        """Each text's class at full depth."""
        return self.logits[:, -1].argmax(-1)

    def under(self, rule: StoredRule) -> tuple[np.ndarray, np.ndarray]:
        """Each text's probabilities at the exit where it leaves, and that exit, from 0."""
        probabilities = self.probabilities
        exits = exit_indices(for_texts(rule, self.domains), probabilities)
        return probabilities[np.arange(len(exits)), exits], exits
