"""Unsupervised domain adaptation with early exits. Only the names in `__all__` are public."""

import gc
import importlib
from typing import TYPE_CHECKING, Any

from dadee_jax.errors import InputError

if TYPE_CHECKING:
    from dadee_jax.config import default_config, load_config
    from dadee_jax.experiments.loading import load
    from dadee_jax.methods.registry import register_method
    from dadee_jax.tasks import run

__all__ = ["InputError", "default_config", "load", "load_config", "register_method", "run"]

# Imported on first use, so that `dadee inspect` and `--help` never wait for JAX.
_HOMES = {
    "default_config": "config",
    "load": "experiments.loading",
    "load_config": "config",
    "register_method": "methods.registry",
    "run": "tasks",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dadee_jax' has no attribute {name!r}")
    # Importing JAX makes a great many objects and little garbage, so collecting only costs time.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        return getattr(importlib.import_module(f"dadee_jax.{_HOMES[name]}"), name)
    finally:
        if was_collecting:
            gc.enable()


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
