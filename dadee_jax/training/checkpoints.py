"""The training states from which a stage resumes."""

import logging
from typing import Any

import orbax.checkpoint as ocp

from dadee_jax.base import storage
from dadee_jax.base.errors import InputError
from dadee_jax.engine.devices import Devices
from dadee_jax.engine.weights import abstract_tree, short_reason

_log = logging.getLogger(__name__)
_KEPT = 2  # The one before the newest is the way back from a damaged checkpoint.


class Checkpoints:
    """The last few training states of one stage, each with a JSON note."""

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
        """The newest state that can be read, with its note."""
        items = ocp.args.Composite(
            state=ocp.args.StandardRestore(abstract_tree(like, self._devices)),
            note=ocp.args.JsonRestore(),
        )
        damaged: dict[int, str] = {}
        for step in reversed(self.steps()):
            try:
                restored = self._manager.restore(step, args=items)
            except Exception as error:
                damaged[step] = short_reason(error)
                continue
            for newer, reason in damaged.items():
                _log.warning(
                    "The checkpoint %s is damaged (%s). Going on from step %d.",
                    *(self._folder / str(newer), reason, step),
                )
                self._manager.delete(newer)
            return restored["state"], restored["note"]
        raise InputError(
            f"Every checkpoint in {self._folder} is damaged ({damaged[max(damaged)]}). "
            f"Redo the stage with --restart-from {self._folder.parent.name}."
        )

    def close(self) -> None:
        self._manager.close()
