"""The adaptation methods that `method` can name."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from dadee_jax.errors import InputError
from dadee_jax.methods import dadee
from dadee_jax.methods.context import Context
from dadee_jax.models.classifier import Params
from dadee_jax.schema import build, suggest
from dadee_jax.settings import Settings
from dadee_jax.training.loop import Task


class Method(NamedTuple):
    options: type  # A frozen dataclass, filled from `method_options`.
    adaptation_task: Callable[[Context, Params, Any], Task]


_METHODS = {"dadee": Method(dadee.Options, dadee.adaptation_task)}


def find_method(name: str) -> Method:
    if name not in _METHODS:
        raise InputError(f"Unknown method {name!r}. {suggest(name, _METHODS)}")
    return _METHODS[name]


def method_options(settings: Settings) -> Any:
    return build(find_method(settings.method).options, settings.method_options, "method_options.")


def resolved_config(settings: Settings) -> dict[str, Any]:
    """Every key with its value, the method's defaults too: what config.json holds."""
    options = dataclasses.asdict(method_options(settings))
    return dataclasses.asdict(settings) | {"method_options": options}
