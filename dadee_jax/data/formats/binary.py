"""Reads Parquet files and Excel workbooks."""

import contextlib
import io
import itertools
import json
import re
import warnings
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

from dadee_jax.base.errors import InputError
from dadee_jax.data.formats import grid
from dadee_jax.data.formats.decoding import blocks, check_expansion, is_gzip
from dadee_jax.data.formats.table import Row, Table, class_name, is_blank
from dadee_jax.data.names import name_key


def parquet_table(path: Path) -> Table:
    import pyarrow
    from pyarrow import parquet

    with _opened(path, "Parquet file") as file:
        source = parquet.ParquetFile(file)
        groups = map(source.metadata.row_group, range(source.num_row_groups))
        check_expansion(path, sum(group.total_byte_size for group in groups))
        columns = grid.column_names(source.schema_arrow.names)
        classes = _class_names(source.schema_arrow.metadata or {})

    def rows() -> Iterator[Row]:
        with _opened(path, "Parquet file") as file:
            numbers = itertools.count(1)
            for batch in parquet.ParquetFile(file).iter_batches(256):
                plain = pyarrow.schema(map(_without_nanoseconds, batch.schema))
                for cells in batch.cast(plain).rename_columns(columns).to_pylist():
                    named = {x: class_name(classes[x], cells[x]) for x in classes if x in cells}
                    yield Row(next(numbers), cells | named)

    return Table(str(path), "parquet", columns, rows, class_columns=list(classes))


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, list[str]]:
    """Returns the names of each column's classes, as Hugging Face's `datasets` stores them."""
    features = json.loads(metadata.get(b"huggingface", "{}")).get("info", {}).get("features") or {}
    # A column of lists wraps its feature in a list or under "feature".
    inner = {k: x[0] if isinstance(x, list) else x.get("feature", x) for k, x in features.items()}
    return {k: x["names"] for k, x in inner.items() if "_type" in x and "names" in x}


def _without_nanoseconds(field: Any) -> Any:
    """Python's times cannot hold them, so they become text."""
    import pyarrow

    if "[ns" not in str(kind := field.type):
        return field
    inner = [_without_nanoseconds(kind.field(index)) for index in range(kind.num_fields)]
    if pyarrow.types.is_struct(kind):
        return field.with_type(pyarrow.struct(inner))
    return field.with_type(pyarrow.list_(inner[0]) if inner else pyarrow.string())


def xlsx_table(path: Path, sheet: str | None, expected: frozenset[str], setting: str) -> Table:
    with _workbook(path) as book:
        if sheet is not None and sheet not in book.sheetnames:
            raise InputError(f"{path} has no sheet {sheet!r}, only {', '.join(book.sheetnames)}.")
        shown = [page.title for page in book.worksheets if page.sheet_state == "visible"]
        samples = {x: grid.first_filled(_cells(book[x])) for x in ([sheet] if sheet else shown)}
    filled = {name: grid.padded(rows) for name, rows in samples.items() if rows}
    if not filled:
        raise InputError(f"{path} is empty.")
    headers = {name: grid.find_header(rows, expected).names for name, rows in filled.items()}
    chosen, *rivals = [x for x in filled if {*map(name_key, headers[x])} & expected] or filled
    # A codebook has usual column names too, but fewer rows than the data.
    if rivals or len(filled[chosen]) < max(map(len, filled.values())):
        raise InputError(f"{path} has the sheets {', '.join(filled)}. Name one with {setting}.")
    records = partial(_records, path, chosen)
    return grid.grid_table(str(path), "xlsx", records, expected, {"sheet": chosen})


def _records(path: Path, sheet: str) -> Iterator[grid.Record]:
    """Empty rows count only between others, because formatting alone can extend a sheet."""
    following = 1
    with _workbook(path) as book:
        for line, cells in _cells(book[sheet]):
            if not is_blank(cells):
                yield from ((empty, [""]) for empty in range(following, line))
                yield line, cells
                following = line + 1


def _cells(sheet: Any) -> Iterator[grid.Record]:
    """An error such as #N/A is an empty cell, and a merged cell holds for each of its rows."""
    from openpyxl.utils import escape, range_boundaries

    with sheet._get_source() as source:  # The streaming reader does not report merged cells.
        ranges = re.findall(rb'<(?:\w+:)?mergeCell ref="(\w+:\w+)"', source.read())
    bounds = (range_boundaries(text.decode()) for text in ranges)
    last_lines = {(top, left - 1): bottom for left, top, _, bottom in bounds}
    merged: dict[int, tuple[int, Any]] = {}  # It maps a column to a last line and a value.
    sheet.reset_dimensions()  # Some writers state a wrong size, which would cut the sheet short.
    for line, row in enumerate(sheet.iter_rows(), 1):
        values = {i: cell.value for i, cell in enumerate(row) if cell.data_type != "e"}
        merged |= {i: (last_lines[line, i], values[i]) for i in values if (line, i) in last_lines}
        values |= {i: value for i, (last, value) in merged.items() if line <= last}
        cells = map(values.get, range(max(values, default=-1) + 1))
        yield line, [escape.unescape(x) if isinstance(x, str) else x for x in cells]


@contextlib.contextmanager
def _workbook(path: Path) -> Iterator[Any]:
    import openpyxl

    with _opened(path, "Excel workbook") as file:
        members = zipfile.ZipFile(file).infolist()
        if not any(member.filename.startswith("xl/") for member in members):
            raise InputError(
                f"{path} is a zip archive but no .xlsx workbook. Unpack it, or save it as CSV."
            )
        check_expansion(path, sum(member.file_size for member in members))
        with warnings.catch_warnings(action="ignore"):  # They concern styles, which we do not read.
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        with contextlib.closing(book):
            yield book


@contextlib.contextmanager
def _opened(path: Path, kind: str) -> Iterator[IO[bytes]]:
    """Both formats are read from the end, which a gzip stream cannot do quickly."""
    try:
        with io.BytesIO(b"".join(blocks(path))) if is_gzip(path) else path.open("rb") as file:
            yield file
    except InputError:
        raise
    except Exception as error:  # Damage surfaces as whatever the parser tripped over.
        raise InputError(f"{path} is not a readable {kind}: {error}") from error
