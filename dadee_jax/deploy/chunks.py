"""Writes the loop over a long text's chunks in ONNX, with the cuts of `data/chunking.py`."""

from collections.abc import Callable

import numpy as np
from onnx import TensorProto

from dadee_jax.data.chunking import Chunking
from dadee_jax.deploy.encoder import IDS
from dadee_jax.deploy.graph import Graph, Value

# From a chunk's ids, and whether it is the first: the logits [exits, classes] as far as it ran.
Layers = Callable[[Graph, Value, Value], Value]


def over_chunks(g: Graph, chunking: Chunking, exits: int, classes: int, layers: Layers) -> Value:
    """The first chunk's logits. If it reaches the last exit, that has the mean of all chunks'."""
    length = g("Squeeze", g("Shape", IDS))
    middle = g("Max", g("Sub", length, chunking.size), 0)
    count = g("Add", g("Div", g("Add", middle, chunking.stride - 1), chunking.stride), 1)
    is_last_exit = (np.arange(exits) == exits - 1)[:, None]

    def turn(body: Graph, number: Value, so_far: Value) -> tuple[Value, Value]:
        is_first = body("Equal", number, 0)
        ids, share = _chunk(body, chunking, length, number, is_first)
        logits = layers(body, ids, is_first)
        goes_on = body("Equal", body("Gather", body("Shape", logits), 0), exits)
        left, on = body.branch(), body.branch()
        weights = on("Where", is_last_exit, share, on("Cast", is_first, to=TensorProto.FLOAT))
        return goes_on, body(
            "If",
            goes_on,
            then_branch=on.giving(on("Add", so_far, on("Mul", logits, weights))),
            else_branch=left.giving(left("Identity", logits)),
        )

    return g.loop(count, g.constant(np.zeros((exits, classes), np.float32)), turn)


def _chunk(
    g: Graph, chunking: Chunking, length: Value, number: Value, is_first: Value
) -> tuple[Value, Value]:
    """Its ids and its share of the text, as `Chunking.span` has them."""
    head, first_length = g("Min", length, chunking.head), g("Min", length, chunking.size)
    start = g("Add", g("Mul", g("Max", g("Sub", number, 1), 0), chunking.stride), chunking.head)
    rest = g("Sub", g("Sub", length, chunking.tail), start)
    inner = g("Where", is_first, 0, g("Min", rest, chunking.stride))
    leading = g("Where", is_first, head, chunking.opening)
    trailing = g("Where", is_first, g("Sub", first_length, head), chunking.closing)
    stretches = (0, leading), (start, g("Add", start, inner)), (g("Sub", length, trailing), length)
    columns = g("Concat", *(g("Range", *ends, 1) for ends in stretches), axis=0)
    own = g("Where", is_first, first_length, inner)
    share = g("Div", *(g("Cast", count, to=TensorProto.FLOAT) for count in (own, length)))
    return g("Gather", IDS, columns), share
