"""A folder to share or deploy: one model, for transformers and for `load`, with no user's text."""

import dataclasses
import os
import re
from typing import Any

import jax

from dadee_jax import storage
from dadee_jax.analysis.summary import rule_wording, score_table
from dadee_jax.errors import InputError
from dadee_jax.experiments.folder import FORMAT_VERSION, RunFolder
from dadee_jax.experiments.loading import Saved, opened, read_saved
from dadee_jax.experiments.provenance import package_versions
from dadee_jax.inference.rules import rule_to_json
from dadee_jax.models.exported import exported_files, transformers_config

_POOLING = {
    "first": "hidden[:, 0]",
    "mean": '(hidden * (mask := batch["attention_mask"][..., None])).sum(1) / mask.sum(1)',
}
_CARD = """\
---
library_name: transformers
tags: [dadee, early-exit, domain-adaptation]
---
# An early-exit text classifier

It was trained with dadee_jax from {backbone}, and is the model of the {stage} stage. It has \
{layers} layers, and {rule}. It reads {kind} of up to {max_length} tokens ({truncation} \
truncation). Its labels are {labels}.

The folder holds weights, settings and label names, and no training text. The backbone's licence \
and the terms of the training data still apply.
{scores}
## With early exit

```python
import dadee_jax

model = dadee_jax.load(folder)
print(model.predict(texts).labels)
```

## With transformers, at full depth

{with_transformers}"""
_ADDITIONS = """\
transformers opens the encoder, but not the modules in additions.safetensors, so it cannot give this
model's answers.
"""
_WITH_TRANSFORMERS = """\
transformers keeps the head of a text that is too long, and warns of a pooler that is not used here.

```python
import torch
from safetensors.torch import load_file
from transformers import AutoModel, AutoTokenizer

exits = load_file(f"{{folder}}/exits.safetensors")
tokenizer = AutoTokenizer.from_pretrained(folder)
batch = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
hidden = AutoModel.from_pretrained(folder)(**batch).last_hidden_state
features = {pooling}
probabilities = torch.softmax(features @ exits["weight"][-1].T + exits["bias"][-1], -1)
```
"""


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
    saved: Saved,
    tokenizer_config: dict[str, Any],
    results: dict[str, Any] | None,
    calibration: dict[str, Any] | None,
) -> None:
    # A backbone's local path says where its owner keeps things.
    is_hub_name = re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", backbone := saved.card.backbone)
    card = dataclasses.replace(
        saved.card, backbone=backbone if is_hub_name else os.path.basename(backbone.rstrip("/"))
    )
    with storage.writing(out.path):
        out.path.mkdir(parents=True, exist_ok=True)
        for name, content in exported_files(
            jax.device_get(saved.params), card.architecture
        ).items():
            (out.path / name).write_bytes(content)
    tokenizer_config = {
        k: v for k, v in tokenizer_config.items() if not k.endswith(("_path", "_file"))
    }
    storage.write_json(
        out.tokenizer_config, tokenizer_config | {"model_max_length": card.max_length}
    )
    storage.write_text(out.tokenizer, saved.text_encoder.tokenizer.to_str())
    storage.write_json(out.config, transformers_config(card.architecture, card.label_names))
    storage.write_json(out.model, dataclasses.asdict(card))
    storage.write_json(out.exit_rule, {saved.stage: rule_to_json(saved.rule)})
    storage.write_text(
        out.path / "README.md", _model_card(dataclasses.replace(saved, card=card), results)
    )
    if calibration := calibration or (results or {}).get("calibration"):
        storage.write_json(out.calibration, calibration)
    manifest = {
        "format_version": FORMAT_VERSION,
        "task": "classification",
        "packages": package_versions(),
    }
    storage.write_json(
        out.manifest, manifest | {"exported_stage": saved.stage}
    )  # Last: it marks a whole export.


def _model_card(saved: Saved, results: dict[str, Any] | None) -> str:
    card, scores = saved.card, ""
    if results is not None:
        header, *rows = score_table(results)
        lines = ["| " + " | ".join(row) + " |" for row in (header, ["---"] * len(header), *rows)]
        scores = "\n## Scores\n\n" + "\n".join(lines) + "\n"
    return _CARD.format(
        backbone=_code(card.backbone),
        stage=saved.stage,
        layers=card.architecture.num_layers,
        rule=rule_wording(rule_to_json(saved.rule)),
        kind="pairs of texts" if card.pairs else "single texts",
        max_length=card.max_length,
        truncation=card.truncation.replace("_", " and "),
        labels=", ".join(map(_code, card.label_names)),
        scores=scores,
        with_transformers=_ADDITIONS
        if card.classifier().has_additions
        else _WITH_TRANSFORMERS.format(pooling=_POOLING[card.pooling]),
    )


def _code(text: str) -> str:
    """A Markdown code span that the text cannot break out of."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"
