"""A classifier's weights under transformers' names, and back."""

from typing import Any

import numpy as np
from flax import traverse_util

from dadee_jax.base import storage
from dadee_jax.base.errors import InputError
from dadee_jax.models.classifier import Classifier, Params
from dadee_jax.models.families import FAMILIES
from dadee_jax.models.pretrained import encoder_from_tensors
from dadee_jax.run_folder.configs import Architecture, has_additions
from dadee_jax.run_folder.tensors import read_tensor_file, tensor_bytes

ENCODER_FILE, EXITS_FILE = "model.safetensors", "exits.safetensors"
ADDITIONS_FILE, NGRAMS_FILE = "additions.safetensors", "ngrams.safetensors"


def exported_files(params: Params, architecture: Architecture) -> dict[str, bytes]:
    flat = traverse_util.flatten_dict(params["encoder"], sep="/")
    encoder = {
        theirs: flat.pop(ours).T if ours.endswith("kernel") else flat.pop(ours)
        for ours, theirs, _ in FAMILIES[architecture.family].tensor_names(architecture)
    }
    heads = [params["exits"][f"layers_{index}"] for index in range(architecture.num_layers)]
    exits = {
        "weight": np.stack([head["kernel"].T for head in heads]),
        "bias": np.stack([head["bias"] for head in heads]),
    }
    files = {ENCODER_FILE: encoder, EXITS_FILE: exits, ADDITIONS_FILE: flat}
    if "ngrams" in params:
        exits["carry"], files[NGRAMS_FILE] = params["carry"].swapaxes(1, 2), params["ngrams"]
    return {name: tensor_bytes(tensors) for name, tensors in files.items() if tensors}


def read_exported(folder: storage.Path, classifier: Classifier) -> Params:
    a, exits = classifier.architecture, read_tensor_file(folder / EXITS_FILE)
    shape = (a.num_layers, classifier.num_classes, a.hidden_size)
    wanted = {"weight": shape, "bias": shape[:2]} | (
        {} if classifier.first_exit else {"carry": shape}
    )
    if {name: x.shape for name, x in exits.items()} != wanted:
        raise InputError(f"{folder / EXITS_FILE} should hold tensors of the shapes {wanted}.")
    encoder = encoder_from_tensors(read_tensor_file(folder / ENCODER_FILE), str(folder), a)
    if has_additions(a, classifier.pooling):
        flat = traverse_util.flatten_dict(encoder, sep="/") | read_tensor_file(
            folder / ADDITIONS_FILE
        )
        encoder = traverse_util.unflatten_dict(flat, sep="/")
    params: Params = {
        "encoder": encoder,
        "exits": {
            f"layers_{index}": {"kernel": weight.T, "bias": exits["bias"][index]}
            for index, weight in enumerate(exits["weight"])
        },
    }
    if classifier.first_exit == 0:
        params["carry"] = exits["carry"].swapaxes(1, 2)
        params["ngrams"] = read_tensor_file(folder / NGRAMS_FILE)
    return params


def transformers_config(a: Architecture, label_names: list[str]) -> dict[str, Any]:
    family = FAMILIES[a.family]
    return {
        "architectures": [family.model_class],
        "model_type": a.family,
        **{theirs: getattr(a, ours) for ours, theirs in family.config_keys.items()},
        "pad_token_id": max(a.first_position - 1, 0),
        "id2label": dict(enumerate(label_names)),
        "label2id": {name: index for index, name in enumerate(label_names)},
    }
