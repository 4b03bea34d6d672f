"""Lists the encoders that `model.name` can be, by transformers' `model_type`, one in each file."""

from dadee_jax.models.families.bert import BERT
from dadee_jax.models.families.deberta import DEBERTA
from dadee_jax.models.families.distilbert import DISTILBERT
from dadee_jax.models.families.modernbert import MODERNBERT
from dadee_jax.models.families.mpnet import MPNET
from dadee_jax.models.families.roberta import CAMEMBERT, ROBERTA, XLM_ROBERTA

FAMILIES = {
    "bert": BERT,
    "roberta": ROBERTA,
    "xlm-roberta": XLM_ROBERTA,
    "camembert": CAMEMBERT,
    "distilbert": DISTILBERT,
    "mpnet": MPNET,
    "modernbert": MODERNBERT,
    "deberta-v2": DEBERTA,
}
