"""Writes the encoder in ONNX, for one text without padding."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from dadee_jax.deploy.graph import Graph, Value, typed
from dadee_jax.models.layers import position_buckets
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


class Encoder:
    def __init__(self, config: ModelConfig, weights: dict[str, Any], product: Product) -> None:
        self._config, self._weights, self._product = config, weights, product
        self._a = config.architecture
        self._has_types = config.reads_token_types

    @property
    def inputs(self) -> list[Any]:
        names = [IDS, TYPES] if self._has_types else [IDS]
        return [typed(name, TensorProto.INT64, ["tokens"]) for name in names]

    def embed(self, g: Graph) -> tuple[Value, Value]:
        """Returns the states [1, tokens, size], and any bias on attention."""
        a, tables, count = self._a, self._weights["embeddings"], g("Shape", IDS)
        positions = tables["positions"][a.first_position :][: self._config.max_length]
        if a.type_vocab_size and not self._has_types:
            positions = positions + tables["types"][0]
        words = g("Cast", g("Gather", tables["words"], IDS), to=TensorProto.FLOAT)
        total = g("Add", words, g("Slice", positions, [0], count))
        if self._has_types:
            total = g("Add", total, g("Gather", tables["types"], TYPES))
        norm = tables["norm"]["scale"], tables["norm"]["bias"]
        hidden = g("LayerNormalization", g("Unsqueeze", total, [0]), *norm, epsilon=a.norm_epsilon)
        if not a.position_buckets:
            return hidden, ""
        buckets = position_buckets(a.position_buckets, self._config.max_length)
        square = g("Slice", buckets.astype(np.int32), [0, 0], g("Concat", count, count, axis=0))
        table = self._weights["position_bias"]["table"].T[None]
        return hidden, g("Gather", table, square, axis=2)

    def layer(self, g: Graph, index: int, hidden: Value, bias: Value) -> Value:
        a, weights = self._a, self._weights[f"layers_{index}"]
        attention, mlp = weights["attention"], weights["mlp"]

        def dense(x: Value, name: str, *parts: Any) -> Value:
            joined = (np.concatenate([p[key] for p in parts], -1) for key in ("kernel", "bias"))
            return self._product(g, x, Dense(index, name, *joined))

        def add_and_norm(x: Value, skip: Value, name: str) -> Value:
            norm = weights[name]["scale"], weights[name]["bias"]
            # The fused SkipLayerNormalization takes five times as long.
            return g("LayerNormalization", g("Add", x, skip), *norm, epsilon=a.norm_epsilon)

        heads = dense(hidden, "heads", *(attention[x] for x in ("query", "key", "value")))
        biased = ("", "", bias) if bias else ()
        mixed = g("MultiHeadAttention", *g.split(heads, 3), *biased, num_heads=a.num_heads)
        hidden = add_and_norm(dense(mixed, "output", attention["output"]), hidden, "attention_norm")
        inner = g(_ACTIVATIONS[a.activation], dense(hidden, "expand", mlp["expand"]))
        return add_and_norm(dense(inner, "contract", mlp["contract"]), hidden, "mlp_norm")

    def pool(self, g: Graph, hidden: Value) -> Value:
        """Returns the text's features [1, size]."""
        if self._config.pooling == "first":
            return g("Gather", hidden, 0, axis=1)
        return g("ReduceMean", hidden, [1], keepdims=0)
