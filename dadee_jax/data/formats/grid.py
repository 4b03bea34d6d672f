"""Rows of cells, from delimited text or a sheet: finds the header, or finds that there is none."""

import collections
import itertools
import re
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, NamedTuple

from dadee_jax.data.formats.table import Row, cell_text, is_blank
from dadee_jax.data.names import name_key, word_count

SAMPLE = 200
_MOST_TITLE_ROWS = 20

Record = tuple[int, Sequence[Any]]  # A line number and its cells.


class Header(NamedTuple):
    names: list[str]
    first_line: int  # Of the data.
    written: list[str] | None  # The header's own cells, if the file has one.
    titles: list[int]  # The lines above it that hold something.
    is_guess: bool = False  # Nothing but its looks says that it is a header.
    may_end_blank: bool = False

    def facts(self) -> dict[str, str]:
        facts = {"header": f"line {self.first_line - 1}" if self.written else "none"}
        if self.titles:
            facts["ignored"] = f"the title on line {', '.join(map(str, self.titles))}"
        if self.is_guess:
            facts["assumed"] = f"that {self.written!r:.80} is the header. If it is data, add one"
        return facts

    def row_maker(self) -> Callable[[int, Sequence[Any]], Row]:
        names, written = self.names, self.written
        telling = next((i for i, name in enumerate(written or ()) if name), 0)

        def make(line: int, cells: Sequence[Any]) -> Row:
            padded = [*cells, *[""] * (len(names) - len(cells))]
            # In a single column, a text can be the very word that heads it.
            repeats = written and len(names) > 1 and padded[telling] == written[telling]
            fault = "repeats the header" if repeats and _texts(padded) == written else None
            return Row(line, dict(zip(names, padded, strict=False)), fault)

        return make


def find_header(sample: list[Record], expected: frozenset[str]) -> Header:
    """`sample` is the first rows that are not blank, and must not be empty."""
    rows = [_texts(cells) for _, cells in sample]
    skipped = _preamble(rows, [line for line, _ in sample], expected)
    start = skipped + _first_table_row(rows[skipped:], expected)
    line, titles, first = sample[start][0], [line for line, _ in sample[:start]], rows[start]
    below = rows[start + 1 :]
    if not _is_header(first, below, expected):
        widths = [len(row) for row in rows]
        width = usual(widths) if widths.count(usual(widths)) > 0.6 * len(rows) else 1
        return Header(column_names([""] * width), line, None, titles)
    # R writes row numbers without a header cell for them.
    if below and all(len(row) == len(first) + 1 and row[0].isdigit() and row[-1] for row in below):
        first = ["", *first]
    is_guess = not any(name_key(cell) in expected for cell in first)
    ends_blank = any(len(row) == len(first) and not row[-1] for row in below)
    return Header(column_names(first), line + 1, first, titles, is_guess, ends_blank)


def column_names(written: Sequence[str]) -> list[str]:
    names: list[str] = []
    for position, name in enumerate(written, 1):
        is_new = name and name not in names
        names.append(
            name if is_new else unused_name(name or f"column_{position}", {*names, *written})
        )
    return names


def unused_name(name: str, taken: Container[str]) -> str:
    """`name`, or else `name_2`, `name_3`..."""
    numbered = (f"{name}_{number}" for number in itertools.count(2))
    return next(free for free in itertools.chain([name], numbered) if free not in taken)


def usual(widths: Iterable[int]) -> int:
    counts = collections.Counter(widths)
    return max(counts, key=lambda width: (counts[width], width))


def _preamble(rows: list[list[str]], lines: list[int], expected: frozenset[str]) -> int:
    """How many rows are keys with values, above a header. A key may be a usual name too."""
    filled = [sum(map(bool, row)) for row in rows]
    for i in range(1, min(len(rows) - 1, _MOST_TITLE_ROWS)):
        are_keys = all(
            filled[j] == 1 or (filled[j] == 2 and rows[j][0].endswith(":")) for j in range(i)
        )
        stands_apart = lines[i] > lines[i - 1] + 1 and max(filled[:i]) <= 2 < filled[i]
        is_header = any(name_key(x) in expected for x in rows[i]) and not rows[i][0].endswith(":")
        if (
            (are_keys or stands_apart)
            and 2 in filled[:i]
            and is_header
            and not _recurs(rows[i], rows[i + 1 :])
        ):
            return i
    return 0


def _first_table_row(rows: list[list[str]], expected: frozenset[str]) -> int:
    filled = [sum(map(bool, row)) for row in rows]
    top = range(min(len(rows), _MOST_TITLE_ROWS))
    known = {i: sum(name_key(cell) in expected for cell in set(rows[i])) for i in top}
    for i in top:
        wider_than_titles = filled[i] > max(filled[:i], default=0) and filled[i] > 1
        if known[i] > 1 or (known[i] and wider_than_titles and not _recurs(rows[i], rows[i + 1 :])):
            return i
    width = usual(filled)
    if width == 1:  # Only a known name tells a title from a text.
        return next((i for i in top[:4] if known[i]), 0)
    if known[0] and len(rows[0]) == 1 and not _has_classes(rows[1:], width):
        return 0  # One column, whose texts hold the delimiter.
    candidates = (i for i in top if filled[i] >= max(2, width - 1))
    start = next(candidates, 0)
    return start if _is_header(rows[start], rows[start + 1 :], expected) else 0


def _has_classes(rows: list[list[str]], width: int) -> bool:
    full = [row for row in rows if len(row) == width]
    repetitive = any(len(set(column)) <= len(column) / 2 + 1 for column in zip(*full, strict=True))
    return len(full) > 0.9 * len(rows) and repetitive


def _is_header(first: list[str], below: list[list[str]], expected: frozenset[str]) -> bool:
    cells = [cell for cell in first if cell]
    known = sum(name_key(cell) in expected for cell in cells)
    if (
        known > 1
        or known == len(cells)
        or (len(cells) > 1 and cells == [*map(str, range(len(cells)))])
    ):
        return True
    if _recurs(first, below):
        return False
    among_questions = sum(any(cell.endswith("?") for cell in row) for row in below) > len(below) / 5
    return known > 0 or not any(_looks_like_data(cell, among_questions) for cell in cells)


def _recurs(row: list[str], below: list[list[str]]) -> bool:
    """A label comes again in its column. A column's name does not."""
    return any(
        mine and mine == theirs
        for other in below
        if other != row
        for mine, theirs in zip(row, other, strict=False)
    )


def _looks_like_data(cell: str, among_questions: bool) -> bool:
    if cell.endswith(("?", ":")):  # A survey heads its columns with questions.
        return among_questions
    is_sentence = word_count(cell) >= (2 if cell.endswith((".", "!", "。")) else 5)
    return is_sentence or bool(re.fullmatch(r"-?[\d.,]+", cell))


def _texts(cells: Sequence[Any]) -> list[str]:
    return [cell_text(cell).strip() for cell in cells]


def first_filled(records: Iterable[Record]) -> list[Record]:
    sample = []
    for line, cells in records:
        if not is_blank(cells):
            sample.append((line, cells))
            if len(sample) == SAMPLE:
                break
    return sample
