"""Parquet files and Excel workbooks."""

import contextlib
import io
import itertools
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from dadee_jax.base.errors import InputError
from dadee_jax.data.formats import grid
from dadee_jax.data.formats.decoding import blocks, check_expansion, is_gzip
from dadee_jax.data.formats.table import Row, Table, cell_text, is_blank
from dadee_jax.data.names import name_key


def parquet_table(path: Path) -> Table:
    import pyarrow
    from pyarrow import parquet

    with _opened(path, "Parquet file") as file:
        source = parquet.ParquetFile(file)
        groups = map(source.metadata.row_group, range(source.num_row_groups))
        check_expansion(path, sum(group.total_byte_size for group in groups))
        columns = grid.column_names(source.schema_arrow.names)

    def rows() -> Iterator[Row]:
        with _opened(path, "Parquet file") as file:
            numbers = itertools.count(1)
            for batch in parquet.ParquetFile(file).iter_batches(256):
                plain = pyarrow.schema(map(_without_nanoseconds, batch.schema))
                for cells in batch.cast(plain).rename_columns(columns).to_pylist():
                    yield Row(next(numbers), cells)

    return Table(str(path), "parquet", columns, rows)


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
        samples = {
            name: grid.first_filled(_records(book[name])) for name in ([sheet] if sheet else shown)
        }
    # A row ends at its last cell that holds something, so short rows are filled out.
    headers = {
        name: grid.find_header(_padded(rows), expected) for name, rows in samples.items() if rows
    }
    if not headers:
        raise InputError(f"{path} is empty.")
    likely = [name for name, header in headers.items() if {*map(name_key, header.names)} & expected]
    # A codebook has usual names too, and fewer rows than the data.
    is_clear = len(likely) == 1 and len(samples[likely[0]]) == max(map(len, samples.values()))
    if len(headers) > 1 and not is_clear:
        raise InputError(f"{path} has the sheets {', '.join(headers)}. Name one with {setting}.")
    chosen = (likely or list(headers))[0]
    header = headers[chosen]

    def rows() -> Iterator[Row]:
        make, following = header.row_maker(), header.first_line
        with _workbook(path) as book:
            for line, cells in _records(book[chosen]):
                # Empty rows count only between others: formatting alone can extend a sheet.
                if line >= header.first_line and not is_blank(cells):
                    yield from (make(empty, []) for empty in range(following, line))
                    yield make(line, cells)
                    following = line + 1

    facts = {"sheet": chosen, **header.facts()}
    return Table(
        str(path), "xlsx", header.names, rows, facts, has_header=header.written is not None
    )


def _records(sheet: Any) -> Iterator[grid.Record]:
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # Some writers state a wrong size, which would cut the sheet short.
    for line, cells in enumerate(sheet.iter_rows(values_only=True), 1):
        yield line, [unescape(cell) if isinstance(cell, str) else cell for cell in cells]


def _padded(sample: list[grid.Record]) -> list[grid.Record]:
    width = max(i for _, cells in sample for i, cell in enumerate(cells, 1) if cell_text(cell))
    return [(line, [*cells, *[None] * width][:width]) for line, cells in sample]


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
        with warnings.catch_warnings(action="ignore"):  # About styles, which we do not read.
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
