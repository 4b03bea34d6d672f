"""Your own files: set source.path and target.path. `custom:paper` uses BERT-base."""

from ml_collections import ConfigDict

from dadee_jax.config import apply_preset, default_config


def get_config(preset: str = "cpu") -> ConfigDict:
    config = apply_preset(default_config(), preset)
    # Real classes are rarely balanced, and accuracy would hide the small ones.
    config.train.select_by = "macro_f1"
    return config
