"""Restaurant reviews to gadget reviews, on a small model-written corpus. It is no benchmark."""

from ml_collections import ConfigDict

from dadee_jax.config import apply_preset, default_config


def get_config() -> ConfigDict:
    config = apply_preset(default_config(), "cpu")
    config.source.path = "demo:restaurants"
    config.target.path = "demo:gadgets"
    # An epoch is only 16 steps here.
    config.train.epochs = 6
    config.adapt.epochs = 2
    return config
