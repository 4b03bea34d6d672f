"""Finds the pairs that share a text, such as one query with each of its candidates.

A model can know such a pair by its kin, so only a fit without them shows how it answers a new one.
"""

from collections import Counter

import numpy as np

from dadee_jax.data.tokens import Tokens

# A text that is in a larger share of the pairs is part of the task, and new pairs will have it too.
_LARGEST_SHARE = 0.05


def families(tokens: Tokens) -> np.ndarray:
    """[texts]: numbers from 0, in the order of first appearance. A single text has no kin.

    A pair belongs with whichever of its two texts is in more pairs.
    """
    if not tokens.is_pair.any():
        return np.arange(len(tokens))
    halves = {
        row: [half.tobytes() for half in np.split(tokens[row], [tokens.second_starts[row]])]
        for row in np.flatnonzero(tokens.is_pair).tolist()
    }
    holders = Counter(half for both in halves.values() for half in both)
    numbers: dict[bytes | int, int] = {}

    def number(row: int) -> int:
        shared = [x for x in halves.get(row, ()) if holders[x] <= _LARGEST_SHARE * len(tokens)]
        return numbers.setdefault(max(shared, key=holders.__getitem__, default=row), len(numbers))

    return np.array([number(row) for row in range(len(tokens))], int)


def is_first_of_family(tokens: Tokens) -> np.ndarray:
    """[texts]. Kin change their answers together, so only one of them is independent evidence."""
    _, firsts = np.unique(families(tokens), return_index=True)
    return np.isin(np.arange(len(tokens)), firsts)
