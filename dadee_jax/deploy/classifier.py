"""The whole classifier in ONNX. Each exit is an `If`, and the later layers are in its else."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto

from dadee_jax.data.chunking import Chunking
from dadee_jax.deploy.chunks import over_chunks
from dadee_jax.deploy.encoder import IDS, EncoderGraph
from dadee_jax.deploy.engine import OWN_THRESHOLD
from dadee_jax.deploy.first_exit import first_logits, of_domain
from dadee_jax.deploy.graph import Graph, Value, typed
from dadee_jax.exits.rules import ExitPolicy
from dadee_jax.run_folder.configs import ModelConfig
from dadee_jax.tree.text_router import TextRouter

_NEVER = 2.0  # No confidence reaches this threshold.


class _State(NamedTuple):
    """What a chunk brings to a layer."""

    hidden: Value
    bias: Value  # On attention, if the family has one.
    carried: Any  # What the layers so far add to the last exit.
    thresholds: Value
    rows: list[Value]  # The logits of each exit so far.


def classifier_model(
    config: ModelConfig,
    encoder: EncoderGraph,
    params: dict[str, Any],
    policy: ExitPolicy,
    router: TextRouter | None,
    chunking: Chunking | None,
) -> onnx.ModelProto:
    top, (_, exits, classes) = Graph(), config.policy_shape
    domain = _domain(top, router) if router else ""
    thresholds, inverse_temperatures = _thresholds(
        top, policy.widened(config.policy_shape), domain, config.max_length
    )
    first = first_logits(top, params, domain) if config.frozen else ""
    before_layers = [first] if first else []

    def from_layer(index: int, state: _State, g: Graph) -> Value:
        """Runs that layer, and then as many as the text needs. Gives every exit's logits."""
        hidden = encoder.layer(g, index, state.hidden, state.bias)
        features, is_last = encoder.pool(g, hidden), index == config.num_layers - 1
        own, head = partial(of_domain, g, domain), params["exits"][f"layers_{index}"]
        logits, carried = g("Gemm", features, own(head["kernel"]), own(head["bias"])), state.carried
        if first:
            logits = g("Gemm", first, own(params["ngrams"]["onward"][..., index, :, :]), logits)
            carried = g("Gemm", features, own(params["carry"][..., index, :, :]), carried)
            logits = g("Add", logits, carried) if is_last else logits
        state = state._replace(hidden=hidden, carried=carried, rows=[*state.rows, logits])
        if is_last:
            return g("Concat", *state.rows, axis=0)
        return leave_or(partial(from_layer, index + 1, state), g, state.rows, state.thresholds)

    def leave_or(
        go_on: Callable[[Graph], Value], g: Graph, rows: list[Value], bars: Value
    ) -> Value:
        leave, stay = g.branch(), g.branch()
        tempered = g("Mul", rows[-1], g("Gather", inverse_temperatures, len(rows) - 1))
        return g(
            "If",
            _is_settled(g, tempered, g("Gather", bars, len(rows) - 1), config.multi_label),
            then_branch=leave.giving(leave("Concat", *rows, axis=0)),
            else_branch=stay.giving(go_on(stay)),
        )

    def one_chunk(g: Graph, ids: Value = IDS, is_first: Value = "") -> Value:
        bars = g("Where", is_first, thresholds, _NEVER) if is_first else thresholds
        nothing = np.zeros(classes, np.float32)
        return from_layer(0, _State(*encoder.embed(g, ids), nothing, bars, before_layers), g)

    def all_layers(g: Graph) -> Value:
        return over_chunks(g, chunking, exits, classes, one_chunk) if chunking else one_chunk(g)

    found = leave_or(all_layers, top, before_layers, thresholds) if first else all_layers(top)
    logits = top("Identity", found, name="logits")
    top(
        "Sigmoid" if config.multi_label else "Softmax",
        top("Gather", logits, -1),
        name="probabilities",
    )
    top("Add", top("Gather", top("Shape", logits), 0), config.first_exit - 1, name="exit_layer")
    inputs = [*encoder.inputs, typed("threshold", shape=[])]
    outputs = [
        typed("probabilities", shape=[classes]),
        typed("exit_layer", TensorProto.INT64, []),
        typed("logits", shape=["exits", classes]),
    ]
    if domain:
        inputs.append(typed("domain", TensorProto.INT64, []))
        outputs.append(typed(domain, TensorProto.INT64, []))
    return top.model(inputs, outputs)


def _is_settled(g: Graph, logits: Value, bars: Value, multi_label: bool) -> Value:
    """`exits.rules.is_settled` in ONNX's operators, which a test holds to it."""
    if multi_label:
        spare = g("Sub", g("Sigmoid", g("Abs", logits)), bars)
        return g("GreaterOrEqual", g("ReduceMin", spare, keepdims=0), 0.0)
    chances = g("Softmax", logits)
    bar = g("Gather", bars, g("ArgMax", chances, axis=1, keepdims=0))
    return g("GreaterOrEqual", g("ReduceMax", chances, keepdims=0), bar)


def _thresholds(g: Graph, own: ExitPolicy, domain: Value, chunk_size: int) -> tuple[Value, Value]:
    """[exits, classes] and [exits]. The input `threshold` replaces them, unless it is negative."""
    is_own = g("Less", g.constant(-1.0, "threshold"), 0.0)
    thresholds = g("Gather", g.constant(own.thresholds, OWN_THRESHOLD), domain or 0)
    if own.savings.any():  # This is `exits.rules.eased`. The last exit has no threshold to ease.
        length = g("Cast", g("Min", g("Shape", IDS), chunk_size), to=TensorProto.FLOAT)
        against = g("Mul", g("Sub", 1.0, thresholds), g("Mul", own.savings[:, None], length))
        thresholds = g("Div", thresholds, g("Add", thresholds, against))
    chosen = g("Where", is_own, thresholds, "threshold")
    inverse_temperatures = g(
        "Where", is_own, g("Gather", own.inverse_temperatures, domain or 0), 1.0
    )
    # Softmax can round to 1, which must mean never.
    return g("Where", g("Less", chosen, 1.0), chosen, _NEVER), inverse_temperatures


def _domain(g: Graph, router: TextRouter) -> Value:
    """The input `domain`, or the router's choice if that is negative."""
    (kernel, bias, volumes), route, given = router.whitening, g.branch(), g.branch()
    words = route("Cast", route("Gather", router.table, IDS), to=TensorProto.FLOAT)
    offsets = route("Gemm", route("ReduceMean", words, [0]), kernel, bias)
    offsets = route("Reshape", offsets, router.means.shape)
    distances = route("Add", route("ReduceSumSquare", offsets, [1], keepdims=0), volumes)
    return g(
        "If",
        g("Less", g.constant(-1, "domain"), 0),
        name="chosen_domain",
        then_branch=route.giving(route("ArgMin", distances, keepdims=0), TensorProto.INT64),
        else_branch=given.giving(given("Identity", "domain"), TensorProto.INT64),
    )
