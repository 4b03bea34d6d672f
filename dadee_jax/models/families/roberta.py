"""Describes RoBERTa (Liu et al., 2019) and its copies: BERT, with positions after the pad id."""

import dataclasses

from dadee_jax.models.families.bert import BERT

ROBERTA = dataclasses.replace(
    BERT,
    model_class="RobertaModel",
    prefix="roberta.",
    implied=lambda config: {"first_position": config.pad_token_id + 1},
    head=("classifier.dense", "tanh", "classifier.out_proj"),
    masked_lm=("lm_head.dense", "lm_head.layer_norm", "lm_head.bias"),
)
XLM_ROBERTA = dataclasses.replace(ROBERTA, model_class="XLMRobertaModel")
CAMEMBERT = dataclasses.replace(ROBERTA, model_class="CamembertModel")
