"""What `model.dtype=auto` means on each kind of device."""

import functools
from pathlib import Path

import jax

from dadee_jax.models.architecture import Architecture
from dadee_jax.models.layers import cuda_capability

_NARROWEST_ROUNDED = 128  # In a narrower model, the products are not where the time goes.


def compute_dtype(setting: str) -> str:
    """The states' type: bfloat16 where an accelerator multiplies in it, unlike a T4 or V100."""
    if setting != "auto":
        return setting
    is_slow = jax.default_backend() == "cpu" or (cuda_capability() or 8) < 8
    return "float32" if is_slow else "bfloat16"


def rounds_in_training(setting: str, architecture: Architecture) -> bool:
    """Whether training gives the dense layers bfloat16 inputs, and keeps the rest in float32.

    On a CPU, XLA is fast with bfloat16 only where the result is float32.
    """
    is_wide = architecture.hidden_size >= _NARROWEST_ROUNDED
    return setting == "auto" and is_wide and jax.default_backend() == "cpu" and cpu_has_bfloat16()


@functools.cache
def cpu_has_bfloat16() -> bool:
    """Only Linux says so. Every processor with AMX has these instructions too."""
    described = Path("/proc/cpuinfo")
    return described.exists() and "avx512_bf16" in described.read_text()
