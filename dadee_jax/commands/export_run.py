"""A folder to share or deploy: one model, for transformers and for `load`, with no user's text."""

import dataclasses
import os
import re
from typing import Any

import jax

from dadee_jax.base import storage
from dadee_jax.base.errors import InputError
from dadee_jax.engine.loading import SavedModel, read_saved
from dadee_jax.exits.rules import rule_to_json
from dadee_jax.models.exported import exported_files, transformers_config
from dadee_jax.reports.model_card import model_card
from dadee_jax.run_folder.layout import RunFolder
from dadee_jax.run_folder.opening import opened
from dadee_jax.run_folder.provenance import new_manifest


def export(path: storage.PathLike, destination: storage.PathLike, stage: str | None = None) -> None:
    out = empty_destination(destination)
    with opened(path) as (folder, inside):
        saved = read_saved(folder, inside, stage)
        tokenizer_config = storage.read_json(folder.tokenizer_config)
        scored = saved.stage == "adapt" and not inside and folder.results.exists()
        results = storage.read_json(folder.results) if scored else None
        calibration = storage.read_json(folder.calibration) if folder.calibration.exists() else None
    write_export(out, saved, tokenizer_config, results, calibration)


def empty_destination(destination: storage.PathLike) -> RunFolder:
    out = RunFolder(destination)
    if out.path.exists() and not (out.path.is_dir() and not any(out.path.iterdir())):
        raise InputError(f"{out.path} exists and is not an empty folder. Choose another name.")
    return out


def write_export(
    out: RunFolder,
    saved: SavedModel,
    tokenizer_config: dict[str, Any],
    results: dict[str, Any] | None,
    calibration: dict[str, Any] | None,
) -> None:
    if not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", backbone := saved.model_config.backbone):
        backbone = os.path.basename(backbone.rstrip("/"))  # A local path is private.
    model_config = dataclasses.replace(saved.model_config, backbone=backbone)
    weights = exported_files(jax.device_get(saved.params), model_config.architecture)
    shared = {k: v for k, v in tokenizer_config.items() if not k.endswith(("_path", "_file"))}
    files: dict[storage.Path, Any] = {
        **{out.path / name: content for name, content in weights.items()},
        out.tokenizer_config: shared | {"model_max_length": model_config.max_length},
        out.tokenizer: saved.text_tokenizer.backend.to_str().encode(),
        out.config: transformers_config(model_config.architecture, model_config.label_names),
        out.model: dataclasses.asdict(model_config),
        out.exit_rule: {saved.stage: rule_to_json(saved.rule)},
        out.path / "README.md": model_card(model_config, saved.stage, saved.rule, results).encode(),
    }
    if calibration := calibration or (results or {}).get("calibration"):
        files[out.calibration] = calibration
    files[out.manifest] = new_manifest("classification") | {"exported_stage": saved.stage}
    storage.write_files(files)  # The manifest comes last: it marks a whole export.
