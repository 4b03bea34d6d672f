"""What a run was made from, and whether a workdir's finished stages still hold for it."""

import dataclasses
import hashlib
import importlib.metadata
import platform
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from dadee_jax.experiments.folder import HIERARCHY_STAGES, STAGES
from dadee_jax.schema import flatten
from dadee_jax.settings import Reading

_PACKAGES = (
    "dadee_jax",
    "jax",
    "jaxlib",
    "flax",
    "optax",
    "orbax-checkpoint",
    "transformers",
    "tokenizers",
    "numpy",
)

_NO_STAGE = dict.fromkeys(("data_dir", "checkpoint.", "log.", "sharding.", "model.remat"))
# The first stage that each key affects, by the longest prefix that matches. None: no result
# depends on it, or it only says where data is, which is compared by its content.
_FIRST_STAGE: dict[str, str | None] = {
    "": "source",
    **dict.fromkeys(
        ("the share kept for calibration", "method", "adapt.", "target.", "data.target"), "adapt"
    ),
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
    "hierarchy.baselines": "shared",
    "corpus.max_test_blocks": "evaluate",
    **_NO_STAGE,
    **dict.fromkeys(("corpus.path", "corpus.text_column", "corpus.format", "corpus.encoding")),
}

_TRAINING_CODE = (
    "data/batches.py",
    "data/packing.py",
    "data/splits.py",
    "data/tokens.py",
    "models/*.py",
    "training/loop.py",
    "training/updates.py",
)
_STAGE_CODE = {
    "source": (*_TRAINING_CODE, "methods/context.py", "methods/source.py"),
    "adapt": (*_TRAINING_CODE, "methods/*.py", "experiments/guard.py"),
    "exit": ("inference/rules.py", "inference/calibration.py", "experiments/evaluation.py"),
    "evaluate": ("inference/*.py", "analysis/scores.py", "experiments/evaluation.py"),
    "tree": ("data/blocks.py", "data/domains.py", "hierarchy/clustering.py", "models/gpt2.py"),
    **dict.fromkeys(HIERARCHY_STAGES[1:-1], (*_TRAINING_CODE, "hierarchy/training.py")),
}


def package_versions() -> dict[str, str]:
    def version(name: str) -> str:
        try:
            return importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            return "not installed"

    return {"python": platform.python_version(), **{name: version(name) for name in _PACKAGES}}


def code_fingerprint(stage: str) -> str:
    package = Path(__file__).parents[1]
    files = sorted({path for pattern in _STAGE_CODE[stage] for path in package.glob(pattern)})
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16]


def source_inputs(config: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that the source stage depends on, with their values."""
    flat = flatten(config)
    return {key: value for key, value in flat.items() if _first_stage(key, flat) == "source"}


def all_inputs(config: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that any result depends on, with their values."""
    flat = flatten(config)
    return {key: value for key, value in flat.items() if _first_stage(key, flat)}


def classification_changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, list[str]]:
    """For each stage, in order, the changed inputs that first matter there.

    Both arguments are a config with the data's fingerprints under "data".
    """
    before, after = flatten(old), flatten(new)
    for flat in (before, after):  # With a test file, no target text is held out of adaptation.
        flat["target.test_path is set"] = bool(flat["target.test_path"])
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
            changes[stage].append(
                f"the {key.removeprefix('data.')} data has changed"
                if key.startswith("data.")
                else f"{key} was {before.get(key)!r} and is now {after.get(key)!r}"
            )
    return {stage: found for stage, found in changes.items() if found}


def _by_prefix(stages: Mapping[str, str | None], key: str) -> str | None:
    return stages[max((prefix for prefix in stages if key.startswith(prefix)), key=len)]


def _first_stage(key: str, config: Mapping[str, Any]) -> str | None:
    if key == "target.test_path is set":
        return "adapt"
    if key in ("target.max_test_examples", "target.test_share") and config["target.test_path"]:
        return "evaluate"
    return _by_prefix(_FIRST_STAGE, key)
