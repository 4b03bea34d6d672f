"""IATN, reconstructed: DANN's losses on the output of `InteractiveReadout`."""

import dataclasses

from dadee_jax.paper.baselines import dann
from dadee_jax.training.method import ModelSpec

METHOD = dataclasses.replace(
    dann.METHOD, model_spec=lambda _: ModelSpec(early_exits=False, pooling="interactive")
)
