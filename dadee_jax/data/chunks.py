"""Splits texts into the chunks that `chunking.py` describes, and puts their results together."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from more_itertools import constrained_batches

from dadee_jax.data.chunking import Span
from dadee_jax.data.tokens import Tokens


class Chunks(NamedTuple):
    """Every chunk of some texts, by text, and each text's first chunk before its others."""

    tokens: Tokens  # Each chunk as a text of its own.
    texts: np.ndarray  # [chunks]: the index of each one's text.
    firsts: np.ndarray  # [texts]: the index of each one's first chunk.
    shares: np.ndarray  # [chunks]: each one's weight in its text.
    spans: Span | None  # None if every text is one chunk.

    @classmethod
    def of(cls, tokens: Tokens) -> "Chunks":
        counts = chunk_counts(tokens)
        texts, firsts = np.repeat(np.arange(len(tokens)), counts), np.cumsum(counts) - counts
        if tokens.chunking is None or len(texts) == len(tokens):
            return cls(tokens, texts, firsts, np.ones(len(texts), np.float32), None)
        spans = tokens.chunking.span(tokens.lengths[texts], np.arange(len(texts)) - firsts[texts])
        pieces: list[np.ndarray] = []
        for text, leading, start, inner, trailing, _ in zip(texts, *spans, strict=True):
            ids = tokens[text]
            pieces += ids[:leading], ids[start : start + inner], ids[len(ids) - trailing :]
        lengths = (spans.leading + spans.inner + spans.trailing).astype(np.int32)
        as_texts = Tokens(
            ids=np.concatenate(pieces),
            starts=np.cumsum(lengths, dtype=np.int64) - lengths,
            lengths=lengths,
            second_starts=lengths,
            truncated=tokens.truncated[texts],
            domains=tokens.domains[texts],
        )
        shares = (spans.own / tokens.lengths[texts]).astype(np.float32)
        return cls(as_texts, texts, firsts, shares, spans)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Takes `values` [chunks, ...] to their weighted means [texts, ...], in the same type."""
        if self.spans is None:
            return values
        weighted = (values.T * self.shares).T
        return np.asarray(np.add.reduceat(weighted, self.firsts), values.dtype)

    def by_token(self, values: list[np.ndarray]) -> list[np.ndarray]:
        """Takes an array [tokens, ...] for each chunk to one for each text, in the text's order."""
        if self.spans is None:
            return values
        leading, inner, found = self.spans.leading, self.spans.inner, []
        for first, *others in np.split(np.arange(len(values)), self.firsts[1:]):
            head, tail = np.split(values[first], [leading[first]])
            middle = (values[chunk][leading[chunk] :][: inner[chunk]] for chunk in others)
            found.append(np.concatenate([head, *middle, tail]))
        return found


def chunk_counts(tokens: Tokens) -> np.ndarray:
    if tokens.chunking is None:
        return np.ones(len(tokens), int)
    return np.asarray(tokens.chunking.counts(tokens.lengths))


def windows_of(tokens: Tokens, most_chunks: int) -> Iterator[np.ndarray]:
    """The texts' indices in order, in groups of at most that many chunks, or of one text."""
    counts = chunk_counts(tokens).tolist()
    groups = constrained_batches(
        range(len(tokens)), most_chunks, get_len=counts.__getitem__, strict=False
    )
    return map(np.array, groups)
