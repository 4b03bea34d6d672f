"""Saves and restores the training states from which a stage resumes."""

import itertools
import logging
import time
import uuid
from typing import Any

import orbax.checkpoint as ocp

from dadee_jax.base import storage
from dadee_jax.base.errors import InputError
from dadee_jax.engine.devices import Devices, is_leader, wait_for_hosts
from dadee_jax.engine.weights import abstract_tree, short_reason
from dadee_jax.run_folder.layout import owning_stage

_log = logging.getLogger(__name__)
RETRY_SECONDS = (0, 1, 5)  # These are the pauses before each try at reading a checkpoint.
_KEPT = 2  # The one before the newest is the way back from a damaged checkpoint.


class Checkpoints:
    """Holds the last few training states of one stage, each with a JSON note."""

    def __init__(self, folder: storage.Path, devices: Devices) -> None:
        self._folder, self._devices = folder, devices
        options = ocp.CheckpointManagerOptions(
            preservation_policy=ocp.checkpoint_managers.LatestN(_KEPT),
            # A save that fails must stop the run there, not a step later in another thread.
            enable_async_checkpointing=False,
            cleanup_tmp_directories=True,
        )
        with storage.writing(folder):
            self._manager = ocp.CheckpointManager(folder, options=options)

    def save(self, step: int, state: Any, note: dict[str, Any]) -> None:
        items = ocp.args.Composite(state=ocp.args.StandardSave(state), note=ocp.args.JsonSave(note))
        with storage.writing(self._folder / str(step)):
            self._manager.save(step, args=items, force=True)

    def steps(self) -> list[int]:
        return sorted(self._manager.all_steps())

    def restore(self, like: Any) -> tuple[Any, dict[str, Any]]:
        """Returns the newest state that can be read, with its note."""
        items = ocp.args.Composite(
            state=ocp.args.StandardRestore(abstract_tree(like, self._devices)),
            note=ocp.args.JsonRestore(),
        )
        unread: dict[int, str] = {}
        for step, pause in itertools.product(reversed(self.steps()), RETRY_SECONDS):
            time.sleep(pause)
            try:
                restored = self._manager.restore(step, args=items)
            except Exception as error:  # Damage and an outage cannot be told apart by their type.
                unread[step] = short_reason(error)
                continue
            for newer in sorted(unread.keys() - {step}):
                self._set_aside(newer, unread[newer])
            return restored["state"], restored["note"]
        raise InputError(
            f"No checkpoint in {self._folder} can be read ({unread[max(unread)]}). If the storage "
            "is failing, run the same command later. If they are damaged, redo the stage with "
            f"--restart-from {owning_stage(self._folder.parent.name)}."
        )

    def _set_aside(self, step: int, reason: str) -> None:
        old, new = self._folder / str(step), self._folder / f"unread-{uuid.uuid4().hex[:6]}-{step}"
        _log.warning(
            "The checkpoint %s is damaged or cannot be read (%s). It is kept as %s, and training "
            "goes on from the one before.",
            *(old, reason, new.name),
        )
        wait_for_hosts()
        if is_leader():
            with storage.writing(old):
                old.rename(new)
        wait_for_hosts()
        self._manager.reload()

    def close(self) -> None:
        self._manager.close()
