"""`dadee_jax.run`: hands a config to the kind of run that it describes."""

from collections.abc import Mapping
from typing import Any

from dadee_jax import storage
from dadee_jax.errors import InputError
from dadee_jax.experiments.folder import RunFolder
from dadee_jax.experiments.hierarchy_run import run_hierarchy
from dadee_jax.experiments.run import run_classification
from dadee_jax.settings import as_mapping, is_hierarchy, validate, validate_hierarchy
from dadee_jax.sweeps.sweep import run_sweep


def run(config: Any, workdir: storage.PathLike, restart_from: str | None = None) -> dict[str, Any]:
    """Trains, adapts and scores a model in `workdir`, and returns what results.json holds.

    Calling it again resumes. `restart_from` redoes that stage and those after it.
    """
    values: Mapping[str, Any] = as_mapping(config)
    if is_hierarchy(values):
        return run_hierarchy(validate_hierarchy(values), RunFolder(workdir), restart_from)
    if "sweep" not in values:
        return run_classification(validate(values), RunFolder(workdir), restart_from)
    if restart_from is not None:
        raise InputError(
            "A sweep takes no --restart-from. To redo a cell, delete its file in cells/."
        )
    return run_sweep(values, workdir)
