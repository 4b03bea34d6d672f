"""Describes DistilBERT (Sanh et al., 2019): BERT under other names, without token types."""

from dadee_jax.models.families.family import Family

DISTILBERT = Family(
    model_class="DistilBertModel",
    prefix="distilbert.",
    config_keys={
        "vocab_size": "vocab_size",
        "num_positions": "max_position_embeddings",
        "hidden_size": "dim",
        "mlp_size": "hidden_dim",
        "num_layers": "n_layers",
        "num_heads": "n_heads",
        "activation": "activation",
        "hidden_dropout": "dropout",
        "attention_dropout": "attention_dropout",
    },
    implied=lambda config: {"first_position": 0, "type_vocab_size": 0, "norm_epsilon": 1e-12},
    layer="transformer.layer",
    modules={
        "attention/query": "attention.q_lin",
        "attention/key": "attention.k_lin",
        "attention/value": "attention.v_lin",
        "attention/output": "attention.out_lin",
        "attention_norm": "sa_layer_norm",
        "mlp/expand": "ffn.lin1",
        "mlp/contract": "ffn.lin2",
        "mlp_norm": "output_layer_norm",
    },
    head=("pre_classifier", "relu", "classifier"),
    masked_lm=("vocab_transform", "vocab_layer_norm", "vocab_projector.bias"),
)
