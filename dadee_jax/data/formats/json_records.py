"""JSON Lines, and JSON as a list of records or in any of pandas' layouts."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from dadee_jax.base.errors import InputError
from dadee_jax.data.formats.decoding import read_lines
from dadee_jax.data.formats.table import Row, Table
from dadee_jax.data.names import KNOWN, name_key

_WHOLE_FILE = 2**62  # A JSON file may be one line.
_decode = json.JSONDecoder(strict=False).decode  # Allows a raw tab or line break in a string.


def json_table(path: Path, encoding: str, promises_lines: bool) -> Table:
    """A file is read as what it is, since each kind often carries the other's suffix."""
    lines = (line for line in read_lines(path, encoding, _WHOLE_FILE) if line.strip())
    first, second = next(lines, ""), next(lines, "")
    if not first:
        raise InputError(f"{path} is empty.")
    opens_document = first.strip() == "{" or first.lstrip().startswith("[")
    has_more_values = bool(second) and _parsed(first) is not None
    if has_more_values or (promises_lines and not opens_document):
        return _table(path, "jsonl", encoding, lambda: _line_rows(path, encoding))
    records = _records(path, _document(path, encoding))
    return _table(path, "json", encoding, lambda: (_row(*item) for item in enumerate(records, 1)))


def looks_like_json(first_line: str) -> bool:
    start = "".join(first_line[:100].split())
    return start in ("[", "{") or start.startswith(('{"', '[{"', '["'))


def _table(path: Path, kind: str, encoding: str, rows: Callable[[], Iterator[Row]]) -> Table:
    columns: dict[str, Any] = {}
    for row in rows():  # A key may first appear in the last record.
        if not row.fault:
            columns.update(row.cells)
    if not columns:
        raise InputError(f"{path} holds no JSON records.")
    return Table(str(path), kind, list(columns), rows, {"encoding": encoding})


def _line_rows(path: Path, encoding: str) -> Iterator[Row]:
    for number, line in enumerate(read_lines(path, encoding), 1):
        yield _row(number, _parsed(line)) if line.strip() else Row(number, {})


def _parsed(line: str) -> Any:
    try:
        return _decode(line)
    except (ValueError, RecursionError):
        return None


def _row(place: int, record: Any) -> Row:
    if isinstance(record, str):
        return Row(place, {"text": record})
    if isinstance(record, list) and record:
        return Row(place, {f"column_{number}": cell for number, cell in enumerate(record, 1)})
    if isinstance(record, dict):
        return Row(place, record, None if record else "empty record")
    return Row(place, {}, "not a JSON object")


def _document(path: Path, encoding: str) -> Any:
    try:
        return _decode("".join(read_lines(path, encoding, _WHOLE_FILE)))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error


def _records(path: Path, document: Any) -> list[Any]:
    if isinstance(document, list):
        return document
    if not isinstance(document, dict):
        raise InputError(f"{path} holds a single value, not a list of records.")
    if isinstance(document.get("columns"), list) and _all(document.get("data"), list):
        return [
            dict(zip(map(str, document["columns"]), row, strict=False)) for row in document["data"]
        ]
    values = list(document.values())
    if len(wrapped := [value for value in values if _all(value, dict)]) == 1:
        return list(wrapped[0])
    if wrapped:
        raise InputError(f"{path} holds several lists of records: {', '.join(document)}. Save one.")
    if _all(values, list) and len(set(map(len, values))) == 1:
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if len(texts := [value for value in values if _all(value, str)]) == 1 and not any(
        name_key(key) in KNOWN and isinstance(value, str) for key, value in document.items()
    ):
        return list(texts[0])
    if _all(values, dict) and all(key.isdigit() for key in values[0]):  # Columns by row number.
        return [{name: column.get(row) for name, column in document.items()} for row in values[0]]
    return values if _all(values, dict) else [document]


def _all(items: Any, kind: type) -> bool:
    return isinstance(items, list) and bool(items) and all(isinstance(x, kind) for x in items)
