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
    """`features` and `signs` are functions, so a frozen encoder runs only if they are needed."""

    tokens: Tokens
    labels: Any = None  # [texts] or [texts, labels], for texts whose labels may be learnt.
    features: Any = None  # Takes a layer's index to its pooled features [texts, size].
    signs: Any = None  # Gives each text's `Encoded.signs`, from the same pass.
    first_features: Any = None  # Like `features`, of each text's first chunk alone.

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def domains(self) -> np.ndarray:
        return self.tokens.domains

    def take(self, rows: np.ndarray) -> "Texts":
        return Texts(
            self.tokens.subset(rows),
            None if self.labels is None else self.labels[rows],
            lambda layer: self.features(layer)[rows],
            lambda: self.signs()[rows],
            lambda layer: self.first_features(layer)[rows],
        )

    def none(self) -> "Texts":
        return self.take(np.arange(0))

    def in_domains(self, domains: np.ndarray | int) -> "Texts":
        return dataclasses.replace(self, tokens=self.tokens.in_domains(domains))


def joined(*parts: Texts) -> Texts:
    """All the parts in order, without labels."""
    return Texts(
        functools.reduce(Tokens.joined, (part.tokens for part in parts)),
        None,
        lambda layer: np.concatenate([part.features(layer) for part in parts]),
        lambda: np.concatenate([part.signs() for part in parts]),
        lambda layer: np.concatenate([part.first_features(layer) for part in parts]),
    )


def with_features(tokens: Tokens, labels: Any, encode: Callable[[Tokens], Encoded]) -> Texts:
    """`encode` runs once, when a feature is first asked for."""
    encoded = functools.cache(lambda: encode(tokens))
    return Texts(
        tokens,
        labels,
        lambda layer: encoded().features[:, layer],
        lambda: encoded().signs,
        lambda layer: encoded().first_features[:, layer],
    )
