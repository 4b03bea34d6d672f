"""Reads how a sentence encoder was meant to be used, from sentence-transformers' files."""

import logging
import re
from pathlib import Path
from typing import Any

from dadee_jax.base.errors import InputError
from dadee_jax.models.pretrained import read_json

_log = logging.getLogger(__name__)
_POOLINGS = {"cls": "first", "cls_token": "first", "mean": "mean", "mean_tokens": "mean"}
_E5 = re.compile(r"(?<![a-z0-9])(e5[-_](small|base|large)|koe5)")


def usual_pooling(name: str, prefix: str = "") -> str:
    """A sentence encoder says which tokens it was trained to pool. For others the mean is best."""
    folders = [x["path"] for x in _modules(name) if x["type"].endswith(".Pooling")]
    stated = read_json(name, f"{folders[0] if folders else '1_Pooling'}/config.json") or {}
    switches = [key for key, is_on in stated.items() if is_on and key.startswith("pooling_mode_")]
    modes = stated.get("pooling_mode") or [x.removeprefix("pooling_mode_") for x in switches]
    mode = (modes if isinstance(modes, str) else " and ".join(modes)) or "mean"
    if prefix and _POOLINGS.get(mode) and not stated.get("include_prompt", True):
        mode += " without its prompt"
    if mode not in _POOLINGS:
        raise InputError(
            f"The backbone {name} pools by {mode}, which an exit cannot. "
            "To use it all the same, set model.pooling to first or mean."
        )
    return _POOLINGS[mode]


def usual_prefix(name: str) -> str:
    """Returns its prompt for classification, or its default one, or E5's, which no file states."""
    stated = read_json(name, "config_sentence_transformers.json") or {}
    prompts = stated.get("prompts") or {}
    for key in ("classification", "Classification", stated.get("default_prompt_name")):
        if prompts.get(key):
            return str(prompts[key])
    # In the hub's cache, a model's files are two folders below its name.
    own_name = Path(re.sub(r"@.*|/snapshots/\w+/?$", "", name)).name.lower()
    if _E5.search(own_name):
        if "instruct" in own_name:
            raise InputError(
                f"The backbone {name} needs an instruction for the task. Set model.prefix, as in "
                "'Instruct: Classify the sentiment of this review\\nQuery: '."
            )
        return "query: "
    if Path(name).expanduser().is_dir() and _modules(name):
        _log.warning(
            f"{name} states no prompt, so its texts get none. If it is a copy of E5, set "
            "model.prefix to 'query: '. An empty model.prefix silences this."
        )
    return ""


def _modules(name: str) -> list[dict[str, Any]]:
    return read_json(name, "modules.json") or []
