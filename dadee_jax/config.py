"""Finds and runs config files, and applies `--config.key=value` overrides to them."""

import ast
import dataclasses
import inspect
import re
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from ml_collections import ConfigDict

from dadee_jax import migrate
from dadee_jax.base import storage
from dadee_jax.base.errors import InputError
from dadee_jax.base.schema import field_hints, flatten, nested, suggest
from dadee_jax.settings import HierarchySettings, Settings, is_hierarchy

_WORDS = {"true": True, "false": False, "none": None, "null": None}
_CPU = {
    "model.name": "sentence-transformers/all-MiniLM-L6-v2",
    "model.pooling": "mean",
    "model.truncation": "head_tail",
    "train.epochs": 2,
    "train.learning_rate": 5e-5,
    "train.exit_learning_rate": 1e-3,
    "train.schedule": "warmup_decay",
    "adapt.epochs": 1,
}
_BEST = {"method": "dadee_plus", "model.name": "intfloat/e5-small-v2", "model.max_length": 256}
_AUTO = {
    "method": "probe",
    "model.pooling": "auto",
    "model.prefix": None,
    "source.max_examples": 50_000,
    "train.class_weights": "balanced",
}
_PRESETS: dict[str, Mapping[str, object]] = {
    "paper": {},
    "cpu": _CPU,
    "best": _CPU | _BEST,
    "auto": {**_CPU, **_BEST, **_AUTO},
}


class _Config(ConfigDict):
    """A ConfigDict refuses dots in its keys, so this one nests those of `sweep.grid`."""

    def __setitem__(self, key: str, value: Any) -> None:
        value = _with_nested_grid(key, value)
        is_sweep = key == "sweep" and isinstance(value, dict | ConfigDict)
        super().__setitem__(key, _Config(value) if is_sweep else value)


def _with_nested_grid(key: str, value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if key == "grid":
        return nested(flatten(value))
    return {name: _with_nested_grid(name, x) for name, x in value.items()}


def default_config() -> ConfigDict:
    """Every key at the setting of Bajpai and Hanawal (2024), with no data chosen.

    Returns:
        A new ConfigDict. `run` needs its `source.path` and `target.path` to be set.
    """
    return _Config(dataclasses.asdict(Settings()))


def load_config(spec: str) -> ConfigDict:
    """The config that `--config SPEC` names.

    Args:
        spec: A Python file with `get_config()` or a shipped name, then any `:arguments`, as in
            "sentiment:books,dvd,cpu". Or a run's config.json.

    Returns:
        A new ConfigDict, to change and hand to `run`.

    Raises:
        InputError: If there is no such config, or it fails or refuses the arguments.
    """
    if spec.endswith(".json"):
        return _stored(spec)
    name, arguments = _split(spec)
    path = _find(name)
    try:
        get_config = runpy.run_path(str(path)).get("get_config")
        if get_config is None:
            raise InputError(f"{path} defines no get_config().")
        if arguments and not inspect.signature(get_config).parameters:
            raise InputError(f"The config {name} takes no arguments, but got {arguments!r}.")
        config = get_config(arguments) if arguments else get_config()
    except InputError:
        raise
    except Exception as error:  # The file is the user's code, so its faults are theirs to mend.
        raise InputError(f"The config {path} failed: {type(error).__name__}: {error}") from error
    if not isinstance(config, ConfigDict | dict):
        raise InputError(f"get_config() in {path} must return a ConfigDict, not {config!r}.")
    return _Config(_with_nested_grid("", config))


def apply_preset(config: ConfigDict, preset: str) -> ConfigDict:
    """`config`, changed in place to a named recipe."""
    if preset not in _PRESETS:
        raise InputError(f"Unknown preset {preset!r}. Choose from: {', '.join(_PRESETS)}.")
    config.update_from_flattened_dict(_PRESETS[preset])
    return config


def shrink_pairs(config: ConfigDict) -> None:
    """For a CPU: MNLI, SNLI and QQP have 360,000 pairs or more."""
    config.source.max_examples = 4000
    config.source.max_validation_examples = 1000
    config.target.max_test_examples = 3000


def domain_pair(arguments: str, known: list[str]) -> tuple[str, str, str]:
    """Parses a shipped config's `SOURCE,TARGET[,PRESET]`."""
    parts = [part.strip() for part in arguments.split(",")]
    if len(parts) not in (2, 3):
        raise InputError(
            f"This config needs :SOURCE,TARGET or :SOURCE,TARGET,PRESET after its name, "
            f"with SOURCE and TARGET from {', '.join(known)}."
        )
    for name in parts[:2]:
        if name not in known:
            raise InputError(f"Unknown data set {name!r}. {suggest(name, known)}")
    return parts[0], parts[1], parts[2] if len(parts) == 3 else "paper"


def override(config: ConfigDict, key: str, value: Any) -> None:
    """Sets a dotted key. Text is read as a flag's is, and `validate` judges the result later."""
    *groups, name = key.split(".")
    hint: object = HierarchySettings if is_hierarchy(config) else Settings
    for part in (*groups, name):
        hint = field_hints(hint).get(part) if dataclasses.is_dataclass(hint) else None
    with config.unlocked(), config.ignore_type():
        node = config
        for group in groups:
            if group not in node:
                node[group] = ConfigDict(type_safe=False)
            if not isinstance(node := node[group], ConfigDict):
                raise InputError(f"Unknown config key {key}: {group} has no keys under it.")
        try:
            node[name] = _literal(value, hint) if isinstance(value, str) else value
        except (TypeError, ValueError) as error:  # A group's names must be text without dots.
            raise InputError(f"{key} cannot be {value}: {error}") from error


def default_workdir(spec: str) -> str:
    """A run's own folder for its config.json, and else one like `runs/sentiment-books-dvd-cpu`."""
    if spec.endswith("config.json"):
        return spec.removesuffix("config.json") or "."
    name, arguments = _split(spec)
    return "runs/" + "-".join([Path(name).stem, *re.findall(r"\w+", arguments)])


def _stored(path: str) -> ConfigDict:
    try:
        return ConfigDict(migrate.config(storage.read_json(storage.resolve(path))), type_safe=False)
    except (AttributeError, ValueError) as error:
        raise InputError(f"{path} is no run's config: {error}") from error


def _literal(text: str, hint: object) -> object:
    is_names = hint == tuple[str, ...] | None and not text.startswith(("None", "[", "("))
    is_choice = text in get_args(hint)  # Such as "none", of `train.class_weights`.
    if hint is str or (hint == str | None and text != "None") or is_names or is_choice:
        return text
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def _split(spec: str) -> tuple[str, str]:
    # Splitting after ".py" leaves the colon of a Windows drive alone.
    name, found, arguments = spec.partition(".py:")
    if found or spec.endswith(".py"):
        return name + found[:-1], arguments
    name, _, arguments = spec.partition(":")
    return name, arguments


def _find(name: str) -> Path:
    if Path(name).is_file():
        return Path(name)
    package = Path(__file__).parent
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    shipped = {path.stem: path for path in sorted(folder.glob("*.py"))}
    bare = name.removeprefix("configs/").removesuffix(".py")
    if bare not in shipped:
        raise InputError(f"No config file {name}. The shipped ones are: {', '.join(shipped)}.")
    return shipped[bare]
