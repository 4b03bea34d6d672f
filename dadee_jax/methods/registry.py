"""The methods that `method` can name."""

import dataclasses
import re
from typing import Any

from dadee_jax.errors import InputError
from dadee_jax.methods import (
    aad,
    ceebert,
    custom,
    daat,
    dadee,
    dadee_plus,
    dann,
    dda,
    iatn,
    pabee,
    udapter,
)
from dadee_jax.methods.method import ONE_EXIT, Blueprint, Method, NoOptions
from dadee_jax.schema import build, check_declaration, suggest
from dadee_jax.settings import Settings

BUILT_IN = {
    "source_only": Method(blueprint=lambda _: ONE_EXIT),
    "dann": dann.METHOD,
    "iatn": iatn.METHOD,
    "daat": daat.METHOD,
    "aad": aad.METHOD,
    "udapter": udapter.METHOD,
    "pabee": pabee.METHOD,
    "ceebert": ceebert.METHOD,
    "dda": dda.METHOD,
    "dadee": dadee.METHOD,
    "dadee_plus": dadee_plus.METHOD,
}
# A user's method may be older than ours of the same name, and must keep working.
_RESERVED = BUILT_IN.keys() - {"dadee_plus"}
_registered: dict[str, Method] = {}


def register_method(
    name: str,
    loss: custom.UsersLoss,
    *,
    options: type = NoOptions,
    added_to: str = "dadee",
    init: custom.UsersInit | None = None,
) -> None:
    """Makes `method=name` adapt with `loss(outputs, options)` added to a built-in objective.

    `added_to` is "dadee", or "labels" for the source stage's cross-entropy alone. `options` is a
    frozen dataclass, filled from `method_options`. With "labels", `init(key, layers, size)` may
    give parameters of the method's own. docs/baselines.md has examples.
    """
    if not isinstance(name, str) or not re.fullmatch(r"\w+", name) or name in _RESERVED:
        raise InputError(
            f"A new method needs a name of letters, digits and _ of its own: {name!r}."
        )
    if not callable(loss):
        raise InputError(f"The loss of {name} must be a function, not {loss!r}.")
    check_declaration(options)
    if added_to == "labels":
        _registered[name] = custom.added_to_labels(loss, options, init)
    elif added_to != "dadee":
        raise InputError(f"added_to must be 'dadee' or 'labels', not {added_to!r}.")
    elif init is not None:
        raise InputError("A method with parameters of its own needs added_to='labels'.")
    else:
        _registered[name] = custom.added_to_dadee(loss, options)


def find_method(name: str) -> Method:
    known = BUILT_IN | _registered
    if name not in known:
        raise InputError(f"Unknown method {name!r}. {suggest(name, known)}")
    return known[name]


def method_options(settings: Settings) -> Any:
    options = find_method(settings.method).options
    if settings.method_options and not dataclasses.fields(options):
        given = next(iter(settings.method_options))
        raise InputError(f"{settings.method} takes no options, but got method_options.{given}.")
    return build(options, settings.method_options, "method_options.")


def blueprint(settings: Settings) -> Blueprint:
    return find_method(settings.method).blueprint(method_options(settings))


def with_method_defaults(settings: Settings) -> Settings:
    adapt, aims = settings.adapt, settings.exit
    usual = find_method(settings.method).defaults(method_options(settings))
    if adapt.guard is None:
        adapt = dataclasses.replace(adapt, guard=usual.guard)
    if not aims.calibrates:
        aims = dataclasses.replace(aims, tolerance=usual.tolerance)
    if aims.saving_kept is None:
        aims = dataclasses.replace(aims, saving_kept=usual.saving_kept)
    return dataclasses.replace(settings, adapt=adapt, exit=aims)


def resolved_config(settings: Settings) -> dict[str, Any]:
    """Every key with its value, the method's defaults too: what config.json holds."""
    options = dataclasses.asdict(method_options(settings))
    return dataclasses.asdict(with_method_defaults(settings)) | {"method_options": options}
