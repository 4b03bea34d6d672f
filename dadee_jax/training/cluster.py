"""Joins the processes of a run on several hosts. Nothing looks for a cluster unless asked."""

import contextlib
import os
import re
import sys
import traceback
from collections.abc import Iterator
from typing import Any

import jax

from dadee_jax.errors import InputError
from dadee_jax.training.signals import Stopped

HEARTBEAT_SECONDS = 30  # A host that is silent for this long ends the others.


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
        yield
    except Stopped:  # Every host stops at the same step.
        raise
    except BaseException as error:
        # An ordinary exit waits minutes for hosts that are waiting for this one.
        is_mistake = isinstance(error, InputError)
        print(
            f"error: {error}" if is_mistake else traceback.format_exc(), file=sys.stderr, flush=True
        )
        os._exit(2 if is_mistake else 1)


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
