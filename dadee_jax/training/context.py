"""What a method is given, and the helpers that all methods share."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from dadee_jax.data.batches import Batcher, Labelled, Shuffle
from dadee_jax.data.tokens import Tokens
from dadee_jax.engine.devices import Devices
from dadee_jax.models.classifier import Classifier
from dadee_jax.settings import Schedule, Settings
from dadee_jax.training.schedules import RateFactor, rate_factor
from dadee_jax.tree.tree import Tree

_STEPS_WORTH_A_SHAPE = 64

# Random streams. A number never changes, or a run in progress would resume differently.
NEW_WEIGHTS, SOURCE_STAGE_ORDER, SOURCE_STAGE_DROPOUT = range(3)
NEW_HEADS, SOURCE_ORDER, TARGET_ORDER, DROPOUT, SAMPLING = range(3, 8)

Layers = Literal["all", "last", "none"]


class Teacher(NamedTuple):
    """What one pass of the unadapted model gives."""

    probabilities: np.ndarray  # [target texts, classes], corrected for the target.
    target_logits: np.ndarray  # [target texts, classes], of the last layer as it is.
    validation_answers: np.ndarray


@dataclasses.dataclass(frozen=True)
class Context:
    """The labels of the target and test files have no way in: `target` is only token ids."""

    settings: Settings
    classifier: Classifier
    devices: Devices
    source: Labelled
    target: Tokens
    validation: Labelled  # Held-out source texts.
    mask_id: int | None = None
    target_shares: np.ndarray | None = None  # Of each class, where the user has stated them.
    target_labelled: Labelled | None = None  # From `target.labelled_path` alone.
    teacher: Teacher | None = None  # In adaptation, for a method that asks for one.
    domains: Sequence[str] = ()  # If there are many, each text's tokens say which is its own.
    tree: Tree | None = None

    def shuffles(self, schedule: Schedule) -> tuple[Shuffle, Shuffle]:
        """The order of the source texts and of the target texts in adaptation."""
        size, seed = schedule.batch_size, self.settings.seed
        return (
            Shuffle(len(self.source.tokens), size, (seed, SOURCE_ORDER)),
            Shuffle(len(self.target), size, (seed, TARGET_ORDER)),
        )

    def both_domains(self, schedule: Schedule) -> Batcher:
        """Each step's source texts, then as many target texts."""
        sources, targets = self.shuffles(schedule)
        return self.batcher(
            schedule,
            [self.source.tokens, self.target],
            lambda step: (sources.epoch_batch(step)[0], targets.endless_batch(step)),
        )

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

    def rate_factor(self, schedule: Schedule) -> RateFactor | None:
        """`train.schedule`, over the steps of that stage."""
        steps = schedule.total_steps(len(self.source.tokens))
        return rate_factor(self.settings.train.schedule, steps)

    def seed(self, stream: int, step: int = 0) -> np.ndarray:
        """Input for `step_key`."""
        return np.array([self.settings.seed, stream, step], np.uint32)


def over_layers(values: Array) -> Array:
    """The paper's average over the first axis, which weights layer i by i."""
    weights = jnp.arange(1, len(values) + 1)
    return (values * weights).sum() / weights.sum()


def micro_batched(values: np.ndarray, schedule: Schedule) -> np.ndarray:
    return values.reshape(schedule.micro_batches, -1, *values.shape[1:])


def at_layers(values: Array, layers: Layers) -> Array:
    """The part of `values` [layers, ...] that a loss is put on."""
    return values if layers == "all" else values[-1:]
