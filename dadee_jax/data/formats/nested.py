"""Fields inside records: by dotted name, and the labels in annotation tools' exports."""

import dataclasses
import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

from dadee_jax.data.formats.table import Table

_SAMPLE, _DEEPEST, _MOST_FIELDS = 500, 4, 200

Record = dict[str, Any]


def with_nested_fields(table: Table) -> Table:
    records = [row.cells for row in itertools.islice(table.rows(), _SAMPLE) if row.cells]
    paths = dict.fromkeys(path for record in records for path in _paths(record) if len(path) > 1)
    derived = {
        name: partial(_at, path)
        for path in itertools.islice(paths, _MOST_FIELDS)
        if (name := ".".join(map(str, path))) not in table.columns
    }
    facts, columns = {}, set(table.columns)
    if {"data", "annotations"} <= columns and any(path[0] == "data" for path in paths):
        controls = sorted({x for row in table.rows() for each in _choices(row.cells) for x in each})
        derived |= {f"annotations.{x}": partial(_agreed_choices, x) for x in controls}
        if len(controls) == 1:
            derived["label"] = derived.pop(f"annotations.{controls[0]}")
        facts["labels"] = "Label Studio's choices, where the annotations agree"
    elif "answer" in columns and {"label", "accept"} & columns and _are_verdicts(records):
        derived["label"] = partial(_accepted)
        facts["labels"] = "those that Prodigy's annotator accepted"
    return dataclasses.replace(table, derived=derived, facts=table.facts | facts)


def _paths(value: Any, above: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    if not isinstance(value, dict):
        yield above
    elif len(above) < _DEEPEST:
        for key, inner in value.items():
            yield from _paths(inner, (*above, key))


def _at(path: tuple[str, ...], value: Any) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _records(value: Any) -> list[Record]:
    return [x for x in value if isinstance(x, dict)] if isinstance(value, list) else []


def _choices(task: Record) -> Iterator[dict[str, list[Any]]]:
    """Of each annotation that was not skipped, by the name of the control."""
    for annotation in _records(task.get("annotations")):
        if not annotation.get("was_cancelled"):
            yield {
                str(result.get("from_name")): choices
                for result in _records(annotation.get("result"))
                if isinstance(choices := _at(("value", "choices"), result), list)
            }


def _agreed_choices(control: str, task: Record) -> list[Any] | None:
    given = [each[control] for each in _choices(task) if each.get(control)]
    return given[0] if given and all(x == given[0] for x in given) else None


def _are_verdicts(records: list[Record]) -> bool:
    return all(x.get("answer") in ("accept", "reject", "ignore", None) for x in records)


def _accepted(task: Record) -> Any:
    return task.get("accept", task.get("label")) if task.get("answer") == "accept" else None
