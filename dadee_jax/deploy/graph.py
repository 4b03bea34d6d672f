"""Lets ONNX graphs be written as expressions."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto, helper, numpy_helper

Value = str  # A value is the name of a node's output.
# From a loop's body, the turn's number and the carried value: whether to go on, and the next value.
Turn = Callable[["Graph", Value, Value], tuple[Value, Value]]

# These operators are ONNX Runtime's own.
_FUSED = ("DynamicQuantizeMatMul", "FastGelu", "Gelu", "MultiHeadAttention", "RotaryEmbedding")
_DOMAINS = dict.fromkeys(_FUSED, "com.microsoft") | {"LabelEncoder": "ai.onnx.ml"}
_OPSETS = {"": 18, "com.microsoft": 1, "ai.onnx.ml": 2}


class Graph:
    """Only the outermost graph holds constants: ONNX Runtime copies a branch at each depth."""

    def __init__(self, outer: "Graph | None" = None, prefix: str = "") -> None:
        self._prefix = prefix
        self._numbers: Iterator[int] = outer._numbers if outer else itertools.count()
        self._tensors: list[TensorProto] = outer._tensors if outer else []
        self._nodes: list[Any] = []

    def __call__(self, kind: str, *inputs: Any, name: str = "", **attributes: Any) -> Value:
        """Adds a node. An input that is not a name becomes a constant."""
        name = name or self._name(kind)
        self._add(kind, inputs, [name], attributes)
        return name

    def split(self, x: Value, parts: int, axis: int = -1) -> list[Value]:
        names = [self._name("part") for _ in range(parts)]
        self._add("Split", (x,), names, {"axis": axis, "num_outputs": parts})
        return names

    def loop(self, turns: Value, start: Value, turn: Turn) -> Value:
        """Runs `turn` up to that many times, and returns the float tensor that it carries."""
        body = self.branch()
        number, is_on, carried = (body._name(x) for x in ("number", "is_on", "carried"))
        goes_on, result = turn(body, number, carried)
        flag = partial(typed, kind=TensorProto.BOOL, shape=[])
        inputs = [typed(number, TensorProto.INT64, []), flag(is_on), typed(carried)]
        graph = body._proto(inputs, [flag(goes_on), typed(result)])
        return self("Loop", turns, True, start, body=graph)

    def constant(self, value: Any, name: str = "") -> Value:
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        self._tensors.append(numpy_helper.from_array(array, name or self._name("constant")))
        return str(self._tensors[-1].name)

    def branch(self) -> "Graph":
        """Returns a graph for one branch of an `If`, which sees this graph's values."""
        return Graph(self)

    def giving(self, output: Value, kind: int = TensorProto.FLOAT) -> GraphProto:
        return self._proto([], [typed(output, kind)])

    def model(self, inputs: list[ValueInfoProto], outputs: list[ValueInfoProto]) -> ModelProto:
        opsets = [helper.make_opsetid(*item) for item in _OPSETS.items()]
        graph = self._proto(inputs, outputs)
        graph.initializer.extend(self._tensors)
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=9, producer_name="dadee_jax"
        )

    def _proto(self, inputs: list[ValueInfoProto], outputs: list[ValueInfoProto]) -> GraphProto:
        return helper.make_graph(self._nodes, self._name("graph"), inputs, outputs)

    def _add(self, kind: str, inputs: tuple[Any, ...], names: list[str], attributes: Any) -> None:
        given = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        domain = _DOMAINS.get(kind)
        self._nodes.append(helper.make_node(kind, given, names, domain=domain, **attributes))

    def _name(self, kind: str) -> str:
        return f"{self._prefix}{kind}_{next(self._numbers)}"


def typed(name: str, kind: int = TensorProto.FLOAT, shape: Any = None) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, kind, shape)
