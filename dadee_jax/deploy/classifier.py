"""The whole classifier in ONNX. Each exit is an `If`, and the later layers are in its else."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from dadee_jax.deploy.encoder import IDS, Encoder
from dadee_jax.deploy.graph import Graph, Value, typed
from dadee_jax.exits.ngrams import SHIFT, Vocabulary
from dadee_jax.exits.rules import Threshold, Thresholds, thresholds_of
from dadee_jax.run_folder.configs import ModelConfig
from dadee_jax.tree.text_router import TextRouter

_OWN_THRESHOLD = "own_threshold"


def classifier_model(
    config: ModelConfig,
    encoder: Encoder,
    params: dict[str, Any],
    rule: Threshold | Thresholds,
    router: TextRouter | None,
) -> onnx.ModelProto:
    top = Graph()
    domain = _domain(top, router) if router else ""
    bar = _bar(top, _confidences(rule, len(config.domains)), domain)
    first = _ngram_logits(top, params["ngrams"], domain) if config.first_exit == 0 else ""

    def onward(
        g: Graph, index: int, state: tuple[Value, Value], carried: Any, rows: list[Value]
    ) -> Value:
        """Runs that layer, and then as many as the text needs. Gives every exit's logits."""
        hidden, bias = state if index else encoder.embed(g)
        hidden, head = encoder.layer(g, index, hidden, bias), params["exits"][f"layers_{index}"]
        features, is_last = encoder.pool(g, hidden), index == config.num_layers - 1
        own = partial(_of_domain, g, domain)
        logits = g("Gemm", features, own(head["kernel"]), own(head["bias"]))
        if first:
            logits = g("Gemm", first, own(params["ngrams"]["onward"][..., index, :, :]), logits)
            carried = g("Gemm", features, own(params["carry"][..., index, :, :]), carried)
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
    inputs = [*encoder.inputs, _optional("threshold", TensorProto.FLOAT)]
    outputs = [
        typed("probabilities", shape=[classes]),
        typed("exit_layer", TensorProto.INT64, []),
        typed("logits", shape=["exits", classes]),
    ]
    if domain:
        inputs.append(_optional("domain", TensorProto.INT64))
        outputs.append(typed(domain, TensorProto.INT64, []))
    return top.model(inputs, outputs)


def with_threshold(content: bytes, rule: Threshold | Thresholds, domains: int) -> bytes:
    model = onnx.load_from_string(content)
    tensor = next(x for x in model.graph.initializer if x.name == _OWN_THRESHOLD)
    tensor.CopyFrom(numpy_helper.from_array(_confidences(rule, domains), _OWN_THRESHOLD))
    return bytes(model.SerializeToString())


def _confidences(rule: Threshold | Thresholds, domains: int) -> np.ndarray:
    return np.array(thresholds_of(rule, domains or 1), np.float32).reshape(domains or ())


def _optional(name: str, kind: int) -> onnx.ValueInfoProto:
    scalar = helper.make_tensor_type_proto(kind, [])
    return helper.make_value_info(name, helper.make_optional_type_proto(scalar))


def _of_domain(g: Graph, domain: Value, weights: Any) -> Any:
    return g("Gather", weights, domain) if domain else weights


def _given_or(
    g: Graph, name: str, kind: int, otherwise: Callable[[Graph], Value], output: str = ""
) -> Value:
    given, absent = g.branch(), g.branch()
    return g(
        "If",
        g("OptionalHasElement", name),
        name=output,
        then_branch=given.giving(given("OptionalGetElement", name), kind),
        else_branch=absent.giving(absent("Identity", otherwise(absent)), kind),
    )


def _bar(g: Graph, own: np.ndarray, domain: Value) -> Value:
    """The confidence at which a text leaves. Softmax can round to 1, which must mean never."""
    stored = g.constant(own, _OWN_THRESHOLD)
    chosen = _given_or(g, "threshold", TensorProto.FLOAT, lambda g: _of_domain(g, domain, stored))
    return g("Where", g("Less", chosen, 1.0), chosen, 2.0)


def _domain(g: Graph, router: TextRouter) -> Value:
    def route(g: Graph) -> Value:
        kernel, bias, volumes = router.whitening
        words = g("Cast", g("Gather", router.table, IDS), to=TensorProto.FLOAT)
        offsets = g("Gemm", g("ReduceMean", words, [0]), kernel, bias)
        distances = g("ReduceSumSquare", g("Reshape", offsets, router.means.shape), [1], keepdims=0)
        return g("ArgMin", g("Add", distances, volumes), keepdims=0)

    return _given_or(g, "domain", TensorProto.INT64, route, "chosen_domain")


def _ngram_logits(g: Graph, weights: dict[str, Any], domain: Value) -> Value:
    """[1, classes], as `exits/linear_exits.py` works them out. The last row is for the unknown."""
    keys, idf = Vocabulary.from_arrays(weights)
    firsts, seconds = g("Slice", IDS, [0], [-1]), g("Slice", IDS, [1], [2**31])
    pairs = g("Add", g("Mul", g("Add", firsts, 1), 1 << SHIFT), seconds)
    table = {"keys_int64s": keys.tolist(), "values_int64s": range(len(keys)), "default_int64": -1}
    rows = g("Unique", g("LabelEncoder", g("Concat", IDS, pairs, axis=0), **table))
    values = g("Gather", np.pad(idf, (0, 1))[None], rows, axis=1)
    unit = g("Div", values, g("Max", g("ReduceL2", values), 1e-6))
    by_ngram = np.moveaxis(weights["kernel"], -2, 0)
    kernel = g("Gather", np.concatenate([by_ngram, 0 * by_ngram[:1]]), rows)
    kernel = g("Gather", kernel, domain, axis=1) if domain else kernel
    return g("Gemm", unit, kernel, _of_domain(g, domain, weights["bias"]))
