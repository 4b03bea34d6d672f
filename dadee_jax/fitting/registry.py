"""The methods that `method` can name."""

import dataclasses
import re
from typing import Any

from dadee_jax.base.errors import InputError
from dadee_jax.base.schema import build, check_declaration, suggest
from dadee_jax.fitting import pairings as probe
from dadee_jax.paper import custom, dadee
from dadee_jax.paper.baselines import aad, ceebert, daat, dann, dda, iatn, pabee, udapter
from dadee_jax.run_folder.layout import STAGES
from dadee_jax.run_folder.provenance import STAGE_VERSIONS
from dadee_jax.settings import Settings
from dadee_jax.students import finetuned as dadee_plus
from dadee_jax.training.method import ONE_EXIT, Method, ModelSpec, NoOptions

BUILT_IN = {
    "source_only": Method(model_spec=lambda _: ONE_EXIT),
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
    "probe": probe.METHOD,
}
# A user's method may be older than ours of the same name, and must keep working.
_RESERVED = BUILT_IN.keys() - {"dadee_plus", "probe"}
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

    Args:
        name: Letters, digits and underscores. It may not be that of a method of the paper.
        loss: A pure JAX function that returns one number. `outputs` has the `source_features`,
            `target_features`, `source_logits` and `target_logits`, each [layers, texts, ...].
        options: A frozen dataclass with defaults, which `method_options` fills.
        added_to: "dadee" for DAdEE's losses, or "labels" for the source's cross-entropy.
        init: With "labels", `init(key, layers, size)` gives parameters that train with the
            model, and reach the loss as `outputs.own`.

    Raises:
        InputError: If an argument is none of these.

    Example:
        >>> dadee_jax.register_method("small", lambda x, _: 0.1 * (x.target_logits**2).mean())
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


def model_spec(settings: Settings) -> ModelSpec:
    return find_method(settings.method).model_spec(method_options(settings))


def stage_versions(settings: Settings) -> dict[str, str]:
    """Of the code that would compute each stage. A method's own version is part of adaptation's."""
    versions = {stage: STAGE_VERSIONS[stage] for stage in STAGES}
    if (version := find_method(settings.method).version) > 1:
        versions["adapt"] += f".{version}"
    return versions


def with_method_defaults(settings: Settings) -> Settings:
    adapt, exit_settings = settings.adapt, settings.exit
    method = find_method(settings.method)
    usual = method.defaults(method_options(settings))
    if adapt.guard is None:
        has_checkpoints = method.adaptation_task is not None
        guard = usual.guard or (adapt.default_guard and has_checkpoints)
        adapt = dataclasses.replace(adapt, guard=guard)
    if not exit_settings.calibrates:
        exit_settings = dataclasses.replace(exit_settings, tolerance=usual.tolerance)
    if exit_settings.saving_kept is None:
        exit_settings = dataclasses.replace(exit_settings, saving_kept=usual.saving_kept)
    return dataclasses.replace(settings, adapt=adapt, exit=exit_settings)


def check_supported(settings: Settings) -> None:
    """Refuses a setting that the method would ignore."""
    name, target = settings.method, settings.target
    method = find_method(name)
    _check_domains(settings)
    if target.class_shares is not None and not method.uses_class_shares(method_options(settings)):
        raise InputError(
            f"{name} cannot use target.class_shares. probe can, and so can dadee_plus with "
            "method_options.teacher=probe."
        )
    if target.labelled_path and (method.fit is None or settings.adapt.total_steps(1) == 0):
        raise InputError(
            f"{name} cannot learn from target.labelled_path (--labels) here. probe can, when it "
            "adapts. For another method, add those texts to the source."
        )
    if not target.path and (method.fit is None or target.class_shares is not None):
        raise InputError("target.path is not set: give the unlabelled texts to adapt to.")
    if settings.exit.per_layer and not settings.exit.calibrates:
        raise InputError("exit.per_layer needs exit.tolerance or exit.speedup to aim at.")
    if settings.adapt.guard and method.fit is not None:
        raise InputError(f"{name} has no checkpoints for adapt.guard to choose among.")


def _check_domains(settings: Settings) -> None:
    if not settings.domain_column:
        if settings.model.tree is not None:
            raise InputError("model.tree arranges domains, so it needs a domain column.")
        return
    if settings.method != "probe":
        raise InputError(f"Only probe can use a domain column, and {settings.method} cannot.")
    if settings.exit.per_layer:
        raise InputError("Each domain has one threshold, so exit.per_layer cannot go with them.")
    if settings.target.labelled_path:
        raise InputError("With a domain column, put the texts of --labels in the labelled file.")
    if settings.target.class_shares is not None or settings.source.run:
        raise InputError("A domain column cannot go with target.class_shares or source.run.")


def resolved_config(settings: Settings) -> dict[str, Any]:
    """Every key with its value, the method's defaults too: what config.json holds."""
    options = dataclasses.asdict(method_options(settings))
    return dataclasses.asdict(with_method_defaults(settings)) | {"method_options": options}
