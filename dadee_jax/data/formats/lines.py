"""Reads plain lines, lines with a label at one end, fastText files and Blitzer's `.review`."""

import html
import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from dadee_jax.base.errors import InputError
from dadee_jax.data.formats import grid
from dadee_jax.data.formats.decoding import read_lines
from dadee_jax.data.formats.table import Row, Table

FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")
_SEPARATORS = ("|||", "::", "\t", "@", "|", ";", "#", "^", "~", ",", " ", ":")


def first_lines(path: Path, encoding: str) -> list[str]:
    lines = itertools.islice(filter(str.strip, read_lines(path, encoding)), grid.SAMPLE)
    return [line[:40_000] for line in lines]  # Together they stay below the limit on a field.


def plain_table(path: Path, encoding: str, setting: str | None = None) -> Table:
    """Given the name of the delimiter's `setting`, it warns if the lines seem to hold labels."""

    def rows() -> Iterator[Row]:
        for number, line in enumerate(read_lines(path, encoding), 1):
            yield Row(number, {"text": line.removesuffix("\n")})

    table = Table(str(path), "text", ["text"], rows, {"encoding": encoding})
    if setting and (found := _likely_labels(first_lines(path, encoding))):
        advice = f"If {found[1]!r} and the like are labels, set {setting} to {found[0]!r}"
        return table.assuming(f"that each line is all text. {advice}")
    return table


def split_table(path: Path, encoding: str, expected: frozenset[str], delimiter: str) -> Table:
    """Ignores quotes. A delimiter that texts hold too counts only at the end with the labels."""
    sample = [line.strip() for line in first_lines(path, encoding)]
    if not any(delimiter in line for line in sample):
        raise InputError(f"The first lines of {path} do not hold the delimiter {delimiter!r}.")
    is_even = delimiter != " " and len({line.count(delimiter) for line in sample}) == 1
    split = (lambda line: line.split(delimiter)) if is_even else _at_labels(sample, delimiter)[0]

    def records() -> Iterator[grid.Record]:
        for number, line in enumerate(map(str.strip, read_lines(path, encoding)), 1):
            yield number, split(line) if line else []

    facts = {"encoding": encoding, "delimiter": repr(delimiter)}
    return grid.grid_table(str(path), "csv", records, expected, facts, delimiter)


def fasttext_table(path: Path, encoding: str) -> Table:
    def rows() -> Iterator[Row]:
        for number, line in enumerate(read_lines(path, encoding), 1):
            labels = [label.rstrip(",") for label in FASTTEXT_LABEL.findall(line)]
            # The best-known sets have a comma after the label.
            text = FASTTEXT_LABEL.sub("", line).strip().removeprefix(", ")
            yield Row(number, {"text": text, "label": labels if labels[1:] else "".join(labels)})

    return Table(str(path), "fasttext", ["text", "label"], rows, {"encoding": encoding})


def _at_labels(lines: list[str], delimiter: str) -> tuple[Callable[[str], list[str]], set[str]]:
    """Splits at the first or the last delimiter, whichever leaves fewer values at that end."""
    firsts = {line.partition(delimiter)[0].strip() for line in lines}
    lasts = {line.rpartition(delimiter)[2].strip() for line in lines}
    if len(firsts) <= len(lasts):
        return lambda line: line.split(delimiter, 1), firsts
    return lambda line: line.rsplit(delimiter, 1), lasts


def _likely_labels(sample: list[str]) -> tuple[str, str] | None:
    """Finds a delimiter that is on every line, and one of the few short values beside it."""
    lines = [line.strip() for line in sample]
    for delimiter in (x for x in _SEPARATORS if lines and all(x in line for line in lines)):
        values = _at_labels(lines, delimiter)[1]
        # Sentences begin with a capital and end with a stop, and labels seldom do.
        is_prose = delimiter == " " and any(
            x.istitle() or x.endswith((".", "!", "?", ":")) for x in values
        )
        are_short = all(0 < len(x.split()) <= 3 for x in values)
        if 2 <= len(values) <= max(2, len(lines) / 3) < len(lines) and are_short and not is_prose:
            return delimiter, min(values)
    return None


def review_table(path: Path, encoding: str) -> Table:
    """These look like XML and are not. Only the text is read: the rating gives the label away."""

    def rows() -> Iterator[Row]:
        start, parts, found = 0, [], False
        for number, line in enumerate(read_lines(path, encoding), 1):
            if not start and "<review_text>" in line:
                start, line = number, line.partition("<review_text>")[2]
            if start:
                text, closed, _ = line.partition("</review_text>")
                parts.append(text)
                if closed:
                    yield Row(start, {"text": html.unescape("".join(parts)).strip()})
                    start, parts, found = 0, [], True
        if start:
            raise InputError(f"{path} is cut off: <review_text> on line {start} is never closed.")
        if not found:
            raise InputError(
                f"{path} has no <review_text>. The bag-of-words files of the same name are of no "
                "use here: take the archive with the reviews' text."
            )

    return Table(str(path), "review", ["text"], rows, {"encoding": encoding})
