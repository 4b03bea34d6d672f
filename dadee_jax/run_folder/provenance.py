"""What a run was made from, and whether a workdir's finished stages still hold for it."""

import dataclasses
import functools
import hashlib
import importlib.metadata
import platform
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from dadee_jax.base.schema import flatten
from dadee_jax.run_folder.layout import FORMAT_VERSION, HIERARCHY_STAGES, STAGES
from dadee_jax.settings import Reading

_PACKAGES = "dadee_jax jax jaxlib flax optax orbax-checkpoint transformers tokenizers numpy"

_HAS_TEST_FILE = "target.test_path is set"
_OF_THE_TEST_SPLIT = ("target.max_test_examples", "target.test_share", "target.test_seed")
_NO_STAGE = dict.fromkeys(("data_dir", "checkpoint.", "log.", "sharding.", "model.remat"))
# The first stage that each key affects, by the longest prefix that matches. None: no result
# depends on it, or it only says where data is, which is compared by its content.
_FIRST_STAGE: dict[str, str | None] = {
    "": "source",
    **dict.fromkeys(
        ("the share kept for calibration", "method", "adapt.", "target.", "data.target"), "adapt"
    ),
    **dict.fromkeys(("data.labelled", "data.teacher", "teacher."), "adapt"),
    **dict.fromkeys(("teacher.descriptions", "teacher.weak_labels")),
    **dict.fromkeys(("teacher.voter_columns", "teacher.abstain")),
    "target.labelled_path": None,
    "target.none_label": "source",
    "exit.": "exit",
    "data.test": "evaluate",
    **_NO_STAGE,
    **dict.fromkeys(("source.path", "target.path", "target.test_path", "adapt.feature_cache_mb")),
    **{
        f"{side}.{field.name}": None
        for side in ("source", "target")
        for field in dataclasses.fields(Reading)
    },
}
_FIRST_HIERARCHY_STAGE: dict[str, str | None] = {
    "": "tree",
    **dict.fromkeys(("train.", "hierarchy.adapter_width", "corpus.max_validation"), "train"),
    "model.dropout": "train",
    "hierarchy.baselines": "shared",
    **dict.fromkeys(("corpus.max_test", "hierarchy.search", "hierarchy.max_paired"), "evaluate"),
    **_NO_STAGE,
    **dict.fromkeys(("corpus.path", "corpus.text_column", "corpus.format", "corpus.encoding")),
}

# At these values a key does nothing, so the name of a sweep's cell does not depend on it.
_IDLE = {
    "exit.rule": None,
    "model.dropout": None,
    "model.tuning_steps": 0,
    "target.none_label": None,
    "train.gradient_clip": None,
    "train.warmup_share": None,
    "train.weight_decay": 0,
}

# Raise a stage's number when the same inputs would give it another result.
STAGE_VERSIONS = dict.fromkeys((*STAGES, *HIERARCHY_STAGES), "1")


def new_manifest(task: str) -> dict[str, Any]:
    """What every run.json starts with."""

    def version(name: str) -> str:
        try:
            return importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            return "not installed"

    packages = {
        "python": platform.python_version(),
        **{name: version(name) for name in _PACKAGES.split()},
    }
    return {"format_version": FORMAT_VERSION, "task": task, "packages": packages}


@functools.cache
def source_hash() -> str:
    """A hash of the package's Python files, which tells apart commits of one release."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16]


def source_inputs(config: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that the source stage depends on, with their values."""
    flat = flatten(config)
    return {key: x for key, x in all_inputs(config).items() if _first_stage(key, flat) == "source"}


def all_inputs(config: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that any result depends on, with their values."""
    flat = flatten(config)
    idle = {key for key, value in _IDLE.items() if flat.get(key) == value}
    return {key: x for key, x in flat.items() if _first_stage(key, flat) and key not in idle}


def classification_changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, list[str]]:
    """For each stage, in order, the changed inputs that first matter there.

    Both arguments are a config with the data's fingerprints under "data".
    """
    before, after = flatten(old), flatten(new)
    if (before["model.truncation"], after["model.truncation"]) == ("head_tail", "auto"):
        before["model.truncation"] = "auto"  # A run keeps the reading that it has.
    for flat in (before, after):  # With a test file, no target text is held out of adaptation.
        flat[_HAS_TEST_FILE] = bool(flat["target.test_path"])
        if flat["exit.tolerance"] or flat["exit.speedup"]:
            held_out = flat["exit.calibration_share"], flat["exit.max_calibration_examples"]
            flat["the share kept for calibration"] = "{:g}, up to {} texts".format(*held_out)
    return _changes(before, after, STAGES, lambda key: _first_stage(key, after))


def hierarchy_changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, list[str]]:
    first_stage = partial(_by_prefix, _FIRST_HIERARCHY_STAGE)
    return _changes(flatten(old), flatten(new), HIERARCHY_STAGES, first_stage)


def _changes(
    before: Mapping[str, Any],
    after: Mapping[str, Any],
    stages: tuple[str, ...],
    first_stage: Callable[[str], str | None],
) -> dict[str, list[str]]:
    changes: dict[str, list[str]] = {stage: [] for stage in stages}
    for key in sorted(before.keys() | after.keys()):
        if before.get(key) != after.get(key) and (stage := first_stage(key)):
            changes[stage].append(_change(key, before.get(key), after.get(key)))
    return {stage: found for stage, found in changes.items() if found}


def _change(key: str, before: Any, after: Any) -> str:
    if key.startswith("data."):
        return f"the {key.removeprefix('data.')} data has changed"
    if key == _HAS_TEST_FILE:
        return f"target.test_path has been {'added' if after else 'removed'}"
    old, new = ("unset" if x is None else repr(x) for x in (before, after))
    return f"{key} was {old} and is now {new}"


def _by_prefix(stages: Mapping[str, str | None], key: str) -> str | None:
    return stages[max((prefix for prefix in stages if key.startswith(prefix)), key=len)]


def _first_stage(key: str, config: Mapping[str, Any]) -> str | None:
    if key in _OF_THE_TEST_SPLIT and config["target.test_path"]:
        return "evaluate"
    stage = "adapt" if key == _HAS_TEST_FILE else _by_prefix(_FIRST_STAGE, key)
    return "source" if stage == "adapt" and not config["source.path"] else stage
