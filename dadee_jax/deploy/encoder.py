"""Writes the encoder in ONNX, for one text without padding."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from dadee_jax.deploy.graph import Graph, Value, typed
from dadee_jax.models.disentangled import SCALE, distance_rows
from dadee_jax.models.layers import position_buckets, rotary_tables
from dadee_jax.run_folder.configs import ModelConfig

IDS, TYPES = "input_ids", "token_type_ids"
_ACTIVATIONS = {
    "gelu": "Gelu",
    "gelu_new": "FastGelu",
    "gelu_pytorch_tanh": "FastGelu",
    "relu": "Relu",
}


class Dense(NamedTuple):
    layer: int
    name: str
    kernel: np.ndarray
    bias: np.ndarray


Product = Callable[[Graph, Value, Dense], Value]


def float_product(g: Graph, x: Value, dense: Dense) -> Value:
    return g("Add", g("MatMul", x, dense.kernel), dense.bias)


class EncoderGraph:
    def __init__(self, config: ModelConfig, weights: dict[str, Any], product: Product) -> None:
        self._config, self._weights, self._product = config, weights, product
        self._a = config.architecture
        self._has_types = config.reads_token_types

    @property
    def inputs(self) -> list[Any]:
        names = [IDS, TYPES] if self._has_types else [IDS]
        return [typed(name, TensorProto.INT64, ["tokens"]) for name in names]

    def embed(self, g: Graph, ids: Value = IDS) -> tuple[Value, Value]:
        """Returns the states [1, tokens, size], and any bias on attention."""
        a, tables, count = self._a, self._weights["embeddings"], g("Shape", ids)
        total = g("Cast", g("Gather", tables["words"], ids), to=TensorProto.FLOAT)
        if a.embeds_positions:
            positions = tables["positions"][a.first_position :][: self._config.max_length]
            if a.type_vocab_size and not self._has_types:
                positions = positions + tables["types"][0]
            total = g("Add", total, g("Slice", positions, [0], count))
        elif a.type_vocab_size and not self._has_types:
            total = g("Add", total, tables["types"][0])
        if self._has_types:
            total = g("Add", total, g("Gather", tables["types"], TYPES))
        hidden = self._norm(g, g("Unsqueeze", total, [0]), tables["norm"])
        if a.is_modern:  # Its bias shuts out what is beyond a local layer's window.
            places = g("Range", 0, g("Squeeze", count), 1)
            distances = g("Abs", g("Sub", places, g("Unsqueeze", places, [1])))
            is_far = g("Greater", g("Unsqueeze", distances, [0, 1]), a.local_window // 2)
            return hidden, g("Where", is_far, -1e30, 0.0)
        if not (a.position_buckets or a.distance_buckets):
            return hidden, ""
        corner = [0, 0], g("Concat", count, count, axis=0)
        if a.distance_buckets:  # Each layer works out its own bias from these rows of a table.
            columns = np.arange(self._config.max_length)
            square = g("Slice", distance_rows(a, columns - columns[:, None]), *corner)
            return hidden, g("Expand", square, [a.num_heads, 1, 1])
        buckets = position_buckets(a.position_buckets, self._config.max_length)
        square = g("Slice", buckets.astype(np.int32), *corner)
        table = self._weights["position_bias"]["table"].T[None]
        return hidden, g("Gather", table, square, axis=2)

    def layer(self, g: Graph, index: int, hidden: Value, bias: Value) -> Value:
        a, weights = self._a, self._weights[f"layers_{index}"]
        if a.is_modern:
            return self._modern_layer(g, index, hidden, bias)
        attention, mlp = weights["attention"], weights["mlp"]
        dense = partial(self._dense, g, index)

        def add_and_norm(x: Value, skip: Value, name: str) -> Value:
            # The fused SkipLayerNormalization takes five times as long.
            return self._norm(g, g("Add", x, skip), weights[name])

        inputs, parts = hidden, (attention[x] for x in ("query", "key", "value"))
        query, key, value = g.split(dense(hidden, "heads", *parts), 3)
        if a.distance_buckets:
            query, bias = g("Mul", query, SCALE), self._by_distance(g, attention, query, key, bias)
        mixed = self._attend(g, [query, key, value], bias)
        hidden = add_and_norm(dense(mixed, "output", attention["output"]), hidden, "attention_norm")
        inner = _activated(g, a.activation, dense(hidden, "expand", mlp["expand"]))
        hidden = add_and_norm(dense(inner, "contract", mlp["contract"]), hidden, "mlp_norm")
        return self._convolved(g, inputs, hidden) if a.convolution_width and not index else hidden

    def pool(self, g: Graph, hidden: Value) -> Value:
        """Returns the text's features [1, size]."""
        hidden = self._norm(g, hidden, self._weights.get("final_norm"))
        if self._config.pooling == "first":
            return g("Gather", hidden, 0, axis=1)
        return g("ReduceMean", hidden, [1], keepdims=0)

    def _modern_layer(self, g: Graph, index: int, hidden: Value, window: Value) -> Value:
        a, weights = self._a, self._weights[f"layers_{index}"]

        def dense(x: Value, name: str) -> Value:
            return self._dense(g, index, x, name, weights[name])

        normed = self._norm(g, hidden, weights.get("attention_norm"))
        *turning, value = g.split(dense(normed, "heads"), 3)
        tables = [*map(g.constant, rotary_tables(a, index, self._config.max_length))]
        turned = [g("RotaryEmbedding", x, [0], *tables) for x in turning]
        mixed = self._attend(g, [*turned, value], window if index % a.global_every else "")
        hidden = g("Add", hidden, dense(mixed, "output"))
        inner, gate = g.split(dense(self._norm(g, hidden, weights["mlp_norm"]), "expand"), 2)
        gated = g("Mul", _activated(g, a.activation, inner), gate)
        return g("Add", hidden, dense(gated, "contract"))

    def _by_distance(
        self, g: Graph, attention: Any, query: Value, key: Value, rows: Value
    ) -> Value:
        """Returns DeBERTa's bias [1, heads, tokens, tokens]."""
        a, table = self._a, self._weights["distances"]["table"]
        norm, head_size = self._weights["distances"]["norm"], a.hidden_size // a.num_heads
        spread = np.sqrt(table.var(1, keepdims=True) + a.norm_epsilon)
        table = (table - table.mean(1, keepdims=True)) / spread * norm["scale"] + norm["bias"]

        def scores(words: Value, other: Any, rows: Value) -> Value:
            projected = (table @ other["kernel"] + other["bias"]) * SCALE * head_size**-0.5
            by_head = g("Reshape", words, [-1, a.num_heads, head_size])
            by_head = g("Transpose", by_head, perm=[1, 0, 2])
            products = g("MatMul", by_head, projected.T.reshape(a.num_heads, head_size, -1))
            return g("GatherElements", products, rows, axis=2)

        of_keys = _swapped(g, scores(key, attention["query"], _swapped(g, rows)))
        return g("Unsqueeze", g("Add", scores(query, attention["key"], rows), of_keys), [0])

    def _convolved(self, g: Graph, embedded: Value, hidden: Value) -> Value:
        weights, pads = self._weights["convolution"], [self._a.convolution_width // 2] * 2
        found = g("Conv", _swapped(g, embedded), weights["kernel"].T, weights["bias"], pads=pads)
        added = _activated(g, self._a.activation, _swapped(g, found))
        return self._norm(g, g("Add", hidden, added), weights["norm"])

    def _attend(self, g: Graph, heads: list[Value], bias: Value) -> Value:
        biased = ("", "", bias) if bias else ()
        return g("MultiHeadAttention", *heads, *biased, num_heads=self._a.num_heads)

    def _dense(self, g: Graph, index: int, x: Value, name: str, *parts: Any) -> Value:
        kernel = np.concatenate([part["kernel"] for part in parts], -1)
        bias = np.concatenate([p.get("bias", np.zeros_like(p["kernel"][0])) for p in parts])
        return self._product(g, x, Dense(index, name, kernel, bias))

    def _norm(self, g: Graph, x: Value, weights: dict[str, Any] | None) -> Value:
        if weights is None:
            return x
        stated = [weights[key] for key in ("scale", "bias") if key in weights]
        return g("LayerNormalization", x, *stated, epsilon=self._a.norm_epsilon)


def _activated(g: Graph, activation: str, x: Value) -> Value:
    if activation == "silu":  # The operator set has no single node for SiLU.
        return g("Mul", x, g("Sigmoid", x))
    return g(_ACTIVATIONS[activation], x)


def _swapped(g: Graph, x: Value) -> Value:
    return g("Transpose", x, perm=[0, 2, 1])
