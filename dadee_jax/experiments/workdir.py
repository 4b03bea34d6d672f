"""A run's folder while it is being written: claiming it, and recording finished stages."""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from typing import Any

from dadee_jax import storage
from dadee_jax.errors import InputError
from dadee_jax.experiments.folder import FORMAT_VERSION, STAGES, RunFolder
from dadee_jax.experiments.lock import LOCK_NAME
from dadee_jax.experiments.provenance import code_fingerprint, differences, package_versions
from dadee_jax.methods.registry import blueprint, resolved_config
from dadee_jax.settings import Settings, validate
from dadee_jax.training.devices import is_leader, wait_for_hosts

_log = logging.getLogger(__name__)


@dataclasses.dataclass
class Workdir:
    folder: RunFolder
    manifest: dict[str, Any]

    def is_finished(self, stage: str) -> bool:
        return stage in self.manifest["stages"]

    def finish(self, stage: str, summary: dict[str, Any]) -> None:
        self.manifest["stages"][stage] = {"code": code_fingerprint(stage), **summary}
        self.save()

    def save(self) -> None:
        on_leader(storage.write_json, self.folder.manifest, self.manifest)


def on_leader(action: Callable[..., object], *args: Any) -> None:
    """Only the first host writes, after the others have read and before they read again."""
    wait_for_hosts()
    if is_leader():
        action(*args)
    wait_for_hosts()


def inspect_workdir(
    folder: RunFolder, settings: Settings, data: dict[str, str], redone: Sequence[str]
) -> Workdir:
    """The stages that this run can keep. It refuses a folder of other work, and writes nothing."""
    config, stages, restarting = resolved_config(settings), {}, []
    if folder.manifest.exists():
        stored = folder.read_manifest()
        if "stages" not in stored:
            raise InputError(f"{folder.path} holds an export. Choose another --workdir.")
        restarting = stored["restarting"]
        redone = [stage for stage in STAGES if stage in redone or stage in restarting]
        # Validating again gives keys that are newer than the folder their defaults.
        old = _inputs(validate(stored["config"]), stored["data"])
        changes = differences(old, _inputs(settings, data))
        if blocking := [stage for stage in changes if stage not in redone]:
            named = "; ".join(change for stage in blocking for change in changes[stage])
            raise InputError(
                f"{folder.path} holds a different run: {named}. Choose another --workdir, "
                f"or replace that work with --restart-from {blocking[0]}."
            )
        stages = {stage: done for stage, done in stored["stages"].items() if stage not in redone}
    elif any(LOCK_NAME not in p.name and not p.name.startswith(".") for p in _children(folder)):
        raise InputError(f"{folder.path} holds files and is not a run. Choose another --workdir.")
    for stage, done in stages.items():
        warn_if_other_code(stage, done, folder)
    manifest = {
        "format_version": FORMAT_VERSION,
        "task": "classification",
        "packages": package_versions(),
        "data": data,
        "config": config,
        "stages": stages,
        "restarting": list(redone),
    }
    return Workdir(folder, manifest)


def _inputs(settings: Settings, data: dict[str, str]) -> dict[str, Any]:
    model = {"the method's model": blueprint(settings)._asdict()}
    return resolved_config(settings) | {"data": data} | model


def warn_if_other_code(stage: str, record: dict[str, Any], folder: RunFolder) -> None:
    if record["code"] != code_fingerprint(stage):
        _log.warning(
            "Reusing the %s stage of %s, which other code computed. --restart-from %s redoes it.",
            *(stage, folder.path, stage),
        )


def _children(folder: RunFolder) -> list[storage.Path]:
    return list(folder.path.iterdir()) if folder.path.is_dir() else []
