"""An export's README.md."""

import re
from typing import Any

from dadee_jax.base.tables import draw_table
from dadee_jax.data.tokens import HEAD_SHARES
from dadee_jax.exits.model import Model
from dadee_jax.exits.promise import Promise
from dadee_jax.exits.rules import rule_to_json
from dadee_jax.models.architecture import has_additions
from dadee_jax.reports.promise import promise_verdict
from dadee_jax.reports.summary import calibration_verdict, rule_wording, score_table
from dadee_jax.run_folder.configs import ModelConfig

_POOLING = {
    "first": "hidden[:, 0]",
    "mean": '(hidden * (mask := batch["attention_mask"][..., None])).sum(1) / mask.sum(1)',
}


_CARD = """\
---
library_name: {library}
tags: [dadee, early-exit, domain-adaptation]
---
# An early-exit text classifier

It was trained with dadee_jax from {backbone}, and is the model of the {stage} stage. It has \
{layers} layers, and {rule}. It reads {kind} of up to {most_tokens:,} tokens ({reading}). \
Its labels are {labels}.{several}{domains}

The folder holds weights, settings and label names, and no training text.{ngrams} \
The backbone's licence \
and the terms of the training data still apply.
{scores}
## With early exit

```python
import dadee_jax

model = dadee_jax.load(folder)
print(model.predict(texts).labels)
```

{without_us}"""


_WITH_ONNX = """\
## With ONNX Runtime and tokenizers alone

model.onnx is in {dtype}. It takes one text without padding, and runs only the layers that the text
needs. Its optional input `threshold` replaces its own. Threads can share a session. Set
`ORT_DISABLE_TELEMETRY=1`, or ONNX Runtime reports its use to Microsoft.

```python
import numpy as np
import onnxruntime
from tokenizers import Tokenizer

labels = {labels}
tokenizer = Tokenizer.from_file(f"{{folder}}/tokenizer.json")
session = onnxruntime.InferenceSession(f"{{folder}}/model.onnx"){truncation}


def classify({arguments}):
    tokens = tokenizer.encode({prefix}{arguments})
    inputs = {inputs}
    probabilities, exit_layer, *more = session.run(None, inputs)
    {answer}
```
"""
_ONE_CLASS = "label = {}\n    return labels[label], probabilities[label], int(exit_layer)"
_UNLESS_UNSURE = """if np.any(more[-1] < 0):  # It abstains.
        return None, None, int(exit_layer)
    """
_SEVERAL = """chosen = {}
    return [x for x, on in zip(labels, chosen) if on], probabilities, int(exit_layer)"""
_DOMAINS = """

Its domains, numbered from 0, are {}. A text is routed to one, unless `predict` gets a name as
`domain`, or an ONNX session a number as that input."""
_OF_DOMAIN = "\nexits = {name: x[domain] for name, x in exits.items()}  # The domain's number."
_NGRAMS = (
    " It does list tokens, and pairs of tokens, that many training texts held, and may have "
    "learnt vectors for common words."
)
_ADDITIONS = """\
transformers opens the encoder, but not the modules in additions.safetensors, so it cannot give this
model's answers.
"""


_WITH_TRANSFORMERS = """\
{opening} transformers keeps the head of a text that is too long.

```python
import torch
from safetensors.torch import load_file
from transformers import AutoModel, AutoTokenizer

exits = load_file(f"{{folder}}/exits.safetensors"){domain}
tokenizer = AutoTokenizer.from_pretrained(folder)
batch = tokenizer({texts}, padding=True, truncation=True, return_tensors="pt")
{last_exit}
```
"""
_DECISION = """
This applies the promise's cut-off. The promise itself holds only with early exit.

```python
merits = probabilities.clone()
merits[:, {column}] = torch.where(probabilities[:, {column}] >= {cutoff!r}, 2.0, -1.0)
answers = merits{pick}
```
"""
_ABSTENTION = """
Its promised accuracy holds only with early exit, and where the confidence reaches {cutoff!r}.
"""
_IS_CLASSIFIER = "`AutoModelForSequenceClassification` gives the last exit's answers, as this does."
_IS_ENCODER = (
    "`AutoModelForSequenceClassification` cannot hold these exits, and would add a random head. "
    "Use this code instead."
)
_LAST_LAYER = """\
hidden = AutoModel.from_pretrained(folder)(**batch).last_hidden_state
features = {pooling}
probabilities = torch.{squash}(features @ exits["weight"][-1].T + exits["bias"][-1]{axis})"""
_FINAL_NORM = "\nlayers = [*map(model.final_norm, layers[:-1]), layers[-1]]"
_EVERY_LAYER = """\
model = AutoModel.from_pretrained(folder)
layers = model(**batch, output_hidden_states=True).hidden_states[1:]{norm}
logits = exits["bias"][-1]
for hidden, carry in zip(layers, exits["carry"]):
    features = {pooling}
    logits = logits + features @ carry.T
probabilities = torch.{squash}(logits + features @ exits["weight"][-1].T{axis})"""


def model_card(saved: Model, results: dict[str, Any] | None, onnx_dtype: str | None) -> str:
    model_config, promise = saved.model_config, saved.promise
    domains = model_config.domains
    title = "Scores of the run, before quantising" if onnx_dtype == "int8" else "Scores"
    rows = score_table(results) if results else []
    scores = f"\n## {title}\n\n{draw_table(rows, 'markdown')}\n" if rows[1:] else ""
    if saved.calibration:
        scores += f"\n{calibration_verdict(saved.calibration, _listed)}\n"
    if promise:
        scores += f"\n{promise_verdict(promise, _listed)}\n"
    with_transformers = f"## With transformers, at full depth\n\n{_with_transformers(model_config)}"
    if promise and promise.label is None:
        with_transformers += _ABSTENTION.format(cutoff=promise.cutoff)
    elif promise and promise.label:
        column = model_config.label_names.index(promise.label)
        pick = " > 0.5" if model_config.multi_label else ".argmax(-1)"
        with_transformers += _DECISION.format(column=column, cutoff=promise.cutoff, pick=pick)
    return _CARD.format(
        library="onnx" if onnx_dtype else "transformers",
        backbone=_code(model_config.backbone),
        stage=saved.stage,
        layers=model_config.num_layers,
        rule=rule_wording(rule_to_json(saved.rule)),
        kind="pairs of texts" if model_config.pairs else "single texts",
        most_tokens=model_config.most_tokens,
        reading=_reading(model_config),
        labels=_listed(model_config.label_names),
        several=" A text has each one whose probability is above 0.5." * model_config.multi_label,
        domains=_DOMAINS.format(_listed(domains)) if domains else "",
        ngrams=_NGRAMS if model_config.frozen else "",
        scores=scores,
        without_us=_with_onnx(model_config, onnx_dtype, promise)
        if onnx_dtype
        else with_transformers,
    )


def _reading(config: ModelConfig) -> str:
    if config.has_chunks:
        return f"in chunks of {config.max_length}"
    return f"{config.truncation.replace('_', ' and ')} truncation"


def _with_onnx(config: ModelConfig, dtype: str, promise: Promise | None) -> str:
    length, ids = config.most_tokens, "tokens.ids"
    truncation = f"\ntokenizer.enable_truncation({length})"
    if config.truncation == "head_tail" and config.pairs:
        truncation += "  # Of a longer pair, dadee_jax also keeps the tails."
    elif config.truncation in ("head_tail", "chunks"):
        head = 1 + round((length - 2) * HEAD_SHARES["head_tail"])
        truncation, ids = "", f"tokens.ids[:{head}] + tokens.ids[{head}:][-{length - head}:]"
    types = ', "token_type_ids": np.array(tokens.type_ids)' if config.reads_token_types else ""
    label = "probabilities > 0.5" if config.multi_label else "probabilities.argmax()"
    if promise:
        label = f"{'more[-1]' if config.multi_label else 'int(more[-1])'}  # It keeps the promise."
    answer = (_SEVERAL if config.multi_label else _ONE_CLASS).format(label)
    return _WITH_ONNX.format(
        dtype=dtype,
        answer=_UNLESS_UNSURE + answer if promise and promise.label is None else answer,
        labels=repr(config.label_names),
        truncation=truncation,
        arguments="text, text_pair" if config.pairs else "text",
        prefix=f"{config.prefix!r} + " if config.prefix else "",
        inputs=f'{{"input_ids": np.array({ids}){types}}}',
    )


def _with_transformers(model_config: ModelConfig) -> str:
    if has_additions(model_config.architecture, model_config.pooling):
        return _ADDITIONS
    texts, prefix = "texts", repr(model_config.prefix)
    if model_config.prefix:
        each = f"({prefix} + x, y) for x, y" if model_config.pairs else f"{prefix} + x for x"
        texts = f"[{each} in texts]"
    last_exit = _EVERY_LAYER if model_config.frozen else _LAST_LAYER
    norm = _FINAL_NORM if model_config.architecture.is_modern else ""
    squash, axis = ("sigmoid", "") if model_config.multi_label else ("softmax", ", -1")
    return _WITH_TRANSFORMERS.format(
        opening=_IS_CLASSIFIER if model_config.fits_transformers else _IS_ENCODER,
        texts=texts,
        domain=_OF_DOMAIN if model_config.domains else "",
        last_exit=last_exit.format(
            pooling=_POOLING[model_config.pooling], norm=norm, squash=squash, axis=axis
        ),
    )


def _listed(names: list[str]) -> str:
    return ", ".join(map(_code, names))


def _code(text: str) -> str:
    """A Markdown code span that the text cannot break out of."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"
