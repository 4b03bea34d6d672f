"""From a saved model to the bytes of model.onnx."""

import jax
import numpy as np

from dadee_jax.assembly.model import JaxModel
from dadee_jax.base.errors import InputError
from dadee_jax.deploy.classifier import classifier_model
from dadee_jax.deploy.encoder import EncoderGraph, float_product
from dadee_jax.deploy.engine import OnnxModel, check_exportable
from dadee_jax.deploy.quantization import int8_product
from dadee_jax.exits.rules import Patience
from dadee_jax.models.architecture import has_additions

_MOST_BYTES = 0.98 * 2**31
_INSTEAD = "Export it without --format onnx: dadee predict and dadee serve open that too."


def to_onnx(saved: JaxModel, dtype: str) -> OnnxModel:
    config, rule, params = saved.model_config, saved.rule, jax.device_get(saved.params)
    if isinstance(rule, Patience):
        raise InputError(f"An ONNX export leaves by a threshold, and pabee by patience. {_INSTEAD}")
    check_exportable(rule)
    if has_additions(config.architecture, config.pooling):
        raise InputError(f"An ONNX export lacks the modules of udapter and iatn. {_INSTEAD}")
    weights, tokenizer = params["encoder"], saved.text_tokenizer
    words, size = weights["embeddings"]["words"], sum(x.nbytes for x in jax.tree.leaves(weights))
    sizes = {"float32": size, "int8": size - words.nbytes // 2}
    if sizes[dtype] > _MOST_BYTES:
        advice = "Leave out --dtype: int8 fits." if sizes["int8"] <= _MOST_BYTES else _INSTEAD
        raise InputError(f"One ONNX file holds at most 2 GB, and this model has more. {advice}")
    if dtype == "int8":
        weights["embeddings"]["words"] = words.astype(np.float16)
    product = int8_product(config, weights, tokenizer) if dtype == "int8" else float_product
    model = classifier_model(
        config,
        EncoderGraph(config, weights, product),
        params,
        rule,
        saved.router,
        tokenizer.chunking,
    )
    content = model.SerializeToString()
    return OnnxModel(config, saved.stage, tokenizer, rule, saved.router, content, dtype)
