"""What `dadee train` runs: `probe` on your own files. `auto:demo` has a small corpus set."""

from ml_collections import ConfigDict

from dadee_jax import InputError
from dadee_jax.config import apply_preset, default_config


def get_config(data: str = "") -> ConfigDict:
    config = apply_preset(default_config(), "auto")
    config.model.name = "auto"  # The languages of the texts choose it.
    config.model.truncation = "auto"
    config.train.select_by = "macro_f1"
    if data == "demo":
        config.source.path, config.target.path = "demo:restaurants", "demo:gadgets"
    elif data:
        raise InputError(f"The config auto takes :demo or nothing, not {data!r}.")
    return config
