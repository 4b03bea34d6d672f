"""Everything that touches Orbax."""

import logging
from typing import Any

import jax
import orbax.checkpoint as ocp

from dadee_jax import storage
from dadee_jax.errors import InputError
from dadee_jax.training.devices import Devices

_log = logging.getLogger(__name__)
_KEPT = 2  # The one before the newest is the way back from a damaged checkpoint.


def save_weights(path: storage.Path, params: Any) -> None:
    with storage.writing(path), ocp.Checkpointer(ocp.StandardCheckpointHandler()) as writer:
        writer.save(path, args=ocp.args.StandardSave(params), force=True)


def load_weights(path: storage.Path, devices: Devices) -> Any:
    """A saved tree, placed on `devices` whatever devices wrote it."""
    if not path.exists():
        raise InputError(f"The weights at {path} are missing.")
    try:
        with ocp.Checkpointer(ocp.StandardCheckpointHandler()) as reader:
            shapes = reader.metadata(path).item_metadata.tree
            return reader.restore(path, args=ocp.args.StandardRestore(_abstract(shapes, devices)))
    except Exception as error:  # Orbax and TensorStore have no error type of their own.
        raise InputError(f"The weights at {path} are damaged: {_reason(error)}") from error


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
            state=ocp.args.StandardRestore(_abstract(like, self._devices)),
            note=ocp.args.JsonRestore(),
        )
        damaged: dict[int, str] = {}
        for step in reversed(self.steps()):
            try:
                restored = self._manager.restore(step, args=items)
            except Exception as error:
                damaged[step] = _reason(error)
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


def _abstract(tree: Any, devices: Devices) -> Any:
    return jax.tree.map(
        lambda x, sharding: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
        tree,
        devices.state_shardings(tree),
    )


def _reason(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0][:200]
