"""Masks personal details in texts, drops repeats, and samples."""

import collections
import random
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from dadee_jax.data.examples import Example

SEED = 0

# A size is a number of rows, a number for each label, or None for all rows.
Size = int | Mapping[str, int] | None


class Mask(NamedTuple):
    pattern: re.Pattern[str]
    replacement: str


EMAIL = Mask(re.compile(r"(?<![\w.+-])[\w.+-]+@[\w-]+(\.[\w-]+)+"), "name@example.com")
USER_NAME = Mask(re.compile(r"(?<!\w)@\w+"), "@user")
LONG_NUMBER = Mask(re.compile(r"\d{7,}"), "0000000")


class Cleaning(NamedTuple):
    masks: tuple[Mask, ...]
    ignores_case: bool = False  # Whether texts that differ only in case are repeats.

    def clean(self, rows: Iterable[Example], taken: Iterable[Example] = ()) -> list[Example]:
        """Tidies the texts. Drops blank ones, repeats after the first, and those in `taken`."""
        seen = {self._key(row.text) for row in taken}
        kept = []
        for row in rows:
            text = self._tidy(row.text)
            if text and self._key(text) not in seen:
                seen.add(self._key(text))
                kept.append(row._replace(text=text))
        return kept

    def _tidy(self, text: str) -> str:
        for mask in self.masks:
            text = mask.pattern.sub(mask.replacement, text)
        return " ".join(text.split())

    def _key(self, text: str) -> str:
        return text.lower() if self.ignores_case else text


def sample(rows: list[Example], size: Size) -> list[Example]:
    """Returns rows in random order, so that any prefix is a random sample too."""
    generator = random.Random(SEED)
    shuffled = generator.sample(rows, len(rows))
    if not isinstance(size, Mapping):
        return shuffled[:size]
    counts: collections.Counter[str] = collections.Counter()
    kept = []
    for row in shuffled:
        counts[row.label] += 1
        if counts[row.label] <= size[row.label]:
            kept.append(row)
    generator.shuffle(kept)  # Otherwise the label that fills up first would crowd the start.
    return kept
