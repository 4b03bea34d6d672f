"""Describes BERT (Devlin et al., 2019), whose architecture MiniLM and E5 have too."""

from dadee_jax.models.families.family import Family

BERT = Family(
    model_class="BertModel",
    prefix="bert.",
    config_keys={
        "vocab_size": "vocab_size",
        "type_vocab_size": "type_vocab_size",
        "num_positions": "max_position_embeddings",
        "hidden_size": "hidden_size",
        "mlp_size": "intermediate_size",
        "num_layers": "num_hidden_layers",
        "num_heads": "num_attention_heads",
        "activation": "hidden_act",
        "norm_epsilon": "layer_norm_eps",
        "hidden_dropout": "hidden_dropout_prob",
        "attention_dropout": "attention_probs_dropout_prob",
    },
    implied=lambda config: {"first_position": 0},
    layer="encoder.layer",
    modules={
        "attention/query": "attention.self.query",
        "attention/key": "attention.self.key",
        "attention/value": "attention.self.value",
        "attention/output": "attention.output.dense",
        "attention_norm": "attention.output.LayerNorm",
        "mlp/expand": "intermediate.dense",
        "mlp/contract": "output.dense",
        "mlp_norm": "output.LayerNorm",
    },
    head=("bert.pooler.dense", "tanh", "classifier"),
    masked_lm=(
        "cls.predictions.transform.dense",
        "cls.predictions.transform.LayerNorm",
        "cls.predictions.bias",
    ),
)
