"""Makes seeded splits that keep all copies of a text on one side."""

import hashlib
from collections.abc import Sequence

import numpy as np

from dadee_jax.data.examples import Example


def text_hash(example: Example) -> int:
    """Returns a hash that ignores case and spacing."""
    return int.from_bytes(text_digests([example.text], [example.text_pair]))


def text_digests(texts: Sequence[str], pairs: Sequence[str | None]) -> bytes:
    """Returns the eight bytes of each `text_hash`."""
    seconds = _single_spaced([pair or "" for pair in pairs]) if any(pairs) else [""] * len(pairs)
    blank, digests = hashlib.blake2b(digest_size=8), []
    for first, second in zip(_single_spaced(texts), seconds, strict=True):
        digest = blank.copy()  # Copying is faster than making a new hash.
        digest.update(f"{first}\n{second}".casefold().encode())
        digests.append(digest.digest())
    return b"".join(digests)


def _single_spaced(texts: Sequence[str]) -> Sequence[str]:
    """Collapses whitespace. That is slow and most texts need none, so it checks first."""
    joined = " ".join(["", *texts, ""])
    if joined.isascii() and not any(x in joined for x in ("  ", *"\t\n\v\f\r\x1c\x1d\x1e\x1f")):
        return texts
    return [" ".join(text.split()) for text in texts]


def draws(hashes: np.ndarray, seed: int, purpose: str) -> np.ndarray:
    """Returns a number in [0, 1) for each text, which depends on that text alone (SplitMix64)."""
    salt = hashlib.blake2b(f"{purpose} {seed}".encode(), digest_size=8).digest()
    bits = hashes + np.uint64(int.from_bytes(salt))
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ (bits >> 31)) >> 11) / 2**53


def strata(labels: np.ndarray) -> np.ndarray:
    """Returns each text's class. Of several labels it is the rarest, and none is a class too."""
    if labels.ndim == 1:
        return labels
    order = np.argsort(labels.sum(0), kind="stable")
    return np.c_[labels[:, order], np.ones(len(labels), labels.dtype)].argmax(1)


def stratified_split(
    hashes: np.ndarray, labels: np.ndarray, fraction: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns training and validation rows, each with a distinct text of every class."""
    distinct, firsts, groups = np.unique(hashes, return_index=True, return_inverse=True)
    order = np.argsort(draws(distinct, seed, "validation"), kind="stable")
    held_out = np.zeros(len(distinct), bool)
    for label in np.unique(labels):
        members = order[labels[firsts][order] == label]
        held_out[members[: min(max(round(fraction * len(members)), 1), len(members) - 1)]] = True
    return np.flatnonzero(~held_out[groups]), np.flatnonzero(held_out[groups])


def stratified_sample(
    rows: np.ndarray, hashes: np.ndarray, labels: np.ndarray, limit: int | None, seed: int
) -> np.ndarray:
    """Returns at most `limit` of `rows`, in the classes' proportions, starting with one of each."""
    if limit is None or len(rows) <= limit:
        return rows
    mixed = shuffled(rows, hashes, seed)
    depth = np.empty(len(rows))
    for label in np.unique(labels[rows]):
        members = labels[mixed] == label
        depth[members] = np.arange(members.sum()) / members.sum()
    return np.sort(mixed[np.argsort(depth, kind="stable")[:limit]])


def hash_split(
    hashes: np.ndarray, fraction: float, limit: int, seed: int, purpose: str = "test"
) -> tuple[np.ndarray, np.ndarray]:
    """Returns rows to adapt on, and about `fraction` (at most `limit`) held out, without labels."""
    drawn = draws(hashes, seed, purpose)
    cut = fraction if len(drawn) <= limit else min(fraction, np.partition(drawn, limit)[limit])
    # A handful of texts may all fall on one side of the cut.
    held_out = (drawn < min(cut, drawn.max())) | (drawn == drawn.min())
    return np.flatnonzero(~held_out), np.flatnonzero(held_out)


def sample(rows: np.ndarray, hashes: np.ndarray, limit: int | None, seed: int) -> np.ndarray:
    """Returns at most `limit` of `rows`, in file order."""
    if limit is None or len(rows) <= limit:
        return rows
    return np.sort(shuffled(rows, hashes, seed)[:limit])


def sample_by_turns(
    rows: np.ndarray, hashes: np.ndarray, groups: np.ndarray, limit: int, seed: int
) -> np.ndarray:
    """Samples as `sample` does, but the groups take turns, so large ones lose rows first."""
    return rows if len(rows) <= limit else np.sort(by_turns(rows, hashes, groups, seed)[:limit])


def by_turns(rows: np.ndarray, hashes: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    """Shuffles the rows of each group, and deals them out with the groups in turn."""
    mixed = shuffled(rows, hashes, seed)
    by_group = mixed[np.argsort(groups[mixed], kind="stable")]
    turns = np.arange(len(rows)) - np.searchsorted(groups[by_group], groups[by_group])
    return by_group[np.argsort(turns, kind="stable")]


def shuffled(rows: np.ndarray, hashes: np.ndarray, seed: int) -> np.ndarray:
    return rows[np.argsort(draws(hashes[rows], seed, "sample"), kind="stable")]


def evenly_spaced(count: int, limit: int) -> np.ndarray:
    """Picks at most `limit` of `count` rows evenly, since files are often sorted by class."""
    return np.linspace(0, count, min(count, limit), endpoint=False).astype(int)
