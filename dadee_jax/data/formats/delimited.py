"""Reads CSV and TSV, and works out the delimiter and the quoting from the file."""

import collections
import contextlib
import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from dadee_jax.base.errors import InputError
from dadee_jax.data.formats import grid
from dadee_jax.data.formats.decoding import read_lines
from dadee_jax.data.formats.table import MAX_FIELD_CHARACTERS, Table, too_long
from dadee_jax.data.names import name_key

_DELIMITERS = ",;\t|"
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\n?', re.IGNORECASE)
_QUOTINGS: dict[str, dict[str, Any]] = {
    "standard": {"strict": True},
    "backslash": {"strict": True, "escapechar": "\\"},  # Spark and MySQL write this.
    "loose": {},  # A stray quote is forgiven, unless it swallows the next line.
    "none": {"quoting": csv.QUOTE_NONE},  # In GLUE, a quote is just a character.
    "single": {"strict": True, "quotechar": "'"},  # Weka and SQL write this.
}

csv.field_size_limit(max(csv.field_size_limit(), MAX_FIELD_CHARACTERS))


class _Parser(NamedTuple):
    """A parser is one way to split a file into records."""

    path: Path
    encoding: str
    skipped_lines: int
    delimiter: str = ","
    quoting: str = "standard"
    skips_spaces: bool = False  # If it does, `a, "b, c"` is two fields.

    def lines(self) -> Iterator[str]:
        return itertools.islice(read_lines(self.path, self.encoding), self.skipped_lines, None)

    def reader(self) -> Any:
        options: Any = _QUOTINGS[self.quoting] | {"skipinitialspace": self.skips_spaces}
        return csv.reader(self.lines(), delimiter=self.delimiter, **options)

    def records(self) -> Iterator[grid.Record]:
        reader, first = self.reader(), self.skipped_lines + 1
        line = first
        try:
            for cells in reader:
                yield line, cells
                line = first + reader.line_num
        except csv.Error as error:
            if "limit" in str(error) and first + reader.line_num == line + 1:
                raise too_long(str(self.path), line) from error
            raise InputError(
                f"{self.path}, line {line}: a quote opens a field and is not closed at the "
                'field\'s end. Inside a quoted field, a quote is written twice: "".'
            ) from error


def delimited_table(
    path: Path, encoding: str, expected: frozenset[str], usual: str, stated: str | None = None
) -> Table:
    """`usual` is the delimiter that the file's name promises. The content may overrule it."""
    sep_line = _SEP_LINE.fullmatch(next(read_lines(path, encoding), ""))
    file = _Parser(path, encoding, 1 if sep_line else 0)
    delimiters = stated or (sep_line[1] if sep_line else usual + _DELIMITERS.replace(usual, ""))
    trials = (_sample(file._replace(delimiter=delimiter)) for delimiter in delimiters)
    parser, sample = max(trials, key=lambda trial: _merit(trial[1], expected))
    parser, is_guess = _find_quoting(parser, sample, expected) if sample else (parser, False)
    kind = "tsv" if parser.delimiter == "\t" else "csv"
    facts = {"encoding": encoding, "delimiter": repr(parser.delimiter), "quoting": parser.quoting}
    table = grid.grid_table(str(path), kind, parser.records, expected, facts, parser.delimiter)
    doubt = "that each line is a row, though quotes could join some of them"
    return table.assuming(doubt) if is_guess else table


def is_quoted_table(lines: list[str], delimiter: str) -> bool:
    """CSV's rules apply if the delimiter is a usual one, or gives rows of one width."""
    if len(delimiter) > 1 or delimiter == " ":
        return False
    rows = list(csv.reader(lines, delimiter=delimiter))
    return delimiter in _DELIMITERS or grid.usual_width(rows)[1] == 1


def looks_delimited(lines: list[str], expected: frozenset[str]) -> bool:
    """A file without a telling name is a table if its header, its tabs or its quotes show it."""
    for delimiter in _DELIMITERS:
        rows = list(csv.reader(lines, delimiter=delimiter))
        known = [len({*map(name_key, row)} & expected) for row in rows[:5]]
        is_header = known[0] and len(rows[0]) > 1 and f"{delimiter} " not in lines[0]
        if max(known) > 1 or (is_header and grid.usual_width(rows)[1] > 0.8):
            return True
    with contextlib.suppress(csv.Error):  # Excel's "Unicode text" quotes a cell of several lines.
        if any("\n" in "".join(row) for row in csv.reader(lines, delimiter="\t", strict=True)):
            return True
    width, _ = grid.usual_width([line.split("\t") for line in lines])
    has_tabs = width > 1 and len(lines) > 1 and any("\t" in line.strip() for line in lines)
    return has_tabs or bool(_SEP_LINE.fullmatch(lines[0]))


def _sample(parser: _Parser) -> tuple[_Parser, list[grid.Record]]:
    """Returns the parser to try first on the whole file, and the first records."""
    start = [line for line in itertools.islice(parser.lines(), grid.SAMPLE) if line.strip()]
    text, between = "".join(start), re.escape(parser.delimiter)
    spaced = sum(line.partition(parser.delimiter)[2].startswith(" ") for line in start)
    skips = spaced > len(start) / 2 or re.search(f'{between} +"', text) is not None
    parser = parser._replace(skips_spaces=skips and parser.delimiter in ",;")
    wrapped = re.findall(rf"(?:^|(?<={between}))'((?:[^']|'')*)'(?={between}|$)", text, re.M)
    is_single = len(wrapped) >= max(2, 0.9 * len(start)) or any("''" in x for x in wrapped)
    if is_single and not re.search(f'(^|{between})"', text, re.M):
        parser = parser._replace(quoting="single")
    for quoting in (parser.quoting, "backslash", "loose"):
        with contextlib.suppress(InputError):
            return parser, grid.first_filled(parser._replace(quoting=quoting).records())
    return parser, grid.first_filled(parser._replace(quoting="none").records())


def _merit(sample: list[grid.Record], expected: frozenset[str]) -> tuple[bool, float]:
    """Texts hold commas by chance, so a delimiter needs a known header or regular rows to win."""
    has_header = any(len({*map(name_key, cells)} & expected) > 1 for _, cells in sample[:20])
    return has_header, grid.usual_width([cells for _, cells in sample])[1]


def _find_quoting(
    first: _Parser, sample: list[grid.Record], expected: frozenset[str]
) -> tuple[_Parser, bool]:
    """Returns the parser that fits the whole file best, and whether another nearly fits too."""
    header, is_tab = grid.find_header(sample, expected), first.delimiter == "\t"
    width, start = len(header.names), next((x for x, _ in sample if x > header.last_line), 1)
    first = first._replace(skips_spaces=first.skips_spaces and width > 1)
    order = ["standard", "backslash", "none"] if is_tab or width == 1 else list(_QUOTINGS)
    misfits: dict[_Parser, float] = {}
    for quoting in dict.fromkeys([first.quoting, *order]):
        parser = first._replace(quoting=quoting)
        with contextlib.suppress(csv.Error):
            wrong, joins_rows = _misfits(parser._replace(skipped_lines=start - 1), width)
            if (not wrong or width == 1 or header.is_snli()) and not joins_rows:
                return parser, min(misfits.values(), default=1) < 1
            # An unusual quoting is believed only if every row fits it.
            is_usual = quoting in (first.quoting, "standard", "backslash")
            if is_usual or is_tab or (quoting == "loose" and not joins_rows):
                misfits[parser] = wrong + joins_rows / 2
    # If none fits, the first one raises its error as the rows are read.
    return min(misfits, key=misfits.__getitem__, default=first), False


def _misfits(parser: _Parser, width: int) -> tuple[int, bool]:
    """Counts the rows of the wrong width, and says whether a quote may have swallowed a row."""
    widths = collections.Counter(map(len, reader := parser.reader()))
    is_unsure = parser.delimiter == "\t" or parser.quoting == "loose"
    texts = map("".join, parser.reader() if is_unsure and reader.line_num > widths.total() else ())
    joins_rows = any("\n" in text and parser.delimiter in text for text in texts)
    return widths.total() - widths[width] - widths[0], joins_rows
