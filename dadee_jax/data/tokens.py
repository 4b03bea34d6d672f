"""Texts as token ids: tokenising, truncating, and the ragged table that holds the result."""

import copy
import dataclasses
import hashlib
import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from more_itertools import constrained_batches
from tokenizers import Tokenizer

from dadee_jax.base import storage
from dadee_jax.data.chunking import MOST_TOKENS, Chunking
from dadee_jax.data.examples import Text, characters

_log = logging.getLogger(__name__)
# This share of what is kept is the start.
HEAD_SHARES = {"head": 1, "head_tail": 3 / 8, "chunks": 3 / 8, "tail": 0}
_CHARACTERS_A_TOKEN = (16, 128, 1024)  # How far into each end of a long text to look, in turn.
_BATCH_TEXTS, _BATCH_CHARACTERS = 512, 1_000_000  # The tokenizer gets at most these at once.


@dataclasses.dataclass(frozen=True)
class Tokens:
    """Token ids of many texts, end to end. It has no labels."""

    ids: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    second_starts: np.ndarray  # Where token type 1 begins: the length, if it never does.
    truncated: np.ndarray
    domains: np.ndarray  # All are 0 for a model without named domains.
    chunking: Chunking | None = None  # How the encoder splits a long text, if it does.

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.ids[self.starts[index] : self.starts[index] + self.lengths[index]]

    @property
    def first_lengths(self) -> np.ndarray:
        """Of each text's first chunk."""
        return self.lengths.clip(max=self.chunking.size) if self.chunking else self.lengths

    @property
    def is_pair(self) -> np.ndarray:
        return np.asarray(self.second_starts < self.lengths)

    @property
    def truncated_share(self) -> float:
        return float(self.truncated.mean()) if len(self) else 0.0

    def subset(self, rows: np.ndarray) -> "Tokens":
        return self._with(self.ids, (values[rows] for values in self._by_text))

    def in_domains(self, domains: np.ndarray | int) -> "Tokens":
        return dataclasses.replace(self, domains=np.broadcast_to(domains, len(self)))

    def joined(self, other: "Tokens") -> "Tokens":
        moved = dataclasses.replace(other, starts=other.starts + len(self.ids))
        pairs = zip(self._by_text, moved._by_text, strict=True)
        return self._with(np.r_[self.ids, other.ids], map(np.concatenate, pairs))

    def _with(self, ids: np.ndarray, by_text: Iterable[np.ndarray]) -> "Tokens":
        starts, lengths, second_starts, truncated, domains = by_text
        return Tokens(ids, starts, lengths, second_starts, truncated, domains, self.chunking)

    @property
    def _by_text(self) -> tuple[np.ndarray, ...]:
        return self.starts, self.lengths, self.second_starts, self.truncated, self.domains


class TextTokenizer:
    """A tokenizer with our truncation and a prefix. It never changes, so threads can share it."""

    def __init__(
        self, tokenizer: Tokenizer, max_length: int, truncation: str, prefix: str = ""
    ) -> None:
        tokenizer.no_padding()
        tokenizer.no_truncation()
        self.backend, self.max_length, self.truncation = tokenizer, max_length, truncation
        self.prefix = prefix
        # With chunks, `max_length` is the size of one, and a text is cut only at a far limit.
        self.chunking = self._chunking() if truncation == "chunks" else None
        self.most_tokens = MOST_TOKENS if self.chunking else max_length

    def keeping_tail(self) -> "TextTokenizer":
        """One that drops the start of a text that is too long, and is otherwise the same."""
        other = copy.copy(self)
        other.truncation = "tail"
        return other

    def encode(self, texts: Iterable[Text]) -> Tokens:
        parts = [self._encode_batch(batch) for batch in _batches(texts)]
        ids = np.concatenate([np.empty(0, np.int32), *(ids for ids, _ in parts)])
        return self._table(ids, [facts for _, facts in parts])

    def encode_cached(self, texts: Iterable[Text], folder: Path, identity: str) -> Tokens:
        """Like `encode`, with the ids in a file. `texts` is only read if `identity` is new."""
        settings = f"{identity} {self.max_length} {self.truncation} {self.backend.to_str()}"
        settings += self.prefix
        stem = folder / hashlib.sha256(settings.encode()).hexdigest()[:24]
        ids_path, facts_path = stem.with_suffix(".ids"), stem.with_suffix(".npy")
        if not (facts_path.exists() and ids_path.exists()):
            folder.mkdir(parents=True, exist_ok=True)
            facts = [np.empty((0, 3), np.int32)]
            with ids_path.open("wb") as file:
                for batch in _batches(texts):
                    ids, batch_facts = self._encode_batch(batch)
                    file.write(ids.tobytes())
                    facts.append(batch_facts)
            # Last, so that it marks a whole cache.
            with storage.replacing(facts_path) as partial, open(partial, "wb") as file:
                np.save(file, np.concatenate(facts))
        if ids_path.stat().st_size == 0:
            return self.encode([])
        return self._table(np.memmap(ids_path, np.int32, "r"), [np.load(facts_path)])

    def located(self, text: Text) -> tuple[Tokens, list[tuple[int, int] | None]]:
        """One text's tokens, each with its side of a pair and the index of its last character.

        Special tokens and those of the prefix have None.
        """
        first, second = (text, None) if isinstance(text, str) else text
        encoding = self.backend.encode(self.prefix + first, second)
        is_cut = len(encoding) > self.most_tokens
        kept = [*(self._kept(encoding.special_tokens_mask) if is_cut else range(len(encoding)))]
        columns = encoding.ids, encoding.type_ids, encoding.sequence_ids, encoding.offsets
        ids, types, sides, offsets = ([column[i] for i in kept] for column in columns)

        def place(side: int | None, end: int) -> tuple[int, int] | None:
            character = end - 1 - (0 if side else len(self.prefix))
            return None if side is None or character < 0 else (side, character)

        facts = np.array([(len(ids), types.count(0), is_cut)], np.int32)
        places = [place(side, end) for side, (_, end) in zip(sides, offsets, strict=True)]
        return self._table(np.array(ids, np.int32), [facts]), places

    def _chunking(self) -> Chunking:
        is_special = self.backend.encode("a").special_tokens_mask
        before, after = is_special.index(0), is_special[::-1].index(0)
        opening = before + len(self.backend.encode(self.prefix.rstrip(), add_special_tokens=False))
        head = before + round((self.max_length - before - after) * HEAD_SHARES["chunks"])
        return Chunking(self.max_length, max(head, opening), opening, after)

    def _table(self, ids: np.ndarray, facts: list[np.ndarray]) -> Tokens:
        lengths, second_starts, truncated = np.concatenate([np.empty((0, 3), np.int32), *facts]).T
        starts, domains = np.cumsum(lengths, dtype=np.int64) - lengths, np.zeros_like(lengths)
        return Tokens(ids, starts, lengths, second_starts, truncated > 0, domains, self.chunking)

    def _encode_batch(self, texts: Sequence[Text]) -> tuple[np.ndarray, np.ndarray]:
        rows, facts = [], []
        inputs = [
            self._ends(self.prefix + x)
            if isinstance(x, str)
            else (self._ends(self.prefix + x[0]), self._ends(x[1]))
            for x in texts
        ]
        for encoding in self.backend.encode_batch_fast(inputs):
            ids, types = encoding.ids, encoding.type_ids
            if too_long := len(ids) > self.most_tokens:
                kept = list(self._kept(encoding.special_tokens_mask))
                ids, types = [ids[i] for i in kept], [types[i] for i in kept]
            rows.append(ids)
            facts.append((len(ids), types.count(0), too_long))
        if self.chunking and (cut := sum(too_long for *_, too_long in facts)):
            _log.warning(f"Only {self.most_tokens:,} tokens are read of {cut:,} longer text(s).")
        flat = np.fromiter(itertools.chain.from_iterable(rows), np.int32)
        return flat, np.array(facts, np.int32)

    def _ends(self, text: str) -> str:
        """Without a middle that truncation would drop. Tokenising takes 150 bytes a letter."""
        for reach in (self.most_tokens * factor for factor in _CHARACTERS_A_TOKEN):
            if len(text) <= 2 * reach:
                return text
            ends = [text[:reach], text[-reach:]]
            # With tokens to spare, so that the words which were cut in two are not kept.
            if min(map(len, self.backend.encode_batch_fast(ends))) > 2 * self.most_tokens:
                break
        return " ".join(ends)

    def _kept(self, is_special: list[int]) -> Iterator[int]:
        """The positions that survive truncation. Special tokens always do."""
        groups = itertools.groupby(range(len(is_special)), is_special.__getitem__)
        runs = [(special, list(positions)) for special, positions in groups]
        lengths = [len(positions) for special, positions in runs if not special]
        allowed = iter(share_budget(lengths, self.most_tokens - sum(is_special)))
        for special, positions in runs:
            count = len(positions) if special else next(allowed)
            head = round(count * HEAD_SHARES[self.truncation])
            yield from positions[:head]
            yield from positions[len(positions) - (count - head) :]


def uncut(tokenizer: Tokenizer) -> TextTokenizer:
    """For whole documents."""
    return TextTokenizer(tokenizer, 2**31 - 1, "head")


def share_budget(lengths: list[int], budget: int) -> list[int]:
    """How many tokens each text of a pair keeps. The longer one is cut first."""
    if len(lengths) == 1:
        return [min(lengths[0], budget)]
    first, second = lengths
    shorter = min(first, second, budget // 2)
    longer = min(max(first, second), budget - shorter)
    return [longer, shorter] if first > second else [shorter, longer]


def _batches(texts: Iterable[Text]) -> Iterator[Sequence[Text]]:
    return constrained_batches(
        texts, _BATCH_CHARACTERS, _BATCH_TEXTS, get_len=characters, strict=False
    )
