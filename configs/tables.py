"""Sweeps: `tables:NAME[,PRESET]`, `table1` to `table5`, `options`, `ablation` or `plus`."""

import itertools
from typing import Any

from ml_collections import ConfigDict

from dadee_jax import InputError
from dadee_jax.config import apply_preset, default_config, shrink_pairs

AMAZON = ["books", "dvd", "electronics", "kitchen"]
REVIEWS = [*AMAZON, "airline", "imdb"]
TASKS = [("mnli", "snli"), ("rte", "qqp"), ("mrpc", "scitail")]
DOMAINS = {
    **{name: {"path": f"sentiment:{name}"} for name in REVIEWS},
    **{
        name: {"path": f"sentiment:{name}", "extra_path": f"amazon_extra/{name}"} for name in AMAZON
    },
    **{
        name: {"path": f"pairs:{name}", "test_path": f"pairs:{name}/test"}
        for name in itertools.chain(*TASKS)
    },
    "rte": {"path": "pairs:rte"},  # Its labelled test set has only 277 pairs.
}

ALL_PAIRS = [f"{source}:{target}" for source, target in itertools.permutations(REVIEWS, 2)]
PAPERS_METHODS = [
    "source_only",
    "dann",
    "iatn",
    "daat",
    "aad",
    "udapter",
    "pabee",
    "ceebert",
    "dda",
    "dadee",
]
BY_SIZE = {"pairs": ["books:dvd", "dvd:books"], "sizes": [500, 1000, 1500]}
PAPERS_EQUATIONS = {
    "discriminator_source": "frozen",
    "temperature": 1,
    "discriminator_clip": None,
    "gradient_clip": None,
}
AUTHORS_OPTIONS: dict[str, dict[str, Any]] = {
    "adapted_source": {"discriminator_source": "adapted"},
    "temperature": {"temperature": 20},
    "clipping": {"discriminator_clip": 0.01, "gradient_clip": 1},
}
ALL_THREE = {key: value for option in AUTHORS_OPTIONS.values() for key, value in option.items()}
PLUS_WITHOUT = {
    "plain_teacher": {"teacher": "plain"},
    "slow_words": {"word_rate_times": 5},
    "no_source": {"source_weight": 0},
}


def variants_of_dadee(options: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """On airline to kitchen, beside the source model that they all start from."""
    variants: dict[str, Any] = {"unadapted": {"adapt": {"epochs": 0}}}
    variants |= {name: {"method_options": chosen} for name, chosen in options.items()}
    return {"pairs": ["airline:kitchen"], "methods": list(variants), "variants": variants}


TABLES: dict[str, dict[str, Any]] = {
    "table1": {
        "pairs": ALL_PAIRS,
        "methods": PAPERS_METHODS,
        "variants": {"all_three": {"method_options": ALL_THREE}},  # Name it in sweep.methods.
    },
    "table2": {"pairs": ALL_PAIRS[:15], "methods": ["source_only", "aad", "daat", "dadee"]},
    "table3": {
        "pairs": [":".join(way) for pair in TASKS for way in (pair, pair[::-1])],
        "methods": ["source_only", "ceebert", "dda", "dadee"],
    },
    "table4": BY_SIZE | {"methods": ["source_only", "daat", "udapter", "dadee"]},
    "table5": BY_SIZE | {"methods": ["source_only", "aad", "daat", "dadee"]},
    "options": variants_of_dadee(
        {
            name: PAPERS_EQUATIONS | changes
            for name, changes in {
                "equations": {},
                **AUTHORS_OPTIONS,
                "all_three": ALL_THREE,
            }.items()
        }
    ),
    # Named by the layers of the adversarial loss, and then of the distillation.
    "ablation": variants_of_dadee(
        {
            f"{fooled}_{taught}": {"adversarial_layers": fooled, "distillation_layers": taught}
            for fooled, taught in itertools.product(["all", "last", "none"], repeat=2)
            if (fooled, taught) != ("none", "none")
        }
    ),
}
TABLES["plus"] = {  # dadee_plus, and then without each of its parts.
    "pairs": ["airline:kitchen"],
    "methods": ["unadapted", "dadee", "dadee_plus", *PLUS_WITHOUT],
    "variants": {
        "unadapted": {"adapt": {"epochs": 0}},
        **{k: {"method": "dadee_plus", "method_options": x} for k, x in PLUS_WITHOUT.items()},
    },
}


def get_config(arguments: str = "") -> ConfigDict:
    name, _, preset = (part.strip() for part in arguments.partition(","))
    if name not in TABLES:
        raise InputError(f"This config needs :TABLE or :TABLE,PRESET, from {', '.join(TABLES)}.")
    config = apply_preset(default_config(), preset or "paper")
    config.method = default_config().method  # Each column names its own.
    config.target.test_share = 0.52  # Of 2,000 reviews, at least 1,000.
    if name == "table2":
        config.model.name = "FacebookAI/roberta-base"
    if name == "table3" and preset not in ("", "paper"):
        shrink_pairs(config)
    config.sweep = {"name": name, "seeds": list(range(5)), "domains": DOMAINS, **TABLES[name]}
    return config
