"""CSV and TSV, with the delimiter and the quoting worked out from the file."""

import collections
import contextlib
import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from dadee_jax.base.errors import InputError
from dadee_jax.data.formats import grid
from dadee_jax.data.formats.decoding import read_lines
from dadee_jax.data.formats.table import MAX_FIELD_CHARACTERS, Block, Row, Table, is_blank, too_long
from dadee_jax.data.names import name_key

_DELIMITERS = ",;\t|"
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\n?', re.IGNORECASE)
_QUOTINGS: dict[str, dict[str, Any]] = {
    "standard": {"strict": True},
    "backslash": {"strict": True, "escapechar": "\\"},  # Spark and MySQL
    "loose": {},  # A stray quote is forgiven, unless it swallows the next line.
    "single": {"strict": True, "quotechar": "'"},  # Weka and SQL
    "none": {"quoting": csv.QUOTE_NONE},  # GLUE, where a quote is just a character
}

csv.field_size_limit(max(csv.field_size_limit(), MAX_FIELD_CHARACTERS))

_BLOCK = 256  # Records.


class Lines(NamedTuple):
    """A file from some line on."""

    path: Path
    encoding: str
    first: int = 1

    def read(self) -> Iterator[str]:
        return itertools.islice(read_lines(self.path, self.encoding), self.first - 1, None)


class Dialect(NamedTuple):
    delimiter: str
    quoting: str
    skips_spaces: bool = True  # After a delimiter, so that `a, "b, c"` is two fields.
    is_guess: bool = False  # Another quoting fits as well, and gives other rows.

    def reader(self, lines: Iterable[str], **options: Any) -> Any:
        skips = self.skips_spaces and self.delimiter in ",;"
        options = _QUOTINGS[self.quoting] | options
        return csv.reader(lines, delimiter=self.delimiter, skipinitialspace=skips, **options)


class _BadQuoteError(InputError):
    pass


def delimited_table(
    path: Path, encoding: str, expected: frozenset[str], usual: str, stated: str | None = None
) -> Table:
    """`usual` is the delimiter that the file's name promises. The content may overrule it."""
    sep_line = _SEP_LINE.fullmatch(next(read_lines(path, encoding), ""))
    lines = Lines(path, encoding, 2 if sep_line else 1)
    delimiter = stated or (sep_line[1] if sep_line else _find_delimiter(lines, expected, usual))
    first, sample = _sample(lines, delimiter)
    if not sample:
        raise InputError(f"{path} is empty.")
    header = grid.find_header(sample, expected)
    breaks = sum(name.count("\n") for name in header.written or ())  # A header cell may hold some.
    header = header._replace(first_line=header.first_line + breaks)
    body = lines._replace(first=header.first_line)
    dialect = _find_quoting(body, first, header)
    facts = {"encoding": encoding, "delimiter": repr(delimiter), "quoting": dialect.quoting}
    if dialect.is_guess:
        facts["assumed"] = "that each line is a row, though quotes could join some of them"
    return Table(
        name=str(path),
        format="tsv" if delimiter == "\t" else "csv",
        columns=header.names,
        rows=lambda: _rows(_records(body, dialect), header, delimiter),
        facts=facts | header.facts(),
        has_header=header.written is not None,
        blocks=lambda: _blocks(body, dialect, header),
    )


def is_quoted_table(lines: list[str], delimiter: str) -> bool:
    """Whether CSV's rules apply: the delimiter is a usual one, or gives rows of one width."""
    if len(delimiter) > 1 or delimiter in _DELIMITERS:
        return len(delimiter) == 1
    widths = {len(cells) for cells in _strict_records(lines, delimiter)}
    return delimiter != " " and len(widths) == 1 and widths != {1}


def looks_delimited(lines: list[str], expected: frozenset[str]) -> bool:
    """Whether a file of no telling name is a table: by its header, its tabs or its quotes."""
    if _SEP_LINE.fullmatch(lines[0]):
        return True
    for delimiter in _DELIMITERS:
        rows = [line.rstrip("\n").split(delimiter) for line in lines]
        known = [sum(name_key(cell) in expected for cell in set(row)) for row in rows[:5]]
        if max(known) > 1 or (known[0] and _has_one_width(lines, delimiter)):
            return True
    records = _strict_records(lines, "\t")  # Excel's "Unicode text" quotes a cell of several lines.
    has_breaks = any("\n" in cell for cells in records for cell in cells)
    if has_breaks and len(records) > 1 and len({*map(len, records)}) == 1:
        return True
    tabs = {line.strip().count("\t") for line in lines}
    return len(lines) > 1 and len(tabs) == 1 and tabs != {0}


def _strict_records(lines: list[str], delimiter: str) -> list[list[str]]:
    """Empty if a quote is misplaced. The lines may end inside a record, which is left out."""
    records = []
    try:
        for cells in csv.reader(lines, delimiter=delimiter, strict=True):
            records.append(cells)
    except csv.Error as error:
        return records if "end of data" in str(error) else []
    return records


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


def _blocks(body: Lines, dialect: Dialect, header: grid.Header) -> Iterator[Block]:
    def rows(line: int, records: list[list[str]]) -> Iterator[Row]:
        heights = (1 + "".join(cells).count("\n") for cells in records)
        numbered = zip(itertools.accumulate(heights, initial=line), records, strict=False)
        return _rows(numbered, header, dialect.delimiter)

    reader, line, names = dialect.reader(body.read()), body.first, header.names
    while records := list(itertools.islice(reader, _BLOCK)):
        columns = None
        if {*map(len, records)} == {len(names)}:
            columns = dict(zip(names, zip(*records, strict=True), strict=True))
            written = zip(header.written or (), columns.values(), strict=False)
            if next((name in column for name, column in written if name), False):
                columns = None  # The header may come again.
        yield Block(columns, partial(rows, line, records))
        line = body.first + reader.line_num


def _records(lines: Lines, dialect: Dialect) -> Iterator[grid.Record]:
    taken: list[str] = []
    start = lines.first

    def feed() -> Iterator[str]:
        for line in lines.read():
            taken.append(line)
            yield line

    try:
        for cells in dialect.reader(feed()):
            if dialect.quoting == "loose" and "\n" in "".join(cells):
                list(dialect.reader(taken, strict=True))
            yield start, cells
            start += len(taken)
            taken.clear()
    except csv.Error as error:
        if "limit" in str(error) and len(taken) == 1:
            raise too_long(str(lines.path), start) from error
        raise _BadQuoteError(
            f"{lines.path}, line {start}: a quote opens a field and is not closed at the field's "
            'end. Inside a quoted field, a quote is written twice: "".'
        ) from error


def _sample(lines: Lines, delimiter: str) -> tuple[Dialect, list[grid.Record]]:
    """The dialect to try first, and the first records."""
    start = [line for line in itertools.islice(lines.read(), grid.SAMPLE) if line.strip()]
    text, between = "".join(start), re.escape(delimiter)
    spaced = sum(line.partition(delimiter)[2].startswith(" ") for line in start)
    skips = spaced > len(start) / 2 or re.search(f'{between} +"', text) is not None
    wrapped = re.findall(rf"(?:^|(?<={between}))'((?:[^']|'')*)'(?={between}|$)", text, re.M)
    is_single = len(wrapped) >= max(2, 0.9 * len(start)) or any("''" in x for x in wrapped)
    is_single &= re.search(f'(^|{between})"', text, re.M) is None
    for quoting in (*["single"] * is_single, "standard", "backslash", "loose"):
        with contextlib.suppress(_BadQuoteError):
            sample = grid.first_filled(_records(lines, Dialect(delimiter, quoting, skips)))
            return Dialect(delimiter, quoting if quoting == "single" else "standard", skips), sample
    sample = grid.first_filled(_records(lines, Dialect(delimiter, "none", skips)))
    return Dialect(delimiter, "standard", skips), sample


def _find_delimiter(lines: Lines, expected: frozenset[str], usual: str) -> str:
    def merit(delimiter: str) -> tuple[bool, float, bool]:
        rows = [cells for _, cells in _sample(lines, delimiter)[1]]
        width = grid.usual(map(len, rows)) if rows else 1
        heads = [{*map(name_key, row)} & expected for row in rows[:20] if len(row) > 1]
        regular = sum(len(row) == width for row in rows) / len(rows) if width > 1 else 0
        # Texts hold commas by chance, so another delimiter must be regular to beat the usual one.
        convincing = regular if regular > 0.6 else 0
        return any(len(head) > 1 for head in heads), convincing, delimiter == usual

    return max(_DELIMITERS, key=merit)


def _find_quoting(body: Lines, first: Dialect, header: grid.Header) -> Dialect:
    """The reading under which the fewest rows of the whole file have the wrong width."""
    width, is_tab = len(header.names), first.delimiter == "\t"
    first = first._replace(skips_spaces=first.skips_spaces and width > 1)
    if _is_regular(body, first, width):
        return first
    any_width = width == 1 or _is_ragged_snli(header)
    order = ["standard", "backslash", "loose", "none", "single"]
    if is_tab or width == 1:
        order = ["standard", "none", "backslash"]
    misfits: dict[Dialect, float] = {}
    failures = []
    for dialect in (first._replace(quoting=x) for x in dict.fromkeys([first.quoting, *order])):
        count, joins_rows = 0, False
        try:
            for _, cells in _records(body, dialect):
                count += len(cells) != width and not any_width and not is_blank(cells)
                if is_tab and not joins_rows:
                    text = "".join(cells)
                    joins_rows = "\n" in text and "\t" in text
        except _BadQuoteError as error:
            failures.append(error)
            continue
        if count == 0 and not joins_rows:
            return dialect._replace(is_guess=min(misfits.values(), default=1) < 1)
        must_fit = dialect.quoting == "single" or (dialect.quoting == "none" and not is_tab)
        if dialect.quoting == first.quoting or not must_fit:
            misfits[dialect] = count + joins_rows / 2
    if not misfits:
        raise failures[-1]
    return min(misfits, key=misfits.__getitem__)


def _is_regular(body: Lines, dialect: Dialect, width: int) -> bool:
    """The usual case, at the parser's own speed. Under tabs, a quote could also join rows."""
    reader = dialect.reader(body.read())
    try:
        widths = collections.Counter(map(len, reader))
    except csv.Error:
        return False
    joins_lines = dialect.delimiter == "\t" and reader.line_num > widths.total()
    return widths.keys() <= {0, width} and not joins_lines
