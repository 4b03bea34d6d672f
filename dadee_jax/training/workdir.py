"""A run's folder while it is being written: claiming it, and recording finished stages."""

import contextlib
import dataclasses
import logging
import os
import pathlib
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax

from dadee_jax.base import storage
from dadee_jax.base.errors import InputError
from dadee_jax.base.lock import LOCK_NAME, lock_workdir
from dadee_jax.base.schema import suggest
from dadee_jax.engine.devices import is_leader, wait_for_hosts
from dadee_jax.models.hub import weights_digest
from dadee_jax.run_folder.integrity import checksums
from dadee_jax.run_folder.layout import RunFolder, owning_stage
from dadee_jax.run_folder.provenance import STAGE_VERSIONS, new_manifest
from dadee_jax.training.metrics import MetricsLog

_log = logging.getLogger(__name__)


@dataclasses.dataclass
class Workdir:
    folder: RunFolder
    manifest: dict[str, Any]
    versions: dict[str, str]
    backbone: str

    def is_finished(self, stage: str) -> bool:
        return stage in self.manifest["stages"]

    def summary(self, stage: str) -> dict[str, Any]:
        """What `finish` was given."""
        return {key: x for key, x in self.manifest["stages"][stage].items() if key != "code"}

    def finish(self, stage: str, summary: dict[str, Any]) -> None:
        self.manifest["stages"][stage] = {"code": self.versions[stage], **summary}
        if is_leader() and (weights := self.folder.weights(stage)).exists():
            self.manifest["checksums"] |= checksums(self.folder, weights)
        self.save()

    def begin(self, files: dict[storage.Path, Any], with_board: bool) -> MetricsLog:
        """Clears the stages that are redone, and writes `files`: bytes, or else JSON."""
        folder, redone = self.folder, self.manifest["restarting"]

        def write() -> None:
            for path in folder.outputs(redone):
                storage.remove(path)
            storage.write_files({folder.config: self.manifest["config"], **files})

        self.manifest["backbone"] = self.manifest["backbone"] or weights_digest(self.backbone)
        self.save()  # The manifest says first what is redone, in case of a kill.
        on_leader(write)
        log = MetricsLog(folder.metrics, folder.tensorboard if with_board else None)
        log.discard(lambda line: owning_stage(line["stage"]) in redone)
        self.manifest["restarting"] = []
        self.save()
        return log

    @contextlib.contextmanager
    def token_cache(self) -> Iterator[pathlib.Path]:
        """Inside the run's folder where it can be, so that a resume finds it."""
        if storage.is_remote(self.folder.path) or jax.process_count() > 1:  # It must be local.
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
                yield pathlib.Path(scratch)
        else:
            yield pathlib.Path(self.folder.cache)

    def conclude(self, results: dict[str, Any], report: Callable[[], str]) -> dict[str, Any]:
        folder = self.folder
        on_leader(lambda: storage.write_text(folder.report, report()))
        self.finish("evaluate", {})
        on_leader(storage.remove, folder.cache)  # Tokens are the user's texts.
        on_leader(storage.write_json, folder.results, results)
        return results

    def save(self) -> None:
        on_leader(storage.write_json, self.folder.manifest, self.manifest)


def on_leader(action: Callable[..., object], *args: Any) -> None:
    """Only the first host writes, after the others have read and before they read again."""
    wait_for_hosts()
    if is_leader():
        action(*args)
    wait_for_hosts()


class RunSpec(NamedTuple):
    """The run that a folder is asked to hold."""

    task: str
    stages: tuple[str, ...]
    config: dict[str, Any]
    data: dict[str, str]  # Fingerprints.
    # From a stored manifest, what differs, by the first stage that it matters to.
    changes: Callable[[dict[str, Any]], dict[str, list[str]]]
    backbone: str  # Its folder or hub name.
    versions: dict[str, str] = STAGE_VERSIONS  # The code's version for each stage.


@contextlib.contextmanager
def claimed(
    folder: RunFolder, run_spec: RunSpec, redone: Sequence[str]
) -> Iterator[Workdir | None]:
    """Locks and inspects the folder. None: the run is already finished."""
    with lock_workdir(folder.path) if is_leader() else contextlib.nullcontext():
        work = _inspect(folder, run_spec, redone)
        if is_finished := work.is_finished("evaluate") and folder.results.exists():
            _log.info("%s is already finished.", folder.path)
        yield None if is_finished else work


def stages_from(first: str | None, stages: tuple[str, ...]) -> tuple[str, ...]:
    if first is not None and first not in stages:
        raise InputError(f"Unknown stage {first!r}. {suggest(first, stages)}")
    return stages[stages.index(first) :] if first else ()


def _inspect(folder: RunFolder, run_spec: RunSpec, redone: Sequence[str]) -> Workdir:
    """The stages that this run can keep. It refuses a folder of other work, and writes nothing."""
    stages, sums, digest = {}, {}, weights_digest(run_spec.backbone)
    if folder.manifest.exists():
        stored = folder.read_manifest()
        if "stages" not in stored or stored["task"] != run_spec.task:
            held = f"a {stored['task']} run" if "stages" in stored else "an export"
            raise InputError(f"{folder.path} holds {held}. Choose another --workdir.")
        redone = [stage for stage in run_spec.stages if stage in (*redone, *stored["restarting"])]
        changes = run_spec.changes(stored)
        if digest and stored.get("backbone") not in (None, digest):
            first = run_spec.stages[0]
            changes = {first: ["the backbone's weights have changed"]} | changes
        digest = digest or stored.get("backbone")  # A resume needs no backbone.
        if blocking := [stage for stage in changes if stage not in redone]:
            named = "; ".join(change for stage in blocking for change in changes[stage])
            raise InputError(
                f"{folder.path} holds a different run: {named}. Choose another --workdir, "
                f"or replace that work with --restart-from {blocking[0]}."
            )
        stages = {stage: done for stage, done in stored["stages"].items() if stage not in redone}
        sums = {k: x for k, x in stored["checksums"].items() if k.split("/")[1] in stages}
    elif any(LOCK_NAME not in p.name and not p.name.startswith(".") for p in _children(folder)):
        raise InputError(f"{folder.path} holds files and is not a run. Choose another --workdir.")
    for stage, done in stages.items():
        warn_if_other_code(stage, done, run_spec.versions[stage], folder)
    manifest = new_manifest(run_spec.task) | {
        "data": run_spec.data,
        "backbone": digest,
        "started_in": None if storage.is_remote(folder.path) else os.path.relpath(".", folder.path),
        "config": run_spec.config,
        "stages": stages,
        "checksums": sums,
        "restarting": list(redone),
    }
    return Workdir(folder, manifest, run_spec.versions, run_spec.backbone)


def warn_if_other_code(stage: str, record: dict[str, Any], version: str, folder: RunFolder) -> None:
    if record["code"] != version:
        _log.warning(
            "Reusing the %s stage of %s, which other code computed. --restart-from %s redoes it.",
            *(stage, folder.path, stage),
        )


def _children(folder: RunFolder) -> list[storage.Path]:
    return list(folder.path.iterdir()) if folder.path.is_dir() else []
