"""The paper's review domains: `sentiment:SOURCE,TARGET` or `sentiment:SOURCE,TARGET,cpu`."""

from ml_collections import ConfigDict

from dadee_jax.config import apply_preset, default_config, domain_pair

DOMAINS = ["books", "dvd", "electronics", "kitchen", "airline", "imdb"]


def get_config(arguments: str = "") -> ConfigDict:
    source, target, preset = domain_pair(arguments, DOMAINS)
    config = apply_preset(default_config(), preset)
    config.source.path = f"sentiment:{source}"
    config.target.path = f"sentiment:{target}"
    return config
