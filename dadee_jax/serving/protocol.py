"""What a request to /predict may hold, and the errors that refuse one."""

import contextlib
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dadee_jax.base.errors import InputError
from dadee_jax.data.examples import Text, valid_unicode
from dadee_jax.data.parts import domain_indices

_STATUSES = {"Empty": 400, "Validation": 422, "Backend": 424, "Overloaded": 429}


class RefusedError(Exception):
    def __init__(self, kind: str, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.kind, self.status = kind, status or _STATUSES[kind]


class Query(NamedTuple):
    texts: list[Text]
    is_batch: bool
    domains: np.ndarray  # Each text's index, or -1.
    truncate: bool = True
    keeps_tail: bool = False
    raw_scores: bool = False


def parse_query(body: bytes, most_texts: int, known: Sequence[str] = ()) -> Query:
    """No message quotes the body, which may be private."""
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError):
        raise RefusedError("Validation", "The body is not JSON.", 400) from None
    if not isinstance(fields, dict) or "inputs" not in fields:
        raise RefusedError("Validation", "The body must be an object with `inputs`.")
    inputs = [fields["inputs"]] if isinstance(fields["inputs"], str) else fields["inputs"]
    is_batch = isinstance(inputs, list) and bool(inputs) and isinstance(inputs[0], list)
    if is_batch and len(inputs) > most_texts:
        message = f"batch size {len(inputs)} > maximum allowed batch size {most_texts}"
        raise RefusedError("Validation", message)
    direction = fields.get("truncation_direction", "right")
    if direction not in ("left", "right", "Left", "Right"):
        raise RefusedError("Validation", "`truncation_direction` must be left or right.")
    return Query(
        texts=[*map(_text, inputs if is_batch else [inputs])],
        is_batch=is_batch,
        domains=_domains(fields.get("domain"), len(inputs) if is_batch else 1, known),
        truncate=_switch(fields, "truncate", True),
        keeps_tail=direction.lower() == "left",
        raw_scores=_switch(fields, "raw_scores", False),
    )


def _text(parts: Any) -> Text:
    if not (isinstance(parts, list) and len(parts) in (1, 2) and {*map(type, parts)} == {str}):
        raise RefusedError(
            "Validation",
            '`inputs` must be a text, a pair ["a", "b"], or a batch such as [["a"], ["b"]].',
        )
    if not any(parts):
        raise RefusedError("Empty", "`inputs` cannot be empty")
    first, *second = map(valid_unicode, parts)
    return (first, second[0]) if second else first


def _domains(given: Any, texts: int, known: Sequence[str]) -> np.ndarray:
    names = given if isinstance(given, list) else [given] * texts
    if len(names) == texts and all(isinstance(name, str | None) for name in names):
        with contextlib.suppress(InputError):
            return domain_indices(names, known)
    if not known:
        raise RefusedError("Validation", "This model has no domains.")
    choices = ", ".join(map(repr, known))
    raise RefusedError("Validation", f"`domain` must be one of {choices}, or one for each text.")


def _switch(fields: dict[str, Any], name: str, default: bool) -> bool:
    if not isinstance(value := fields.get(name), bool | None):
        raise RefusedError("Validation", f"`{name}` must be true or false.")
    return default if value is None else value
