"""CSV and TSV, with the delimiter and the quoting worked out from the file."""

import contextlib
import csv
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dadee_jax.base.errors import InputError
from dadee_jax.data.formats import grid
from dadee_jax.data.formats.decoding import read_lines
from dadee_jax.data.formats.table import MAX_FIELD_CHARACTERS, Row, Table, is_blank, too_long
from dadee_jax.data.names import name_key

_DELIMITERS = ",;\t|"
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\n?', re.IGNORECASE)
_QUOTINGS: dict[str, dict[str, Any]] = {
    "standard": {"strict": True},
    "backslash": {"strict": True, "escapechar": "\\"},  # Spark and MySQL
    "loose": {},  # A stray quote is forgiven, unless it swallows the next line.
    "none": {"quoting": csv.QUOTE_NONE},  # GLUE, where a quote is just a character
}

csv.field_size_limit(max(csv.field_size_limit(), MAX_FIELD_CHARACTERS))

Lines = Callable[[], Iterator[tuple[int, str]]]


class Dialect(NamedTuple):
    delimiter: str
    quoting: str
    skips_spaces: bool = True  # After a delimiter, so that `a, "b, c"` is two fields.
    is_guess: bool = False  # Another quoting fits as well, and gives other rows.


class _BadQuoteError(InputError):
    pass


def delimited_table(path: Path, encoding: str, expected: frozenset[str], usual: str) -> Table:
    """`usual` is the delimiter that the file's name promises. The content may overrule it."""
    stated = _SEP_LINE.fullmatch(next(read_lines(path, encoding), ""))

    def lines() -> Iterator[tuple[int, str]]:
        return itertools.islice(enumerate(read_lines(path, encoding), 1), bool(stated), None)

    delimiter = stated[1] if stated else _find_delimiter(lines, str(path), expected, usual)
    sample = _sample(lines, str(path), delimiter)
    if not sample:
        raise InputError(f"{path} is empty.")
    header = grid.find_header(sample, expected)

    def body() -> Iterator[tuple[int, str]]:
        return itertools.dropwhile(lambda line: line[0] < header.first_line, lines())

    if header.written:  # A header cell may hold line breaks.
        breaks = sum(name.count("\n") for name in header.written)
        header = header._replace(first_line=header.first_line + breaks)
    dialect = _find_quoting(body, str(path), delimiter, header)
    facts = {"encoding": encoding, "delimiter": repr(delimiter), "quoting": dialect.quoting}
    if dialect.is_guess:
        facts["assumed"] = "that each line is a row, though quotes could join some of them"
    return Table(
        name=str(path),
        format="tsv" if delimiter == "\t" else "csv",
        columns=header.names,
        rows=lambda: _rows(_records(body(), str(path), dialect), header, delimiter),
        facts=facts | header.facts(),
        has_header=header.written is not None,
    )


def looks_delimited(lines: list[str], expected: frozenset[str]) -> bool:
    """Whether a file of no telling name is a table: by its header, or by tabs on every line."""
    if _SEP_LINE.fullmatch(lines[0]):
        return True
    for delimiter in _DELIMITERS:
        rows = [line.rstrip("\n").split(delimiter) for line in lines]
        known = [sum(name_key(cell) in expected for cell in set(row)) for row in rows[:5]]
        if max(known) > 1 or (known[0] and _has_one_width(lines, delimiter)):
            return True
    tabs = {line.strip().count("\t") for line in lines}
    return len(lines) > 1 and len(tabs) == 1 and tabs != {0}


def _has_one_width(lines: list[str], delimiter: str) -> bool:
    widths = [len(cells) for cells in csv.reader(lines, delimiter=delimiter)]
    is_prose = f"{delimiter} " in lines[0]
    return widths[0] > 1 and not is_prose and widths.count(widths[0]) > 0.8 * len(widths)


def _rows(records: Iterable[grid.Record], header: grid.Header, delimiter: str) -> Iterator[Row]:
    width, make = len(header.names), header.row_maker()
    for line, cells in records:
        if not cells and width > 1:
            yield Row(line, {})
        elif len(cells) <= width or _has_trailing_delimiters(cells, header):
            yield make(line, cells)
        elif _is_ragged_snli(header):
            yield make(line, [*cells[: width - 1], cells[-1]])
        else:  # In a single column, the delimiter was part of the text.
            row = make(line, [*cells[: width - 1], delimiter.join(cells[width - 1 :])])
            yield row if width == 1 else row._replace(fault="more fields than columns")


def _has_trailing_delimiters(cells: Sequence[str], header: grid.Header) -> bool:
    """An empty field too many may also be the last column's, pushed along by a stray delimiter."""
    return is_blank(cells[len(header.names) - header.may_end_blank :])


def _is_ragged_snli(header: grid.Header) -> bool:
    """Rows with five annotators have four more fields than the header, before the gold label."""
    return header.names[-2:] == ["label1", "gold_label"]


def _records(
    lines: Iterable[tuple[int, str]], name: str, dialect: Dialect
) -> Iterator[grid.Record]:
    options = {
        "delimiter": dialect.delimiter,
        "skipinitialspace": dialect.skips_spaces and dialect.delimiter in ",;",
        **_QUOTINGS[dialect.quoting],
    }
    taken: list[str] = []
    start = 0

    def feed() -> Iterator[str]:
        nonlocal start
        for number, line in lines:
            start = start if taken else number
            taken.append(line)
            yield line

    try:
        for cells in csv.reader(feed(), **options):
            if dialect.quoting == "loose" and "\n" in "".join(cells):
                list(csv.reader(taken, strict=True, **options))
            yield start, cells
            taken.clear()
    except csv.Error as error:
        if "limit" in str(error) and len(taken) == 1:
            raise too_long(name, start) from error
        raise _BadQuoteError(
            f"{name}, line {start}: a quote opens a field and is not closed at the field's end. "
            'Inside a quoted field, a quote is written twice: "".'
        ) from error


def _sample(lines: Lines, name: str, delimiter: str) -> list[grid.Record]:
    for quoting in ("standard", "backslash", "loose"):
        with contextlib.suppress(_BadQuoteError):
            return grid.first_filled(_records(lines(), name, Dialect(delimiter, quoting)))
    return grid.first_filled(_records(lines(), name, Dialect(delimiter, "none")))


def _find_delimiter(lines: Lines, name: str, expected: frozenset[str], usual: str) -> str:
    def merit(delimiter: str) -> tuple[bool, float, bool]:
        rows = [cells for _, cells in _sample(lines, name, delimiter)]
        width = grid.usual(map(len, rows)) if rows else 1
        heads = [{*map(name_key, row)} & expected for row in rows[:20] if len(row) > 1]
        regular = sum(len(row) == width for row in rows) / len(rows) if width > 1 else 0
        # Texts hold commas by chance, so another delimiter must be regular to beat the usual one.
        convincing = regular if regular > 0.6 else 0
        return any(len(head) > 1 for head in heads), convincing, delimiter == usual

    return max(_DELIMITERS, key=merit)


def _find_quoting(body: Lines, name: str, delimiter: str, header: grid.Header) -> Dialect:
    """The reading under which the fewest rows of the whole file have the wrong width."""
    width = len(header.names)
    any_width = width == 1 or _is_ragged_snli(header)
    order = ["standard", "backslash", "loose", "none"]
    if delimiter == "\t" or width == 1:
        order = ["standard", "none", "backslash"]
    misfits: dict[Dialect, float] = {}
    failures = []
    for dialect in (Dialect(delimiter, quoting, width > 1) for quoting in order):
        count, joins_rows = 0, False
        try:
            for _, cells in _records(body(), name, dialect):
                count += len(cells) != width and not any_width and not is_blank(cells)
                if delimiter == "\t" and not joins_rows:
                    text = "".join(cells)
                    joins_rows = "\n" in text and "\t" in text
        except _BadQuoteError as error:
            failures.append(error)
            continue
        if count == 0 and not joins_rows:
            return dialect._replace(is_guess=min(misfits.values(), default=1) < 1)
        if dialect.quoting != "none" or delimiter == "\t":
            misfits[dialect] = count + joins_rows / 2
    if not misfits:
        raise failures[-1]
    return min(misfits, key=misfits.__getitem__)
