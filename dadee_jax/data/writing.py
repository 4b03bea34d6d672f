"""Writes rows as CSV, which a spreadsheet must not run, or as JSON Lines, which loses nothing."""

import base64
import contextlib
import csv
import gzip
import json
import math
import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import IO, Any

from dadee_jax.base import storage
from dadee_jax.data.formats.table import cell_text

EXCEL_MARK = "\ufeff"  # Without it, Excel garbles everything but ASCII.
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?")
# Excel splits at semicolons in much of Europe, and then a formula can start inside our cell.
_INNER_FORMULA = re.compile(r'(?<=[;\t\n])(?="*(?:[=@]|[+-][^\s;]*[(|!]))')
_ADDED_QUOTE = re.compile(rf"^'(?={_FORMULA.pattern})|(?<=[;\t\n])'(?=\"*[=+\-@])")


def write_csv(file: IO[str], columns: list[str], rows: Iterable[dict[str, Any]]) -> None:
    writer = csv.writer(file)
    writer.writerow(map(inert, columns))
    writer.writerows([inert(row.get(name)) for name in columns] for row in rows)


def write_jsonl(file: IO[str], _columns: list[str], rows: Iterable[dict[str, Any]]) -> None:
    for row in rows:
        file.write(json_line(row) + "\n")


def inert(value: Any) -> str:
    """Returns a cell that no spreadsheet takes for a formula. Numbers stay numbers."""
    text = json_line(value) if isinstance(value, list | dict) else cell_text(value)
    text = _INNER_FORMULA.sub("'", text)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def as_typed(cell: Any) -> Any:
    """Undoes `inert`, and returns any other cell as it is."""
    text = cell and _ADDED_QUOTE.sub("", cell)
    return text if text and inert(text) == cell else cell


@contextlib.contextmanager
def output_file(path: str | None) -> Iterator[IO[str]]:
    """Opens standard output, or a file that appears whole or not at all."""
    if path is None:
        yield sys.stdout
        return
    opener: Any = gzip.open if path.endswith(".gz") else open
    real = os.path.realpath(path)
    # Replacing /dev/null or a pipe would destroy it.
    is_special = os.path.exists(path) and not os.path.isfile(path)
    with (
        storage.writing(path),
        contextlib.nullcontext(path) if is_special else storage.replacing(real) as partial,
        opener(partial, "wt", encoding="utf-8", newline="") as file,
    ):
        yield file


def json_line(value: Any) -> str:
    text = json.dumps(_plain(value), ensure_ascii=False)
    # Escapes keep lone surrogates, and keep a reader's splitlines() from cutting a record.
    return re.sub("[\x85\u2028\u2029\ud800-\udfff]", lambda m: f"\\u{ord(m[0]):04x}", text)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value if isinstance(value, str | int | float | None) else str(value)
