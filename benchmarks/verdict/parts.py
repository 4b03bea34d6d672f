"""The sweeps of the test, in the order in which they run. None of their settings may change."""

import itertools
from typing import NamedTuple

from ml_collections import ConfigDict

import dadee_jax
from dadee_jax.config import override

AMAZON = ("books", "dvd", "electronics", "kitchen")
AMAZON_PAIRS = tuple(map(":".join, itertools.permutations(AMAZON, 2)))
REVIEW_PAIRS = tuple(map(":".join, itertools.permutations((*AMAZON, "airline", "imdb"), 2)))
FOUR_PAIRS = ("books:dvd", "dvd:electronics", "kitchen:airline", "airline:books")


class Part(NamedTuple):
    table: str  # The argument of the `tables` config.
    pairs: tuple[str, ...]
    methods: tuple[str, ...]
    backbone: str | None = None  # None is the preset's.

    def config(self) -> ConfigDict:
        config = dadee_jax.load_config(f"tables:{self.table}")
        keys = {
            "model.name": self.backbone or config.model.name,
            "model.dtype": "float32",  # The same arithmetic on any machine.
            "sweep.pairs": self.pairs,
            "sweep.methods": self.methods,
            "sweep.seeds": (0,),
            "sweep.scored_on": ("held_out",),
        }
        for key, value in keys.items():
            override(config, key, value)
        return config


_PLAIN_AND_DADEE = ("source_only", "dadee")
PARTS = {
    "amazon": Part("table1,cpu", AMAZON_PAIRS, ("source_only", "aad", "dadee")),
    "bert-base": Part("table1", FOUR_PAIRS, _PLAIN_AND_DADEE),
    "other-reviews": Part(
        "table1,cpu", tuple(x for x in REVIEW_PAIRS if x not in AMAZON_PAIRS), _PLAIN_AND_DADEE
    ),
    "sentence-pairs": Part(
        "table3,cpu",
        ("mnli:snli", "mrpc:scitail"),
        _PLAIN_AND_DADEE,
        "distilbert/distilbert-base-uncased",
    ),
    "authors-options": Part("table1,cpu", AMAZON_PAIRS, ("source_only", "all_three")),
}
