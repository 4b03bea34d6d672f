"""TF-IDF over tokens and pairs of tokens, which the exit before the first layer reads."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dadee_jax.data.tokens import Tokens

MOST_NGRAMS = 100_000
SHIFT = 32  # A pair's key has its first token, plus one, above its second.


class Vocabulary(NamedTuple):
    keys: np.ndarray  # Ascending.
    idf: np.ndarray

    @classmethod
    def of(cls, *tables: Tokens, limit: int = MOST_NGRAMS) -> "Vocabulary":
        """The commonest n-grams that occur in at least two texts."""
        found = [np.unique(keys) for table in tables for keys in _keys_by_text(table)]
        keys, counts = np.unique(np.concatenate(found), return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[: min(limit, max(1, (counts > 1).sum()))]
        kept = np.sort(commonest)
        idf = 1 + np.log((1 + len(found)) / (1 + counts[kept]))
        return cls(keys[kept], idf.astype(np.float32))

    @classmethod
    def from_arrays(cls, arrays: dict[str, Any]) -> "Vocabulary":
        first, second = np.asarray(arrays["tokens"], np.int64).T
        return cls((first + 1) << SHIFT | second, np.asarray(arrays["idf"]))

    def arrays(self) -> dict[str, np.ndarray]:
        """For a checkpoint, which has no 64-bit numbers. A single token's first id is -1."""
        first, second = np.divmod(self.keys, 1 << SHIFT)
        return {"tokens": np.stack([first - 1, second], 1).astype(np.int32), "idf": self.idf}

    def vectors(self, tokens: Tokens) -> sparse.csr_matrix:
        """[texts, n-grams]: the idf of each that a text holds, scaled to unit length."""
        columns, values = [np.empty(0, np.int64)], [np.empty(0, np.float32)]
        for keys in _keys_by_text(tokens):
            places = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
            columns.append(known := np.unique(places[self.keys[places] == keys]))
            values.append(self.idf[known] / np.linalg.norm(self.idf[known]))
        ends = np.cumsum([len(x) for x in columns])
        content = np.concatenate(values), np.concatenate(columns), ends
        return sparse.csr_matrix(content, (len(tokens), len(self.keys)))


def _keys_by_text(tokens: Tokens) -> Iterator[np.ndarray]:
    for index in range(len(tokens)):
        ids = tokens[index].astype(np.int64)
        yield np.concatenate([ids, (ids[:-1] + 1) << SHIFT | ids[1:]])
