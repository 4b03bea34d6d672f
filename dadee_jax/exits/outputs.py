"""What a full pass gives."""

from typing import NamedTuple

import numpy as np


class ExitOutputs(NamedTuple):
    logits: np.ndarray  # [texts, exits, classes]
    features: np.ndarray  # [sampled texts, layers, size]
    domains: np.ndarray | None = None  # Of each text, for a model that has many.

    @property
    def probabilities(self) -> np.ndarray:
        from scipy.special import softmax  # Slow to import.

        return softmax(self.logits, axis=-1)
