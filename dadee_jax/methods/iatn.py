"""IATN, reconstructed: DANN's losses on the output of `InteractiveReadout`."""

import dataclasses

from dadee_jax.methods import dann
from dadee_jax.methods.method import Blueprint

METHOD = dataclasses.replace(
    dann.METHOD, blueprint=lambda _: Blueprint(early_exits=False, pooling="interactive")
)
