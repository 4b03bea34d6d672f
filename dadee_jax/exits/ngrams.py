"""TF-IDF over tokens and pairs of tokens, which the exit before the first layer reads."""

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
        """The commonest n-grams that occur in at least two texts, and not as part of one phrase.

        A list of the others would give away any phrase that near-duplicate texts share.
        """
        found = [_in_context(table[row]) for table in tables for row in range(len(table))]
        every, before, after = np.concatenate(found, axis=1)
        keys, places, counts = np.unique(every, return_inverse=True, return_counts=True)
        in_phrase = np.minimum(*(_commonest(places, x) for x in (before, after))) > counts / 2
        usable = np.where(in_phrase, 0, counts)
        kept = np.sort(np.argsort(-usable, kind="stable")[: min(limit, (usable > 1).sum())])
        if len(kept) == 0:  # Any one token keeps the weights from being empty.
            return cls(np.zeros(1, np.int64), np.ones(1, np.float32))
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
        for keys in (_keys(tokens[row]) for row in range(len(tokens))):
            places = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
            columns.append(known := np.unique(places[self.keys[places] == keys]))
            values.append(self.idf[known] / np.linalg.norm(self.idf[known]))
        ends = np.cumsum([len(x) for x in columns])
        content = np.concatenate(values), np.concatenate(columns), ends
        return sparse.csr_matrix(content, (len(tokens), len(self.keys)))


def _keys(ids: np.ndarray) -> np.ndarray:
    """Those of the tokens, and then those of the pairs."""
    ids = ids.astype(np.int64)
    return np.concatenate([ids, (ids[:-1] + 1) << SHIFT | ids[1:]])


def _in_context(ids: np.ndarray) -> np.ndarray:
    """[3, n-grams]: each key of a text once, with the token before it and the token after it."""
    padded = np.r_[0, ids + 1, 0]
    before, after = np.r_[padded[:-2], padded[:-3]], np.r_[padded[2:], padded[3:]]
    keys, firsts = np.unique(_keys(ids), return_index=True)
    return np.stack([keys, before[firsts], after[firsts]])


def _commonest(places: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """For each n-gram, how many texts have its commonest neighbour."""
    pairs, counts = np.unique(places << SHIFT | neighbours, return_counts=True)
    return np.maximum.reduceat(counts, np.flatnonzero(np.diff(pairs >> SHIFT, prepend=-1)))
