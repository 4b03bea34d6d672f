"""A classifier's weights under transformers' names, and back."""

from typing import Any

import numpy as np
import safetensors.numpy
from flax import traverse_util
from safetensors import SafetensorError

from dadee_jax import storage
from dadee_jax.errors import InputError
from dadee_jax.models.classifier import Classifier, Params
from dadee_jax.models.encoder import Architecture
from dadee_jax.models.pretrained import encoder_from_tensors, tensor_names

ENCODER_FILE, EXITS_FILE = "model.safetensors", "exits.safetensors"
ADDITIONS_FILE = "additions.safetensors"
_CLASSES = {"bert": "BertModel", "roberta": "RobertaModel", "xlm-roberta": "XLMRobertaModel"}


def exported_files(params: Params, architecture: Architecture) -> dict[str, bytes]:
    flat = traverse_util.flatten_dict(params["encoder"], sep="/")
    encoder = {
        theirs: flat.pop(ours).T if ours.endswith("kernel") else flat.pop(ours)
        for ours, theirs, _ in tensor_names(architecture)
    }
    heads = [params["exits"][f"layers_{index}"] for index in range(architecture.num_layers)]
    exits = {
        "weight": np.stack([head["kernel"].T for head in heads]),
        "bias": np.stack([head["bias"] for head in heads]),
    }
    files = {ENCODER_FILE: encoder, EXITS_FILE: exits, ADDITIONS_FILE: flat}
    return {name: _serialised(tensors) for name, tensors in files.items() if tensors}


def read_exported(folder: storage.Path, classifier: Classifier) -> Params:
    a, exits = classifier.architecture, _read(folder / EXITS_FILE)
    shape = (a.num_layers, classifier.num_classes, a.hidden_size)
    if {name: x.shape for name, x in exits.items()} != {"weight": shape, "bias": shape[:2]}:
        raise InputError(f"{folder / EXITS_FILE} should hold a weight of shape {shape} and a bias.")
    encoder = encoder_from_tensors(_read(folder / ENCODER_FILE), str(folder), a)
    if classifier.has_additions:
        flat = traverse_util.flatten_dict(encoder, sep="/") | _read(folder / ADDITIONS_FILE)
        encoder = traverse_util.unflatten_dict(flat, sep="/")
    return {
        "encoder": encoder,
        "exits": {
            f"layers_{index}": {"kernel": weight.T, "bias": exits["bias"][index]}
            for index, weight in enumerate(exits["weight"])
        },
    }


def transformers_config(a: Architecture, label_names: list[str]) -> dict[str, Any]:
    return {
        "architectures": [_CLASSES[a.family]],
        "model_type": a.family,
        "vocab_size": a.vocab_size,
        "type_vocab_size": a.type_vocab_size,
        "max_position_embeddings": a.num_positions,
        "pad_token_id": max(a.first_position - 1, 0),
        "hidden_size": a.hidden_size,
        "intermediate_size": a.mlp_size,
        "num_hidden_layers": a.num_layers,
        "num_attention_heads": a.num_heads,
        "hidden_act": a.activation,
        "layer_norm_eps": a.norm_epsilon,
        "hidden_dropout_prob": a.hidden_dropout,
        "attention_probs_dropout_prob": a.attention_dropout,
        "id2label": dict(enumerate(label_names)),
        "label2id": {name: index for index, name in enumerate(label_names)},
    }


def _serialised(tensors: dict[str, Any]) -> bytes:
    # safetensors writes an array's memory as it lies, so a transposed view must be copied first.
    plain = {name: np.ascontiguousarray(x) for name, x in tensors.items()}
    return safetensors.numpy.save(plain, metadata={"format": "pt"})


def _read(path: storage.Path) -> dict[str, np.ndarray]:
    try:
        return safetensors.numpy.load(path.read_bytes())
    except (OSError, SafetensorError) as error:
        raise InputError(f"{path} is missing or damaged: {error}") from error
