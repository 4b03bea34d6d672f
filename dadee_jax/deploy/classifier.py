"""The whole classifier in ONNX. Each exit is an `If`, and the later layers are in its else."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from dadee_jax.deploy.encoder import IDS, Encoder
from dadee_jax.deploy.graph import Graph, Value, typed
from dadee_jax.exits.ngrams import SHIFT, Vocabulary
from dadee_jax.run_folder.configs import ModelConfig

_OWN_THRESHOLD = "own_threshold"


def classifier_model(
    config: ModelConfig, encoder: Encoder, params: dict[str, Any], threshold: float
) -> onnx.ModelProto:
    top = Graph()
    bar = _bar(top, threshold)
    first = _ngram_logits(top, params["ngrams"]) if config.first_exit == 0 else ""

    def onward(
        g: Graph, index: int, state: tuple[Value, Value], carried: Any, rows: list[Value]
    ) -> Value:
        """Runs that layer, and then as many as the text needs. Gives every exit's logits."""
        hidden, bias = state if index else encoder.embed(g)
        hidden, head = encoder.layer(g, index, hidden, bias), params["exits"][f"layers_{index}"]
        features, is_last = encoder.pool(g, hidden), index == config.num_layers - 1
        logits = g("Gemm", features, head["kernel"], head["bias"])
        if first:
            logits = g("Gemm", first, params["ngrams"]["onward"][index], logits)
            carried = g("Gemm", features, params["carry"][index], carried)
            logits = g("Add", logits, carried) if is_last else logits
        if is_last:
            return g("Concat", *rows, logits, axis=0)
        return decide(g, index + 1, (hidden, bias), carried, [*rows, logits])

    def decide(
        g: Graph, index: int, state: tuple[Value, Value], carried: Any, rows: list[Value]
    ) -> Value:
        leave, stay = g.branch(), g.branch()
        return g(
            "If",
            g("GreaterOrEqual", g("ReduceMax", g("Softmax", rows[-1]), keepdims=0), bar),
            then_branch=leave.giving(leave("Concat", *rows, axis=0)),
            else_branch=stay.giving(onward(stay, index, state, carried, rows)),
        )

    classes = len(config.label_names)
    start = top, 0, ("", ""), np.zeros(classes, np.float32)
    logits = top(
        "Identity", decide(*start, [first]) if first else onward(*start, []), name="logits"
    )
    top("Softmax", top("Gather", logits, -1), name="probabilities")
    top("Add", top("Gather", top("Shape", logits), 0), config.first_exit - 1, name="exit_layer")
    optional = helper.make_optional_type_proto(helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    outputs = [
        typed("probabilities", shape=[classes]),
        typed("exit_layer", TensorProto.INT64, []),
        typed("logits", shape=["exits", classes]),
    ]
    return top.model([*encoder.inputs, helper.make_value_info("threshold", optional)], outputs)


def with_threshold(content: bytes, threshold: float) -> bytes:
    model = onnx.load_from_string(content)
    tensor = next(x for x in model.graph.initializer if x.name == _OWN_THRESHOLD)
    tensor.CopyFrom(numpy_helper.from_array(np.array(threshold, np.float32), _OWN_THRESHOLD))
    return bytes(model.SerializeToString())


def _bar(g: Graph, own: float) -> Value:
    """The confidence at which a text leaves. Softmax can round to 1, which must mean never."""
    given, absent = g.branch(), g.branch()
    chosen = g(
        "If",
        g("OptionalHasElement", "threshold"),
        then_branch=given.giving(given("OptionalGetElement", "threshold")),
        else_branch=absent.giving(absent("Identity", g.constant(float(own), _OWN_THRESHOLD))),
    )
    return g("Where", g("Less", chosen, 1.0), chosen, 2.0)


def _ngram_logits(g: Graph, weights: dict[str, Any]) -> Value:
    """[1, classes], as `exits/linear_exits.py` works them out. The last row is for the unknown."""
    keys, idf = Vocabulary.from_arrays(weights)
    firsts, seconds = g("Slice", IDS, [0], [-1]), g("Slice", IDS, [1], [2**31])
    pairs = g("Add", g("Mul", g("Add", firsts, 1), 1 << SHIFT), seconds)
    table = {"keys_int64s": keys.tolist(), "values_int64s": range(len(keys)), "default_int64": -1}
    rows = g("Unique", g("LabelEncoder", g("Concat", IDS, pairs, axis=0), **table))
    values = g("Gather", np.pad(idf, (0, 1))[None], rows, axis=1)
    unit = g("Div", values, g("Max", g("ReduceL2", values), 1e-6))
    kernel = g("Gather", np.pad(weights["kernel"], ((0, 1), (0, 0))), rows)
    return g("Gemm", unit, kernel, weights["bias"])
