"""The texts that training sees. The labels of the target and test files have no way in."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dadee_jax.data.tokens import Tokens
from dadee_jax.engine.frozen import Encoded


@dataclasses.dataclass(frozen=True, eq=False)
class Texts:
    tokens: Tokens
    labels: Any = None  # [texts], for texts whose labels may be learnt.
    # A layer's pooled features [texts, size] from the pretrained encoder, computed on first use.
    features: Any = None
    signs: Any = None  # This gives each text's `Encoded.signs`, from the same pass.

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def domains(self) -> np.ndarray:
        return self.tokens.domains

    def take(self, rows: np.ndarray) -> "Texts":
        labels = None if self.labels is None else self.labels[rows]
        found = (lambda layer: self.features(layer)[rows]), lambda: self.signs()[rows]
        return Texts(self.tokens.subset(rows), labels, *found)

    def joined(self, other: "Texts") -> "Texts":
        """Both together, without labels."""
        return Texts(
            self.tokens.joined(other.tokens),
            None,
            lambda layer: np.r_[self.features(layer), other.features(layer)],
            lambda: np.r_[self.signs(), other.signs()],
        )

    def in_domain(self, domain: int) -> "Texts":
        return dataclasses.replace(self, tokens=self.tokens.in_domains(domain))


def with_features(tokens: Tokens, labels: Any, encode: Callable[[Tokens], Encoded]) -> Texts:
    """`encode` runs only if a feature is asked for."""
    found = functools.cache(lambda: encode(tokens))
    return Texts(tokens, labels, lambda layer: found().features[:, layer], lambda: found().signs)
