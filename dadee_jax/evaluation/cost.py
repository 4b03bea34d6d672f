"""Counts what early exit saves: in layers, as the paper does, and in work, as the clock does."""

from typing import Any, NamedTuple

import numpy as np

from dadee_jax.data.chunking import MOST_TOKENS
from dadee_jax.models.architecture import Architecture

# Tokenising and exit 0 take an int8 export as long as so many FLOPs of a layer do.
_FLOPS_A_TEXT, _FLOPS_A_TOKEN = 7e6, 0.4e6


def layer_speedup(exit_layers: np.ndarray, num_layers: int) -> float:
    """Returns the paper's speed-up (section 4.3). If no text ran a layer, one is counted."""
    return float(num_layers / max(exit_layers.mean(), 1 / len(exit_layers)))


def layer_flops(length: Any, hidden_size: int, mlp_size: int) -> Any:
    """Counts the FLOPs of one layer's matrix products on one text, without padding."""
    return 2 * length * hidden_size * (4 * hidden_size + 2 * mlp_size + 2 * length)


def layer_work(a: Architecture, lengths: np.ndarray) -> np.ndarray:
    """Returns each text's FLOPs in one layer. A gated MLP has three matrices in place of two."""
    mlp_size = a.mlp_size * (2 + a.is_modern) // 2
    return np.asarray(layer_flops(lengths.astype(float), a.hidden_size, mlp_size))


class Work(NamedTuple):
    """The FLOPs [texts] of one layer."""

    first: Any  # On a text's first chunk.
    later: Any = 0  # On its other chunks, which run only for the last exit.

    @classmethod
    def of(cls, a: Architecture, lengths: np.ndarray, chunk_size: int) -> "Work":
        first_lengths = lengths.clip(max=chunk_size)
        first = layer_work(a, first_lengths)
        return cls(first, first * (lengths - first_lengths) / chunk_size)

    def through(self, layers: Any, num_layers: int) -> np.ndarray:
        """[..., texts]: the FLOPs of texts that leave after those layers."""
        return np.asarray(layers * (self.first + (layers == num_layers) * self.later))


def estimated_speedup(
    a: Architecture, lengths: np.ndarray, exit_layers: np.ndarray, chunk_size: int = MOST_TOKENS
) -> float:
    """Returns the work of full depth over that of early exit, each with what precedes layer 1."""
    before, work = _FLOPS_A_TEXT + _FLOPS_A_TOKEN * lengths, Work.of(a, lengths, chunk_size)
    full, early = (before + work.through(x, a.num_layers) for x in (a.num_layers, exit_layers))
    return float(full.sum() / early.sum())
