"""The paper's Table 3: `pairs:mnli,snli`, `pairs:rte,qqp`, `pairs:mrpc,scitail`, or reversed."""

from ml_collections import ConfigDict

from dadee_jax.config import apply_preset, default_config, domain_pair, shrink_pairs

TASKS = ["mnli", "snli", "rte", "qqp", "mrpc", "scitail"]


def get_config(arguments: str = "") -> ConfigDict:
    source, target, preset = domain_pair(arguments, TASKS)
    config = apply_preset(default_config(), preset)
    config.source.path = f"pairs:{source}"
    config.target.path = f"pairs:{target}"
    config.target.test_path = f"pairs:{target}/test"
    if preset != "paper":
        shrink_pairs(config)
    return config
