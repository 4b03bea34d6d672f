"""Reads a backbone's config, tokenizer and safetensors, by hub name or from a folder."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  Teaches NumPy bfloat16, which some checkpoints are stored in.
import numpy as np
from flax import traverse_util
from safetensors import SafetensorError, safe_open
from tokenizers import Tokenizer

from dadee_jax.errors import InputError
from dadee_jax.models.classifier import Params
from dadee_jax.models.encoder import Architecture
from dadee_jax.models.layers import ACTIVATIONS

FAMILIES = ("bert", "roberta", "xlm-roberta")


def read_config(name: str, families: tuple[str, ...]) -> Any:
    """transformers' config object, with its defaults for what the file leaves out."""
    with _explained(name, "config"):
        path = _fetch(name, "config.json")
        if path is None:
            raise InputError(f"The backbone {name} has no config.json.")
        stated = json.loads(path.read_text(encoding="utf-8"))
        if (family := stated.get("model_type")) not in families:
            raise InputError(
                f"The backbone {name} has the architecture {family!r}. "
                f"Supported architectures: {', '.join(families)}."
            )
        return _transformers().AutoConfig.for_model(**stated)


def known_activation(name: str, activation: str) -> str:
    if activation not in ACTIVATIONS:
        raise InputError(
            f"The backbone {name} uses the activation {activation!r}. "
            f"Supported activations: {', '.join(ACTIVATIONS)}."
        )
    return activation


def load_architecture(name: str) -> Architecture:
    config = read_config(name, FAMILIES)
    family, positions = config.model_type, getattr(config, "position_embedding_type", "absolute")
    if positions != "absolute" or getattr(config, "is_decoder", False):
        raise InputError(f"The backbone {name} is not an encoder with absolute positions.")
    return Architecture(
        family=family,
        vocab_size=config.vocab_size,
        type_vocab_size=config.type_vocab_size,
        num_positions=config.max_position_embeddings,
        first_position=0 if family == "bert" else config.pad_token_id + 1,
        hidden_size=config.hidden_size,
        mlp_size=config.intermediate_size,
        num_layers=config.num_hidden_layers,
        num_heads=config.num_attention_heads,
        activation=known_activation(name, config.hidden_act),
        norm_epsilon=config.layer_norm_eps,
        hidden_dropout=config.hidden_dropout_prob,
        attention_dropout=config.attention_probs_dropout_prob,
    )


def load_tokenizer(name: str, architecture: Architecture) -> tuple[Tokenizer, dict[str, Any]]:
    """The tokenizer, and the tokenizer_config.json with which transformers reopens it."""
    with _explained(name, "tokenizer"):
        loaded = _transformers().AutoTokenizer.from_pretrained(name)
    # Given a folder without a vocabulary, transformers builds one of special tokens alone.
    if len(loaded) <= len(loaded.all_special_tokens) or not hasattr(loaded, "backend_tokenizer"):
        raise InputError(f"The backbone {name} has no tokenizer.json or vocabulary file.")
    if len(loaded) > architecture.vocab_size:
        raise InputError(
            f"The tokenizer of {name} has {len(loaded)} tokens, "
            f"but its model embeds only {architecture.vocab_size}."
        )
    with tempfile.TemporaryDirectory() as folder:
        loaded.save_pretrained(folder)
        config = json.loads(Path(folder, "tokenizer_config.json").read_text(encoding="utf-8"))
    return loaded.backend_tokenizer, config


def load_encoder(name: str, architecture: Architecture) -> Params:
    wanted = {theirs for _, theirs, _ in tensor_names(architecture)}
    return encoder_from_tensors(read_tensors(name, wanted), name, architecture)


def read_tensors(name: str, wanted: set[str]) -> dict[str, np.ndarray]:
    """Those of `wanted` that the backbone has, under transformers' names without a prefix."""
    found = {}
    with _explained(name, "weights"):
        for path in _weight_files(name):
            with safe_open(path, "np") as tensors:
                for stored in tensors.keys():  # noqa: SIM118  Not a dict.
                    if (theirs := _modern_name(stored)) in wanted:
                        found[theirs] = tensors.get_tensor(stored)
    return found


def encoder_from_tensors(found: dict[str, np.ndarray], name: str, a: Architecture) -> Params:
    wanted = {theirs: (ours, shape) for ours, theirs, shape in tensor_names(a)}
    flat = checked_tensors(found, wanted, name)
    for path in flat:
        if path.endswith("kernel"):
            flat[path] = np.ascontiguousarray(flat[path].T)
    return traverse_util.unflatten_dict(flat, sep="/")


def checked_tensors(
    found: dict[str, np.ndarray], wanted: dict[str, tuple[str, tuple[int, ...]]], name: str
) -> dict[str, np.ndarray]:
    """Takes every weight out of `found`, as float32. A missing or misshapen one is an error."""
    if missing := [theirs for theirs in wanted if theirs not in found]:
        raise InputError(
            f"The weights of {name} lack {len(missing)} of {len(wanted)} tensors, "
            f"among them {missing[0]}."
        )
    params = {}
    for theirs, (ours, shape) in wanted.items():
        tensor = found.pop(theirs)
        if tensor.shape != shape:
            raise InputError(
                f"The tensor {theirs} of {name} has the shape {tensor.shape}, "
                f"but its config.json implies {shape}."
            )
        params[ours] = np.ascontiguousarray(tensor, np.float32)
    return params


def tensor_names(a: Architecture) -> Iterator[tuple[str, str, tuple[int, ...]]]:
    """Our path, transformers' name and transformers' shape, for each encoder weight."""
    size = a.hidden_size
    for ours, theirs, count in (
        ("words", "word", a.vocab_size),
        ("types", "token_type", a.type_vocab_size),
        ("positions", "position", a.num_positions),
    ):
        yield f"embeddings/{ours}", f"embeddings.{theirs}_embeddings.weight", (count, size)
    modules: list[tuple[str, str, tuple[int, ...]]] = [
        ("embeddings/norm", "embeddings.LayerNorm", (size,))
    ]
    for index in range(a.num_layers):
        modules += [
            (f"layers_{index}/{ours}", f"encoder.layer.{index}.{theirs}", shape)
            for ours, theirs, shape in (
                ("attention/query", "attention.self.query", (size, size)),
                ("attention/key", "attention.self.key", (size, size)),
                ("attention/value", "attention.self.value", (size, size)),
                ("attention/output", "attention.output.dense", (size, size)),
                ("attention_norm", "attention.output.LayerNorm", (size,)),
                ("mlp/expand", "intermediate.dense", (a.mlp_size, size)),
                ("mlp/contract", "output.dense", (size, a.mlp_size)),
                ("mlp_norm", "output.LayerNorm", (size,)),
            )
        ]
    for ours, theirs, shape in modules:
        yield f"{ours}/{'kernel' if len(shape) == 2 else 'scale'}", f"{theirs}.weight", shape
        yield f"{ours}/bias", f"{theirs}.bias", shape[:1]


def _modern_name(stored: str) -> str:
    bare = stored.removeprefix("bert.").removeprefix("roberta.").removeprefix("transformer.")
    return bare.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")


def _weight_files(name: str) -> list[Path]:
    if whole := _fetch(name, "model.safetensors"):
        return [whole]
    index = _fetch(name, "model.safetensors.index.json")
    if index is None:
        raise InputError(
            f"The backbone {name} has no model.safetensors. Pickled weights are not read: "
            "open them with transformers and call save_pretrained."
        )
    paths = []
    for shard in sorted(set(json.loads(index.read_text(encoding="utf-8"))["weight_map"].values())):
        if (path := _fetch(name, shard)) is None:
            raise InputError(f"The backbone {name} lacks its weight file {shard}.")
        paths.append(path)
    return paths


def _fetch(name: str, file: str) -> Path | None:
    """The file's local path, or None if the backbone has no such file."""
    if Path(name).is_dir():
        return path if (path := Path(name) / file).is_file() else None
    if name.startswith((".", "/", "~")) or name.count("/") > 1 or Path(name).exists():
        raise InputError(f"model.name is {name!r}, which is neither a folder nor a hub name.")
    path = _transformers().utils.cached_file(
        name, file, _raise_exceptions_for_missing_entries=False
    )
    return None if path is None else Path(path)


def _transformers() -> Any:
    # Imported late because it takes a second, and quietly because we do not need its PyTorch.
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    import transformers

    return transformers


@contextlib.contextmanager
def _explained(name: str, part: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, SafetensorError) as error:
        reason = str(error).strip().splitlines()[0]
        raise InputError(f"Cannot load the {part} of the backbone {name}: {reason}") from error
