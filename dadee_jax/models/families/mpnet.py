"""Describes MPNet (Song et al., 2020): RoBERTa with a position bias and no token types."""

import dataclasses

from dadee_jax.models.families.roberta import ROBERTA

MPNET = dataclasses.replace(
    ROBERTA,
    model_class="MPNetModel",
    prefix="mpnet.",
    config_keys={
        **{k: v for k, v in ROBERTA.config_keys.items() if k != "type_vocab_size"},
        "position_buckets": "relative_attention_num_buckets",
    },
    implied=lambda config: {"first_position": 2, "type_vocab_size": 0},
    modules={
        **ROBERTA.modules,
        "attention/query": "attention.attn.q",
        "attention/key": "attention.attn.k",
        "attention/value": "attention.attn.v",
        "attention/output": "attention.attn.o",
        "attention_norm": "attention.LayerNorm",
    },
)
