"""Training batches as a pure function of the seed and the step, so a resume needs no state."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from dadee_jax.data.packing import Layout, Member, Packed, lengths_of
from dadee_jax.data.tokens import Tokens

_STEPS_SAMPLED = 512


@dataclasses.dataclass(frozen=True)
class Shuffle:
    size: int
    batch_size: int
    seed: tuple[int, ...]

    def epoch_batch(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        """Indices, and weights that sum to 1. An epoch's last batch is filled at weight 0."""
        epoch, batch = divmod(step, -(-self.size // self.batch_size))
        places = batch * self.batch_size + np.arange(self.batch_size)
        real = places < self.size
        order = _permutation(self.size, (*self.seed, epoch))
        return order[places % self.size], (real / real.sum()).astype(np.float32)

    def endless_batch(self, step: int) -> np.ndarray:
        """Indices from one shuffled pass after another, every batch full."""
        places = (divmod(step * self.batch_size + i, self.size) for i in range(self.batch_size))
        return np.array([_permutation(self.size, (*self.seed, lap))[at] for lap, at in places])


@functools.lru_cache(maxsize=128)
def _permutation(size: int, seed: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(seed).permutation(size)


class Batcher:
    """Packs each step's texts into one of a few shapes.

    `draw(step)` gives a row of indices for each table. Every micro-batch takes an equal part of
    each row, in the order of the tables, and the result has micro-batches as its first axis.
    """

    def __init__(
        self,
        tables: Sequence[Tokens],
        draw: Callable[[int], Sequence[np.ndarray]],
        *,
        steps: int,
        micro_batches: int,
        max_shapes: int,
        row_multiple: int,
    ) -> None:
        self._tables, self._draw, self._micro_batches = tables, draw, micro_batches
        self._layout = Layout.fitting(*tables)

        def rounded(rows: int) -> int:
            return -(-rows // row_multiple) * row_multiple

        needs = [
            rounded(max(len(rows) for _, rows in self._arrange(step)))
            for step in range(min(steps, _STEPS_SAMPLED))
        ]
        one_text_a_row = rounded(len(self._arrange(0)[0][0]))
        self.row_counts = sorted({*choose_buckets(needs, max_shapes), one_text_a_row})

    def __call__(self, step: int) -> Packed:
        parts = self._arrange(step)
        needed = max(len(rows) for _, rows in parts)
        count = next(count for count in self.row_counts if count >= needed)
        packed = [self._layout.pack(members, rows, count, len(members)) for members, rows in parts]
        return Packed(*(np.stack(field) for field in zip(*packed, strict=True)))

    def _arrange(self, step: int) -> list[tuple[list[Member], list[list[int]]]]:
        drawn = [np.split(indices, self._micro_batches) for indices in self._draw(step)]
        groups = [
            [(table, i) for table, part in zip(self._tables, parts, strict=True) for i in part]
            for parts in zip(*drawn, strict=True)
        ]
        return [(members, self._layout.arrange(lengths_of(members))) for members in groups]


def choose_buckets(needs: Sequence[int], count: int) -> tuple[int, ...]:
    """At most `count` sizes that hold all of `needs` with the least waste."""
    *smaller, largest = sorted(set(needs))
    choices = (
        (*chosen, largest)
        for chosen in itertools.combinations(smaller, min(count - 1, len(smaller)))
    )
    return min(choices, key=lambda sizes: np.take(sizes, np.searchsorted(sizes, needs)).sum())
