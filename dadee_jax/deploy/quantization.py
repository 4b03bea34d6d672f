"""Products in 8 bits: a scale for each column of weights, and one for each text's activations."""

from typing import Any

import numpy as np

from dadee_jax.data.chunks import Chunks
from dadee_jax.data.columns import Request
from dadee_jax.data.examples import Text
from dadee_jax.data.reader import open_dataset
from dadee_jax.data.tokens import TextTokenizer
from dadee_jax.deploy.encoder import Dense, EncoderGraph, Product, float_product
from dadee_jax.deploy.engine import inputs_of, open_session
from dadee_jax.deploy.graph import Graph, Value, typed
from dadee_jax.run_folder.configs import ModelConfig

# Without VNNI, a CPU adds two products in 16 bits. 2 * 255 * 63 fits, and 2 * 255 * 127 does not.
LARGEST_WEIGHT = 63
# Channels that reach beyond this quantile of the others' reach shrink by the excess to this power.
_USUAL_REACH, _SHRINKING = 0.9, 0.7
_LONG_TEXTS = 28


def int8_product(config: ModelConfig, weights: dict[str, Any], tokenizer: TextTokenizer) -> Product:
    """A few channels are far larger than the rest, and would leave those no precision.

    As in SmoothQuant (Xiao et al., 2023), they shrink and their weights grow. The bias then takes
    up the mean error of rounding the weights, which pooling would not average out.
    """
    seen = _activations(config, weights, tokenizer)

    def product(g: Graph, x: Value, dense: Dense) -> Value:
        (reach, mean), kernel = seen[dense[:2]], dense.kernel
        if dense.name != "output":  # Attention's mixtures have no such channels.
            usual = max(np.quantile(reach, _USUAL_REACH), np.float32(1e-6))
            shrink = (np.maximum(reach / usual, 1) ** _SHRINKING).astype(np.float32)
            x, kernel, mean = g("Mul", x, 1 / shrink), kernel * shrink[:, None], mean / shrink
        scales = np.abs(kernel).max(0).clip(1e-12) / LARGEST_WEIGHT
        rounded = np.round(kernel / scales)
        bias = dense.bias + mean @ (kernel - rounded * scales)
        return g("DynamicQuantizeMatMul", x, rounded.astype(np.int8), scales, "", bias)

    return product


def _activations(
    config: ModelConfig, weights: dict[str, Any], tokenizer: TextTokenizer
) -> dict[tuple[int, str], tuple[np.ndarray, np.ndarray]]:
    """For the input of each product, every channel's largest size and its mean."""
    g, taps = Graph(), {}

    def tapped(g: Graph, x: Value, dense: Dense) -> Value:
        both = g("ReduceMax", g("Abs", x), [1]), g("ReduceSum", x, [1])
        taps[dense[:2]] = g("Concat", *both, axis=1)
        return float_product(g, x, dense)

    encoder = EncoderGraph(config, weights, tapped)
    hidden, bias = encoder.embed(g)
    for index in range(config.num_layers):
        hidden = encoder.layer(g, index, hidden, bias)
    model = g.model(encoder.inputs, [*map(typed, taps.values())])
    session, chunks = (
        open_session(model.SerializeToString()),
        Chunks.of(tokenizer.encode(_samples(config))),
    )
    tokens = chunks.tokens.subset(chunks.firsts)
    runs = [session.run(None, inputs_of(session, tokens, row)) for row in range(len(tokens))]
    found = dict(zip(taps, map(np.concatenate, zip(*runs, strict=True)), strict=True))
    count = int(tokens.lengths.sum())
    return {key: (x[:, 0].max(0), x[:, 1].sum(0) / count) for key, x in found.items()}


def _samples(config: ModelConfig) -> list[Text]:
    """The demo's, since a run keeps no texts. Which channels are large depends little on them."""
    short = [
        example.text
        for name in ("demo:gadgets", "demo:restaurants")
        for example in open_dataset(name, Request(), "").examples(False)
    ]
    texts = short[::16] + [" ".join(short[i::_LONG_TEXTS][::2]) for i in range(_LONG_TEXTS)]
    return [*zip(texts, texts[::-1], strict=True)] if config.pairs else [*texts]
