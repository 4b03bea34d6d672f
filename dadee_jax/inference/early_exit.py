"""The `lax.while_loop` that sends only the undecided texts through each layer."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from dadee_jax.data.packing import PADDING, Packed
from dadee_jax.inference.rules import ExitRule
from dadee_jax.models.classifier import Classifier, Params, apply


class Chunk(NamedTuple):
    """One text a row. Rows of length 0 are empty, and cost nothing."""

    ids: Array  # [capacity, width]
    lengths: Array
    second_starts: Array


class _State(NamedTuple):
    layer: Array
    waiting: Array  # [capacity]: still undecided
    exit_layers: Array
    hidden: Array  # [capacity, width, size]
    probabilities: Array  # [capacity, layers, classes]


def early_exit(
    classifier: Classifier,
    tile: int,
    params: Params,
    rule: ExitRule,
    reads_exits: Array,
    chunk: Chunk,
) -> tuple[Array, Array]:
    """Each row's probabilities at its exit, and that exit counted from 1.

    Before every layer the waiting rows are regrouped into tiles of `tile` rows, so shapes are
    static and the work is not. Without `reads_exits`, only the last exit is computed.
    """
    a = classifier.architecture
    capacity, width = chunk.ids.shape
    # Each branch closes over its own layer's weights. Indexing a stack would copy them.
    branches = [partial(_stage, classifier, params, index) for index in range(a.num_layers)]

    def run_layer(state: _State) -> _State:
        (queue,) = jnp.nonzero(state.waiting, size=capacity, fill_value=capacity)

        def run_tile(number: Array, buffers: tuple[Array, Array]) -> tuple[Array, Array]:
            hidden, probabilities = buffers
            rows = lax.dynamic_slice_in_dim(queue, number * tile, tile)
            inputs, texts = jax.tree.map(lambda x: x.take(rows, 0, mode="clip"), (hidden, chunk))
            outputs, scores = lax.switch(state.layer, branches, inputs, texts, reads_exits)
            return (
                hidden.at[rows].set(outputs, mode="drop"),
                probabilities.at[rows, state.layer].set(scores, mode="drop"),
            )

        tiles = (state.waiting.sum() + tile - 1) // tile
        hidden, probabilities = lax.fori_loop(
            0, tiles, run_tile, (state.hidden, state.probabilities)
        )
        return _State(
            layer=state.layer + 1,
            waiting=state.waiting & ~rule.should_exit(probabilities, state.layer),
            exit_layers=state.exit_layers + state.waiting,
            hidden=hidden,
            probabilities=probabilities,
        )

    start = _State(
        layer=jnp.int32(0),
        waiting=chunk.lengths > 0,
        exit_layers=jnp.zeros(capacity, jnp.int32),
        hidden=jnp.zeros((capacity, width, a.hidden_size), classifier.dtype),
        probabilities=jnp.zeros((capacity, a.num_layers, classifier.num_classes)),
    )
    end = lax.while_loop(lambda s: s.waiting.any() & (s.layer < a.num_layers), run_layer, start)
    return end.probabilities[jnp.arange(capacity), end.exit_layers - 1], end.exit_layers


def _stage(
    classifier: Classifier, params: Params, index: int, hidden: Array, texts: Chunk, reads: Array
) -> tuple[Array, Array]:
    encoder = partial(apply, classifier.encoder, params["encoder"])
    batch = _one_text_a_row(texts)
    if index == 0:
        hidden = encoder(batch, method="embed")
    hidden = encoder(index, hidden, batch, method="advance")

    def read_exit() -> Array:
        features = encoder(index, hidden, batch, method="features")
        return jax.nn.softmax(
            apply(classifier.exits, params["exits"], index, features, method="one")
        )

    if index == classifier.architecture.num_layers - 1:
        return hidden, read_exit()
    return hidden, lax.cond(
        reads, read_exit, lambda: jnp.zeros((len(hidden), classifier.num_classes))
    )


def _one_text_a_row(texts: Chunk) -> Packed:
    rows, width = texts.ids.shape
    positions = jnp.broadcast_to(jnp.arange(width), (rows, width))
    return Packed(
        ids=texts.ids,
        types=(positions >= texts.second_starts[:, None]).astype(jnp.int32),
        positions=positions,
        owners=jnp.where(positions < texts.lengths[:, None], 0, PADDING),
        starts=jnp.zeros((rows, 1), jnp.int32),
        slots=jnp.arange(rows),
    )
