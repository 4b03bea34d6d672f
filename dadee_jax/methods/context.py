"""What a method is given, and the helpers that all methods share."""

import dataclasses
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from dadee_jax.data.batches import Batcher, Labelled
from dadee_jax.data.tokens import Tokens
from dadee_jax.models.classifier import Classifier, Params
from dadee_jax.settings import Schedule, Settings
from dadee_jax.training.devices import Devices
from dadee_jax.training.loop import Metrics

_STEPS_WORTH_A_SHAPE = 64


@dataclasses.dataclass(frozen=True)
class Context:
    """Target labels have no way in: `target` is a table of token ids and nothing else."""

    settings: Settings
    classifier: Classifier
    devices: Devices
    source: Labelled
    target: Tokens
    validate: Callable[[Params], Metrics]  # Scores on source validation.

    def batcher(
        self,
        schedule: Schedule,
        tables: Sequence[Tokens],
        draw: Callable[[int], Sequence[np.ndarray]],
    ) -> Batcher:
        steps = schedule.total_steps(len(self.source.tokens))
        # Each shape costs a compilation, which on an accelerator is worth thousands of steps.
        shapes = min(3, 1 + steps // _STEPS_WORTH_A_SHAPE) if self.devices.is_cpu else 1
        return Batcher(
            tables,
            draw,
            steps=steps,
            micro_batches=schedule.micro_batches,
            max_shapes=shapes,
            row_multiple=self.devices.count,
        )

    def seed(self, stream: int, step: int = 0) -> np.ndarray:
        """Input for `step_key`."""
        return np.array([self.settings.seed, stream, step], np.uint32)


def over_layers(values: Array) -> Array:
    """The paper's average over the first axis, which weights layer i by i."""
    weights = jnp.arange(1, len(values) + 1)
    return (values * weights).sum() / weights.sum()


def micro_batched(values: np.ndarray, schedule: Schedule) -> np.ndarray:
    return values.reshape(schedule.micro_batches, -1, *values.shape[1:])
