"""Keeps compiled programs on disk, so that a second start skips the compiler."""

import jax
from jax.experimental.compilation_cache import compilation_cache

from dadee_jax.base.folders import cache_folder

_MAX_BYTES = 2 * 2**30


def enable_compile_cache() -> None:
    """Does nothing if the user has chosen a cache or turned it off in JAX's own settings."""
    chosen = jax.config.values
    if chosen["jax_compilation_cache_dir"] or not chosen["jax_enable_compilation_cache"]:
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
