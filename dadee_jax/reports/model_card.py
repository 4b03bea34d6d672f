"""An export's README.md."""

import re
from typing import Any

from dadee_jax.base.tables import draw_table
from dadee_jax.exits.rules import StoredRule, rule_to_json
from dadee_jax.reports.summary import rule_wording, score_table
from dadee_jax.run_folder.configs import ModelConfig, has_additions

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

## With transformers, at full depth

{with_transformers}"""


_NGRAMS = " It does list the tokens, and pairs of tokens, that two or more training texts held."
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
batch = tokenizer({texts}, padding=True, truncation=True, return_tensors="pt")
{last_exit}
```
"""
_LAST_LAYER = """\
hidden = AutoModel.from_pretrained(folder)(**batch).last_hidden_state
features = {pooling}
probabilities = torch.softmax(features @ exits["weight"][-1].T + exits["bias"][-1], -1)"""
_EVERY_LAYER = """\
layers = AutoModel.from_pretrained(folder)(**batch, output_hidden_states=True).hidden_states[1:]
logits = exits["bias"][-1]
for hidden, carry in zip(layers, exits["carry"]):
    features = {pooling}
    logits = logits + features @ carry.T
probabilities = torch.softmax(logits + features @ exits["weight"][-1].T, -1)"""


def model_card(
    model_config: ModelConfig, stage: str, rule: StoredRule, results: dict[str, Any] | None
) -> str:
    scores = f"\n## Scores\n\n{draw_table(score_table(results), 'markdown')}\n" if results else ""
    return _CARD.format(
        backbone=_code(model_config.backbone),
        stage=stage,
        layers=model_config.num_layers,
        rule=rule_wording(rule_to_json(rule)),
        kind="pairs of texts" if model_config.pairs else "single texts",
        max_length=model_config.max_length,
        truncation=model_config.truncation.replace("_", " and "),
        labels=", ".join(map(_code, model_config.label_names)),
        ngrams="" if model_config.first_exit else _NGRAMS,
        scores=scores,
        with_transformers=_with_transformers(model_config),
    )


def _with_transformers(model_config: ModelConfig) -> str:
    if has_additions(model_config.architecture, model_config.pooling):
        return _ADDITIONS
    texts, prefix = "texts", repr(model_config.prefix)
    if model_config.prefix:
        each = f"({prefix} + x, y) for x, y" if model_config.pairs else f"{prefix} + x for x"
        texts = f"[{each} in texts]"
    last_exit = _LAST_LAYER if model_config.first_exit else _EVERY_LAYER
    return _WITH_TRANSFORMERS.format(
        texts=texts, last_exit=last_exit.format(pooling=_POOLING[model_config.pooling])
    )


def _code(text: str) -> str:
    """A Markdown code span that the text cannot break out of."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"
