"""Chooses how far a long text is read, without any label of the target."""

import dataclasses
import logging

import numpy as np
from tokenizers import Tokenizer

from dadee_jax.data.corpus import Corpus
from dadee_jax.data.parts import Part
from dadee_jax.data.splits import sample
from dadee_jax.data.templates import is_templated
from dadee_jax.data.tokens import HEAD_SHARES, Tokens
from dadee_jax.engine.devices import Devices
from dadee_jax.engine.frozen import FrozenEncoder
from dadee_jax.evaluation.answers import memberships
from dadee_jax.models.classifier import Classifier, Params
from dadee_jax.models.precision import compute_dtype, rounds_in_training
from dadee_jax.run_folder.configs import ModelConfig
from dadee_jax.training.regression import Views, dense_ridge
from dadee_jax.training.texts import with_features

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class ReadingRecipe:
    # Each file gives a sample: half of it, within these limits.
    most_texts: int = 500
    fewest_texts: int = 50
    fewest_tokens: int = 16  # A start that is shorter than this is never read alone.
    least_cut_share: float = 0.25  # Reading only the start must cut this share of the target.


def with_reading(
    whole: ModelConfig,
    backend: Tokenizer,
    encoder: Params,
    corpus: Corpus,
    devices: Devices,
    recipe: ReadingRecipe,
) -> ModelConfig:
    """`whole` reads all that the model can, and the other choice is a text's start alone.

    Logs and forms fill the rest of some texts, and differ between domains. So where the target is
    full of such boilerplate, the rest is read only if it lowers the error on the source by a
    standard error.
    """
    head_length = round(whole.max_length * HEAD_SHARES["head_tail"])
    start = dataclasses.replace(whole, max_length=head_length, truncation="head")
    source, target = _sample(corpus.source_train, recipe), _sample(corpus.target_train, recipe)
    has_enough_texts = min(len(source.rows), len(target.rows)) >= recipe.fewest_texts
    if whole.pairs or head_length < recipe.fewest_tokens or not has_enough_texts:
        return whole
    tokens = target.tokenize(whole.text_tokenizer(backend))
    if np.mean(tokens.lengths > head_length) < recipe.least_cut_share or not is_templated(tokens):
        return whole

    frozen = FrozenEncoder(_bare_backbone(whole), encoder, devices)
    truth = memberships(source.labels, len(whole.label_names)).astype(np.float32)
    of_start, of_whole = (
        _errors(frozen, source.tokenize(x.text_tokenizer(backend)), truth) for x in (start, whole)
    )
    gains = of_start - of_whole
    if gains.mean() > gains.std() / np.sqrt(len(gains)):
        return whole
    _log.info(
        "The ends of the texts look like boilerplate, so it reads their first %d tokens.",
        head_length,
    )
    return start


def _sample(part: Part, recipe: ReadingRecipe) -> Part:
    rows = part.distinct().rows
    count = min(recipe.most_texts, len(rows) // 2)
    return part._replace(rows=sample(rows, part.inventory.hashes, count, seed=0))


def _bare_backbone(config: ModelConfig) -> Classifier:
    """Without any module that a method adds."""
    architecture = dataclasses.replace(config.architecture, adapter_width=0)
    return Classifier(
        architecture,
        len(config.label_names),
        pooling="first" if config.pooling == "first" else "mean",
        dtype=compute_dtype(config.dtype),
        rounds_products=rounds_in_training(config.dtype, architecture),
    )


def _errors(encoder: FrozenEncoder, tokens: Tokens, truth: np.ndarray) -> np.ndarray:
    """[texts]: the squared error of a probe that left each text out."""
    texts = with_features(tokens, None, encoder.encode)
    views = Views.of(texts, encoder.classifier.architecture.num_layers)
    probe = dense_ridge(views(texts), truth, np.ones(len(truth), np.float32), penalty=1)
    return np.asarray(np.square(probe.left_out - truth).sum(1))
