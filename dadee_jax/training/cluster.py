"""Joins the processes of a run on several hosts. Nothing looks for a cluster unless asked."""

import contextlib
import os
import re
import subprocess
import sys
import traceback
from collections.abc import Iterator
from typing import Any

import jax

from dadee_jax.base.errors import InputError
from dadee_jax.engine.compile_cache import enable_compile_cache
from dadee_jax.training.signals import Stopped

HEARTBEAT_SECONDS = 30  # A host that is silent for this long ends the others.
_SCHEDULERS = (
    ("SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
)
_ASK = "import jax; jax.distributed.initialize(); print(jax.process_index(), jax.process_count())"
_ONE_TPU_HOST = {  # Every host of a slice has four chips.
    "TPU_PROCESS_BOUNDS": "1,1,1",
    "TPU_CHIPS_PER_PROCESS_BOUNDS": "2,2,1",
    "TPU_VISIBLE_DEVICES": "0,1,2,3",
}


@contextlib.contextmanager
def joined_cluster(how: str | None) -> Iterator[None]:
    """`how` is None, "auto" (a TPU slice, Slurm or MPI) or "ADDRESS:PORT,COUNT,INDEX"."""
    if how is None:
        yield
        return
    arguments = {} if how == "auto" else _explicit(how)
    # That service would swallow SIGTERM outside the training loop.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(heartbeat_timeout_seconds=HEARTBEAT_SECONDS, **arguments)
    except ValueError as error:
        raise InputError(f"--distributed {how} found no cluster: {error}") from error
    try:
        enable_compile_cache()  # Several GPU processes must turn it off before they compile.
        yield
    except Stopped:  # Every host stops at the same step.
        raise
    except BaseException as error:
        # An ordinary exit waits minutes for hosts that are waiting for this one.
        is_mistake = isinstance(error, InputError)
        message = f"error: {error}" if is_mistake else traceback.format_exc()
        print(message, file=sys.stderr, flush=True)
        os._exit(2 if is_mistake else 1)


def go_alone(how: str) -> tuple[int, int]:
    """Returns this host's index and the number of hosts, for work that each does alone.

    Call it before JAX has looked at any device.
    """
    if how != "auto":
        arguments = _explicit(how)
        return arguments["process_id"], arguments["num_processes"]
    for index, count, local in _SCHEDULERS:
        if {index, count, local} <= os.environ.keys():
            jax.config.update("jax_cuda_visible_devices", os.environ[local])
            return int(os.environ[index]), int(os.environ[count])
    # A TPU slice tells its hosts their places only when they join, and a process cannot leave.
    asked = subprocess.run([sys.executable, "-c", _ASK], capture_output=True, text=True)
    if asked.returncode:
        reason = asked.stderr.strip().rpartition("\n")[2]
        raise InputError(f"--distributed auto found no cluster: {reason}")
    os.environ.update(_ONE_TPU_HOST)
    place, hosts = map(int, asked.stdout.split()[-2:])
    return place, hosts


def _explicit(how: str) -> dict[str, Any]:
    parts = re.fullmatch(r"(.+:\d+),(\d+),(\d+)", how)
    if parts is None or int(parts[3]) >= int(parts[2]):
        raise InputError(
            f"--distributed must be auto or ADDRESS:PORT,COUNT,INDEX with INDEX below COUNT, "
            f"not {how!r}."
        )
    return {
        "coordinator_address": parts[1],
        "coordinator_bind_address": parts[1],  # JAX would listen on every interface.
        "num_processes": int(parts[2]),
        "process_id": int(parts[3]),
        "cluster_detection_method": "deactivate",
    }
