"""Names the fields inside records with dots, and reads chats and annotation tools' exports."""

import dataclasses
import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

from dadee_jax.data.formats.table import Table

_SAMPLE, _DEEPEST, _MOST_FIELDS = 500, 4, 200
_ROLES = {"user": "user", "human": "user", "assistant": "assistant", "gpt": "assistant"}

Record = dict[str, Any]
Answers = Iterator[tuple[str, Any]]  # Each is a question, or a role in a chat, and its answer.


def with_nested_fields(table: Table) -> Table:
    records = [row.cells for row in itertools.islice(table.rows(), _SAMPLE) if row.cells]
    paths = dict.fromkeys(path for record in records for path in _paths(record) if len(path) > 1)
    dotted = {".".join(map(str, path)): path for path in itertools.islice(paths, _MOST_FIELDS)}
    derived = {x: partial(_at, path) for x, path in dotted.items() if x not in table.columns}
    for field in (name for name in _TOOLS if name in table.columns):
        read = _TOOLS[field]
        found = {(k, x is not None) for row in table.rows() for k, x in read(row.cells.get(field))}
        if found:  # The tool's answers take the place of its inner fields.
            answers = {f"{field}.{k}": partial(_answer, field, k) for k, x in sorted(found) if x}
            derived = {k: x for k, x in derived.items() if not k.startswith(f"{field}.")} | answers
            if read is _turns and f"{field}.user" in answers and "text" not in table.columns:
                derived["text"] = answers[f"{field}.user"]
            elif read is not _turns and len(answers) == 1:
                derived["label"] = answers.popitem()[1]
    verdicts = all(x.get("answer") in ("accept", "reject", "ignore", None) for x in records)
    if verdicts and "answer" in table.columns and {"label", "accept"} & {*table.columns}:
        asked = {str(row.cells["label"]) for row in table.rows() if "label" in row.cells}
        is_binary = len(asked) == 1 and "accept" not in table.columns
        derived["label"] = partial(_prodigy_label, is_binary)
    return dataclasses.replace(table, derived=derived)


def _paths(value: Any, above: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    if not (objects := _objects(value)):
        yield above
    for key, inner in (item for x in objects if len(above) < _DEEPEST for item in x.items()):
        yield from _paths(inner, (*above, key))


def _at(path: tuple[str, ...], value: Any) -> Any:
    """Follows the keys. A list of objects on the way gives a list of values."""
    for key in path:
        found = [x[key] for x in _objects(value) if x.get(key) is not None]
        value = found[0] if len(found) == 1 else found
    return value


def _objects(value: Any) -> list[Record]:
    return [x for x in (value if isinstance(value, list) else [value]) if isinstance(x, dict)]


def _label_studio(annotations: Any) -> Answers:
    for annotation in _objects(annotations):
        for result in [] if annotation.get("was_cancelled") else _objects(annotation.get("result")):
            for value in _objects(result.get("value")):
                branches = [" / ".join(map(str, branch)) for branch in value.get("taxonomy") or ()]
                answer = value.get("choices") or branches or value.get("rating")
                yield str(result.get("from_name")), answer


def _argilla(responses: Any) -> Answers:
    for question, answers in (item for x in _objects(responses) for item in x.items()):
        for answer in _objects(answers):
            if answer.get("status") not in ("discarded", "draft") and "value" in answer:
                yield question, answer["value"]


def _turns(chat: Any) -> Answers:
    for turn in _objects(chat):
        if role := _ROLES.get(str(turn.get("role", turn.get("from")))):
            content = turn.get("content", turn.get("value"))
            yield role, _at(("text",), content) if _objects(content) else content


_TOOLS = {
    "annotations": _label_studio,
    "responses": _argilla,
    "messages": _turns,
    "conversations": _turns,
}


def _answer(field: str, key: str, record: Record) -> Any:
    """Returns all of a role's turns, or the answer on which the annotators agree."""
    given = [answer for name, answer in _TOOLS[field](record.get(field)) if name == key]
    if _TOOLS[field] is _turns:
        return given
    if not given:  # Label Studio leaves out a question of which no choice was ticked.
        is_done = any(not x.get("was_cancelled") for x in _objects(record.get("annotations")))
        return [] if is_done else None
    answers = [sorted(x, key=str) if isinstance(x, list) else x for x in given]
    return given[0] if all(x == answers[0] for x in answers) else None


def _prodigy_label(is_binary: bool, task: Record) -> Any:
    """If every task asks about the same label, the classes are `accept` and `reject`."""
    if is_binary:
        return None if task.get("answer") == "ignore" else task.get("answer")
    return task.get("accept", task.get("label")) if task.get("answer") == "accept" else None
