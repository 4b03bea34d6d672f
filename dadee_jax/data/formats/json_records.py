"""Reads JSON Lines, and JSON as a list of records or in any of pandas' layouts."""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from dadee_jax.base.errors import InputError
from dadee_jax.data.formats import grid
from dadee_jax.data.formats.decoding import read_lines
from dadee_jax.data.formats.table import Row, Table
from dadee_jax.data.names import SPLITS, could_be_texts, name_key

_decode = json.JSONDecoder(strict=False).decode  # It allows a raw tab or line break in a string.
_BLANK_LINE: list[Any] = []  # It is told from an empty JSON list by its identity.

Items = Callable[[], Iterable[tuple[int, Any]]]  # It yields each JSON value with its place.


def json_table(path: Path, encoding: str, expected: frozenset[str], promises_lines: bool) -> Table:
    """A file is read as what it is, since each kind often carries the other's suffix."""
    lines = filter(str.strip, read_lines(path, encoding))
    first, second = next(lines, ""), next(lines, "")
    if not first:
        raise InputError(f"{path} is empty.")
    opens_document = first.strip() == "{" or first.lstrip().startswith("[")
    has_more_values = bool(second) and _parsed(first) is not None
    items: Items = lambda: enumerate(map(_parsed, read_lines(path, encoding)), 1)  # noqa: E731
    kind, facts = "jsonl", {"encoding": encoding}
    if not has_more_values and (opens_document or not promises_lines):
        kind, items = "json", partial(enumerate, _records(path, encoding, expected), 1)
    if isinstance(next((x for _, x in items() if x is not _BLANK_LINE), None), list):
        return grid.grid_table(str(path), kind, partial(_lists, path, items), expected, facts)

    # A key may first appear in the last record.
    columns = [*dict.fromkeys(name for item in items() for name in _row(*item).cells)]
    if not columns:
        raise InputError(f"{path} holds no JSON records.")
    return Table(str(path), kind, columns, lambda: itertools.starmap(_row, items()), facts)


def _parsed(line: str) -> Any:
    try:
        return _decode(line)
    except (ValueError, RecursionError):
        return None if line.strip() else _BLANK_LINE


def _row(place: int, record: Any) -> Row:
    if isinstance(record, dict):
        return Row(place, record, None if record else "empty record")
    if isinstance(record, str):
        return Row(place, {"text": record})
    return Row(place, {}, None if record is _BLANK_LINE else "not a JSON object")


def _lists(path: Path, items: Items) -> Iterator[grid.Record]:
    for place, cells in items():
        if not isinstance(cells, list):
            raise InputError(f"{path}: record {place} is not a JSON list, as the first one is.")
        yield place, cells


def _records(path: Path, encoding: str, expected: frozenset[str]) -> list[Any]:
    try:
        document = _decode("".join(read_lines(path, encoding)))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error
    if isinstance(document, list):
        return document
    if not isinstance(document, dict):
        raise InputError(f"{path} holds a single value, not a list of records.")
    if isinstance(document.get("columns"), list) and _all(document.get("data"), list):
        names = [*map(str, document["columns"])]
        return [dict(zip(names, row, strict=False)) for row in document["data"]]
    values = list(document.values())
    if _all(values, dict):
        if values[0] and all(key.isdigit() for key in values[0]):  # pandas numbers the rows.
            return [{name: cells.get(row) for name, cells in document.items()} for row in values[0]]
        return values
    lists = {key: value for key, value in document.items() if isinstance(value, list) and value}
    if len(wrapped := [value for value in lists.values() if _all(value, dict)]) == 1:
        return wrapped[0]
    is_record = any(name_key(k) in expected and isinstance(x, str) for k, x in document.items())
    if not lists or (is_record and not wrapped):
        return [document]
    return _records_of_lists(path, lists, expected)


def _records_of_lists(path: Path, lists: dict[str, Any], expected: frozenset[str]) -> list[Any]:
    """The lists may be the columns of a table, or the texts of each class."""
    keys, values = {*map(name_key, lists)}, list(lists.values())
    if len(values) == 1:
        return values[0]
    are_tables = len(keys & SPLITS) >= len(keys) / 2 or all(
        _all(value, dict | list) for value in values
    )
    are_even = len({*map(len, values)}) == 1
    are_texts = all(_all(value, str) and could_be_texts(value) for value in values)
    if not are_tables and are_texts and not (are_even and keys & expected):
        return [{"text": text, "label": key} for key, texts in lists.items() for text in texts]
    if not are_tables and are_even:
        return [dict(zip(lists, row, strict=True)) for row in zip(*values, strict=True)]
    raise InputError(f"{path} holds several lists of records: {', '.join(lists)}. Save one.")


def _all(items: Any, kind: Any) -> bool:
    return isinstance(items, list) and bool(items) and all(isinstance(x, kind) for x in items)
