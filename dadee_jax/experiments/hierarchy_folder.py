"""Reads what a hierarchy run has stored. Old folders must always open."""

import numpy as np
import safetensors.numpy

from dadee_jax import storage
from dadee_jax.data.tokens import uncut
from dadee_jax.errors import InputError
from dadee_jax.experiments.folder import RunFolder
from dadee_jax.hierarchy.decoder import Decoder
from dadee_jax.hierarchy.language_model import LanguageModel, TreeCard
from dadee_jax.hierarchy.routing import Router
from dadee_jax.hierarchy.tree import Tree
from dadee_jax.inference.compile_cache import enable_compile_cache
from dadee_jax.models.classifier import compute_dtype
from dadee_jax.models.encoder import Architecture
from dadee_jax.training.checkpoints import load_weights
from dadee_jax.training.devices import Devices


def read_language_model(folder: RunFolder) -> LanguageModel:
    manifest = folder.read_manifest()
    if manifest.get("task") != "hierarchy":
        raise InputError(f"{folder.path} is a classifier, not a hierarchy run. See dadee predict.")
    if "train" not in manifest["stages"]:
        raise InputError(
            f"{folder.path} has not finished training. Run its command again to resume."
        )
    enable_compile_cache()
    card, devices = read_tree_card(folder), Devices.local()
    decoder = Decoder(card.architecture, devices, compute_dtype(card.dtype))
    backbone, adapters = (
        load_weights(folder.weights(stage), devices) for stage in ("tree", "train")
    )
    text_encoder = uncut(folder.read_tokenizer())
    return LanguageModel(decoder, (backbone, adapters), text_encoder, card, read_router(folder))


def read_tree_card(folder: RunFolder) -> TreeCard:
    stored = storage.read_json(folder.model)
    try:
        parts = {
            "architecture": Architecture(**stored["architecture"]),
            "tree": Tree(**stored["tree"]),
        }
        return TreeCard(**stored | parts)
    except (TypeError, KeyError) as error:
        raise InputError(f"{folder.model} is damaged: {error}") from error


def router_bytes(router: Router) -> bytes:
    return safetensors.numpy.save({k: np.ascontiguousarray(x) for k, x in router._asdict().items()})


def read_router(folder: RunFolder) -> Router:
    try:
        return Router(**safetensors.numpy.load(folder.router.read_bytes()))
    except (OSError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(f"{folder.router} is missing or damaged: {error}") from error
