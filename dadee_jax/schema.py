"""Turns nested mappings into frozen dataclasses, naming the key of any value that is wrong."""

import dataclasses
import difflib
import functools
import math
import numbers
import os
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from dadee_jax.errors import InputError

T = TypeVar("T")


class Limit(NamedTuple):
    wording: str
    holds: Callable[[float], bool]


Count = Annotated[int, Limit("at least 1", lambda x: x >= 1)]
Whole = Annotated[int, Limit("at least 0", lambda x: x >= 0)]
Seed = Annotated[int, Limit("from 0 to 4294967295", lambda x: 0 <= x < 2**32)]
Positive = Annotated[float, Limit("above 0", lambda x: x > 0)]
NonNegative = Annotated[float, Limit("at least 0", lambda x: x >= 0)]
Speedup = Annotated[float, Limit("at least 1", lambda x: x >= 1)]
Share = Annotated[float, Limit("above 0 and below 1", lambda x: 0 < x < 1)]
Probability = Annotated[float, Limit("from 0 to 1", lambda x: 0 <= x <= 1)]

_KINDS: dict[Any, tuple[Any, str]] = {
    bool: (bool, "true or false"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    str: (str | os.PathLike, "text"),
}


_cached_hints = functools.cache(typing.get_type_hints)  # A sweep checks thousands of configs.


def build(cls: type[T], values: Any, prefix: str = "") -> T:
    """`cls` from a mapping, with its defaults for the keys that are absent."""
    if not isinstance(values, Mapping):
        raise InputError(f"{prefix[:-1] or 'The config'} must be a group of keys, not {values!r}.")
    hints = field_hints(cls)
    for name in values:
        if name not in hints:
            raise InputError(f"Unknown config key {prefix}{name}. {suggest(name, hints)}")
    return cls(**{name: _check(hints[name], values[name], prefix + name) for name in values})


def check_declaration(cls: Any) -> None:
    """Whether `build` can fill a dataclass that a user wrote."""
    is_class = isinstance(cls, type) and dataclasses.is_dataclass(cls)
    if not is_class or not cls.__dataclass_params__.frozen:
        raise InputError(f"options must be a frozen dataclass, not {cls!r}.")
    hints = field_hints(cls)
    for field in dataclasses.fields(cls):
        if field.default is dataclasses.MISSING:
            raise InputError(f"The option {field.name} needs a default.")
        _check(hints[field.name], field.default, f"The default of {field.name}")


def field_hints(cls: Any) -> dict[str, Any]:
    return _cached_hints(cls, include_extras=True)


def suggest(name: str, known: Iterable[str]) -> str:
    names = list(known)
    if close := difflib.get_close_matches(name, names, n=1):
        return f"Did you mean {close[0]}?"
    return f"Choose from: {', '.join(names)}."


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings as one mapping with dotted keys."""
    flat = {}
    for name, value in values.items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{name}."))
        else:
            flat[prefix + name] = list(value) if isinstance(value, tuple) else value
    return flat


def _check(hint: Any, value: Any, key: str) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint is Any:
        return value
    if origin in (typing.Union, types.UnionType):  # Always `X | None`.
        return None if value is None else _check(arguments[0], value, key)
    if origin is Annotated:
        checked, limit = _check(arguments[0], value, key), arguments[1]
        return _require(limit.holds(checked), checked, key, limit.wording)
    if origin is Literal:
        return _require(value in arguments, value, key, f"one of {', '.join(map(str, arguments))}")
    if origin is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        if isinstance(value, str):  # As a flag spells a list of names.
            items = [item.strip() for item in value.split(",")]
        _require(len(items) > 0, value, key, "a list of at least one value")
        return tuple(_check(arguments[0], item, key) for item in items)
    if origin is dict:
        return dict(_require(isinstance(value, Mapping), value, key, "a group of keys"))
    if dataclasses.is_dataclass(hint):
        return build(typing.cast(type, hint), value, f"{key}.")
    if hint not in _KINDS:
        raise InputError(f"{key} is declared as {hint}. Use bool, int, float, str or a Literal.")
    accepted, wording = _KINDS[hint]
    fits = isinstance(value, accepted) and isinstance(value, bool) == (hint is bool)
    return hint(_require(fits and (hint is not float or math.isfinite(value)), value, key, wording))


def _require(holds: bool, value: T, key: str, wording: str) -> T:
    if not holds:
        raise InputError(f"{key} must be {wording}, not {value!r}.")
    return value
