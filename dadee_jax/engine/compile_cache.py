"""Keeps compiled programs on disk, so that a second start skips the compiler."""

import logging
import os

import jax
from jax.experimental.compilation_cache import compilation_cache

from dadee_jax.base.folders import cache_folder

_MAX_BYTES = 2 * 2**30
_TUNE_ALONE = "--xla_gpu_shard_autotuning=false"

_log = logging.getLogger(__name__)


def enable_compile_cache() -> None:
    """Keeps to JAX's own settings if the user has made any, unless the cache could hang the run."""
    chosen = jax.config.values
    if not chosen["jax_enable_compilation_cache"]:
        return
    if _processes_tune_together():
        _disable_compile_cache()
        return
    if chosen["jax_compilation_cache_dir"]:
        return
    try:
        folder = cache_folder("xla")
    except (OSError, RuntimeError):
        return  # A read-only home only makes starts slower.
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_compilation_cache_max_size", _MAX_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    # On several GPUs, cuDNN's attention would put an address of this process in the key.
    if (switch := "jax_remove_custom_partitioning_ptr_from_cache_key") in chosen:
        jax.config.update(switch, True)
    compilation_cache.reset_cache()  # JAX reads these settings once, at its first compilation.


def _processes_tune_together() -> bool:
    """Returns whether a process that compiles waits for the others' share of XLA's autotuning."""
    return (
        jax.distributed.is_initialized()  # Asked first, because the next two start the devices.
        and jax.process_count() > 1
        and jax.default_backend() == "gpu"
        and _TUNE_ALONE not in os.environ.get("XLA_FLAGS", "").split()
    )


def _disable_compile_cache() -> None:
    """Makes every process compile every program.

    Only the first process writes the cache. On a second run it would find a program there and
    skip its share of the tuning, which the others would wait a day for.
    """
    if folder := jax.config.values["jax_compilation_cache_dir"]:
        _log.warning(
            f"The compilation cache in {folder} is off, because it can hang several GPU "
            f"processes. To use it, add {_TUNE_ALONE} to XLA_FLAGS on every host."
        )
    jax.config.update("jax_enable_compilation_cache", False)
    compilation_cache.reset_cache()
