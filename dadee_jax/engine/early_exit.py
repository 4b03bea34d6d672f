"""Holds the `lax.while_loop` that sends only the undecided texts through each layer."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from dadee_jax.data.packing import Packed
from dadee_jax.exits.heads import layer_logits
from dadee_jax.exits.rules import ExitRule, for_texts
from dadee_jax.models.classifier import Classifier, Params, apply
from dadee_jax.models.pooling import one_text_a_row


class Tiling(NamedTuple):
    width: int
    tile: int  # A layer runs on this many rows at once.
    turn: int  # A turn of the loop takes this many rows, in whole tiles, and reads their exits.
    capacity: int  # Each device holds this many rows.


class Batch(NamedTuple):
    """One text a row. Rows of length 0 are empty, and cost nothing."""

    ids: Array  # [capacity, width]
    lengths: Array
    second_starts: Array
    domains: Array
    first_logits: Array | None = None  # [capacity, exits, classes], if there is an exit 0.


class _State(NamedTuple):
    waiting: Array  # [capacity]: still undecided
    exit_layers: Array
    hidden: Array  # [capacity, width, size]
    probabilities: Array  # [capacity, exits, classes]
    logits: Array  # [capacity, classes]: the latest exit's.
    known: Any  # Like `first_logits`, with what the layers so far have added to the last exit.


def early_exit(
    classifier: Classifier,
    shape: Tiling,
    params: Params,
    rule: ExitRule,
    reads_exits: Array | None,
    batch: Batch,
) -> tuple[Array, Array]:
    """Returns each row's logits at its exit, and the layers that it ran.

    Each turn takes some waiting rows through one layer, so shapes are static and the work is not.
    A GPU goes back to the host for each condition of a loop and for each branch. A turn has one
    of each, if it is one tile and `reads_exits` is None. If that is false, only the last exit is
    computed.
    """
    a, ahead = classifier.architecture, 1 - classifier.first_exit  # Exits that precede layer 1.
    (capacity, width), label_space = batch.ids.shape, classifier.label_space
    chex.assert_shape([batch.lengths, batch.second_starts, batch.domains], (capacity,))

    probabilities_a_text = classifier.num_exits, classifier.num_classes

    def should_exit(texts: Batch, probabilities: Array, index: Array) -> Any:
        own = for_texts(rule, texts.domains, texts.lengths, label_space)
        chex.assert_shape(probabilities, (len(texts.ids), *probabilities_a_text))
        return own.should_exit(probabilities, index)

    def run_layer(index: int, hidden: Array, texts: Batch) -> tuple[Array, tuple[Array, Array]]:
        hidden = _in_tiles(partial(_advance, classifier, params, index), shape.tile, hidden, texts)
        read = partial(_read_exit, classifier, params, index, hidden, texts)
        if reads_exits is None or index == a.num_layers - 1:
            return hidden, read()
        nothing = jnp.zeros((shape.turn, classifier.num_classes))
        return hidden, lax.cond(reads_exits, read, lambda: (nothing, nothing))

    def turn(state: _State) -> _State:
        layer = state.exit_layers.min(where=state.waiting, initial=a.num_layers)
        is_next, index = state.waiting & (state.exit_layers == layer), layer + ahead
        # Filler rows are out of range, so they read zeros and write nothing.
        (rows,) = jnp.nonzero(is_next, size=shape.turn, fill_value=capacity)
        own, texts = jax.tree.map(
            lambda x: x.at[rows].get(mode="fill", fill_value=0), (state, batch)
        )
        # Each branch closes over its own layer's weights. Indexing a stack would copy them.
        branches = [partial(run_layer, i) for i in range(a.num_layers)]
        hidden, (logits, carried) = lax.switch(layer, branches, own.hidden, texts)
        chex.assert_shape([logits, carried], (shape.turn, classifier.num_classes))
        chex.assert_equal_shape([hidden, own.hidden])
        if (known := own.known) is not None:
            known = known.at[:, -1].add(carried)
            logits += known[:, index]
        probabilities = own.probabilities.at[:, index].set(label_space.probabilities(logits))
        leaves = should_exit(texts, probabilities, index)
        waiting = jnp.logical_not(leaves | (layer == a.num_layers - 1))
        new = _State(waiting, own.exit_layers + 1, hidden, probabilities, logits, known)
        return jax.tree.map(lambda x, y: x.at[rows].set(y, mode="drop"), state, new)

    waiting = batch.lengths > 0
    probabilities = jnp.zeros((capacity, *probabilities_a_text))
    logits = probabilities[:, 0]
    if batch.first_logits is not None:
        logits = batch.first_logits[:, 0]
        probabilities = probabilities.at[:, 0].set(label_space.probabilities(logits))
        waiting &= ~should_exit(batch, probabilities, jnp.int32(0))
    start = _State(
        waiting=waiting,
        exit_layers=jnp.zeros(capacity, jnp.int32),
        hidden=jnp.zeros((capacity, width, a.hidden_size), classifier.dtype),
        probabilities=probabilities,
        logits=logits,
        known=batch.first_logits,
    )
    end = lax.while_loop(lambda state: state.waiting.any(), turn, start)
    return end.logits, end.exit_layers


def _in_tiles(advance: Callable[..., Array], tile: int, hidden: Array, texts: Batch) -> Array:
    """Advances only as many tiles as the texts fill."""
    if len(hidden) == tile:
        return advance(hidden, texts)

    def one_tile(number: Array, hidden: Array) -> Array:
        part = partial(lax.dynamic_slice_in_dim, start_index=number * tile, slice_size=tile)
        advanced = advance(*jax.tree.map(part, (hidden, texts)))
        return lax.dynamic_update_slice_in_dim(hidden, advanced, number * tile, 0)

    return lax.fori_loop(0, ((texts.lengths > 0).sum() + tile - 1) // tile, one_tile, hidden)


def _advance(
    classifier: Classifier, params: Params, index: int, hidden: Array, texts: Batch
) -> Array:
    encoder, batch = partial(apply, classifier.encoder, params["encoder"]), _packed(texts)
    inputs = hidden if index else encoder(batch, method="embed")
    return encoder(index, inputs, batch, method="advance")


def _read_exit(
    classifier: Classifier, params: Params, index: int, hidden: Array, texts: Batch
) -> tuple[Array, Array]:
    """The layer's own logits, and anything that it adds to the last exit's."""
    batch = _packed(texts)
    features = apply(classifier.encoder, params["encoder"], index, hidden, batch, method="features")
    return layer_logits(params, index, features, texts.domains)


def _packed(texts: Batch) -> Packed:
    positions = jnp.arange(texts.ids.shape[1])
    types = (positions >= texts.second_starts[:, None]).astype(jnp.int32)
    return one_text_a_row(texts.ids, types, mask=positions < texts.lengths[:, None])
