"""The `lax.while_loop` that sends only the undecided texts through each layer."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from dadee_jax.data.packing import PADDING, Packed
from dadee_jax.exits.heads import layer_logits
from dadee_jax.exits.rules import ExitRule, for_texts
from dadee_jax.models.classifier import Classifier, Params, apply

_EXIT_TILE = 12


class Chunk(NamedTuple):
    """One text a row. Rows of length 0 are empty, and cost nothing."""

    ids: Array  # [capacity, width]
    lengths: Array
    second_starts: Array
    domains: Array
    ngram_logits: Array | None = None  # [capacity, exits, classes], if there is an exit 0.


class _State(NamedTuple):
    layer: Array
    waiting: Array  # [capacity]: still undecided
    exit_layers: Array
    hidden: Array  # [capacity, width, size]
    probabilities: Array  # [capacity, exits, classes]
    known: Any  # Like `ngram_logits`, with what the layers so far have added to the last exit.


def early_exit(
    classifier: Classifier,
    tile: int,
    params: Params,
    rule: ExitRule,
    reads_exits: Array,
    chunk: Chunk,
) -> tuple[Array, Array]:
    """Each row's probabilities at its exit, and the layers that it ran.

    Before every layer the waiting rows are regrouped into tiles of `tile` rows, so shapes are
    static and the work is not. Without `reads_exits`, only the last exit is computed.
    """
    a, ahead = classifier.architecture, 1 - classifier.first_exit  # Exits before any layer.
    capacity, width = chunk.ids.shape
    rule = for_texts(rule, chunk.domains)
    # An exit computes little for each weight that it reads, so it takes more rows at once.
    exit_tile = min(capacity, max(tile, _EXIT_TILE))

    def run_layer(state: _State) -> _State:
        index = state.layer + ahead  # Of this layer's exit.

        def at_rows(stage: Callable[..., Any], hidden: Array, rows: Array) -> Any:
            # Each branch closes over its own layer's weights. Indexing a stack would copy them.
            branches = [partial(stage, classifier, params, i) for i in range(a.num_layers)]
            inputs, texts = jax.tree.map(lambda x: x.take(rows, 0, mode="clip"), (hidden, chunk))
            return lax.switch(state.layer, branches, inputs, texts)

        def advance(hidden: Array, rows: Array) -> Array:
            return hidden.at[rows].set(at_rows(_advance, hidden, rows), mode="drop")

        def read(found: tuple[Array, Any], rows: Array) -> tuple[Array, Any]:
            (probabilities, known), (logits, carried) = found, at_rows(_read_exit, hidden, rows)
            if known is not None:
                known = known.at[rows, -1].add(carried, mode="drop")
                logits += known.at[rows, index].get(mode="clip")
            return probabilities.at[rows, index].set(jax.nn.softmax(logits), mode="drop"), known

        hidden = _in_tiles(advance, state.hidden, state.waiting, tile)
        reading = state.waiting & (reads_exits | (state.layer == a.num_layers - 1))
        found = state.probabilities, state.known
        probabilities, known = _in_tiles(read, found, reading, exit_tile)
        return _State(
            layer=state.layer + 1,
            waiting=state.waiting & ~rule.should_exit(probabilities, index),
            exit_layers=state.exit_layers + state.waiting,
            hidden=hidden,
            probabilities=probabilities,
            known=known,
        )

    waiting = chunk.lengths > 0
    probabilities = jnp.zeros((capacity, classifier.num_exits, classifier.num_classes))
    if chunk.ngram_logits is not None:
        probabilities = probabilities.at[:, 0].set(jax.nn.softmax(chunk.ngram_logits[:, 0]))
        waiting &= ~rule.should_exit(probabilities, jnp.int32(0))
    start = _State(
        layer=jnp.int32(0),
        waiting=waiting,
        exit_layers=jnp.zeros(capacity, jnp.int32),
        hidden=jnp.zeros((capacity, width, a.hidden_size), classifier.dtype),
        probabilities=probabilities,
        known=chunk.ngram_logits,
    )
    end = lax.while_loop(lambda s: s.waiting.any() & (s.layer < a.num_layers), run_layer, start)
    return end.probabilities[jnp.arange(capacity), end.exit_layers - 1 + ahead], end.exit_layers


def _in_tiles(update: Callable[[Any, Array], Any], value: Any, chosen: Array, tile: int) -> Any:
    """Updates `value` for the chosen rows, a tile at a time. Filler rows are out of range."""
    (queue,) = jnp.nonzero(chosen, size=len(chosen) + tile, fill_value=len(chosen))

    def one_tile(number: Array, value: Any) -> Any:
        return update(value, lax.dynamic_slice_in_dim(queue, number * tile, tile))

    return lax.fori_loop(0, (chosen.sum() + tile - 1) // tile, one_tile, value)


def _advance(
    classifier: Classifier, params: Params, index: int, hidden: Array, texts: Chunk
) -> Array:
    encoder, batch = partial(apply, classifier.encoder, params["encoder"]), _one_text_a_row(texts)
    inputs = hidden if index else encoder(batch, method="embed")
    return encoder(index, inputs, batch, method="advance")


def _read_exit(
    classifier: Classifier, params: Params, index: int, hidden: Array, texts: Chunk
) -> tuple[Array, Array]:
    """The layer's own logits, and anything that it adds to the last exit's."""
    batch = _one_text_a_row(texts)
    features = apply(classifier.encoder, params["encoder"], index, hidden, batch, method="features")
    return layer_logits(params, index, features, texts.domains)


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
