"""Chooses whether to read the ends of long texts, without any label of the target."""

import dataclasses
import logging

import numpy as np
from tokenizers import Tokenizer

from dadee_jax.data.corpus import Corpus
from dadee_jax.data.parts import Part
from dadee_jax.data.splits import sample
from dadee_jax.data.templates import is_templated
from dadee_jax.data.tokens import HEAD_SHARES
from dadee_jax.engine.devices import Devices
from dadee_jax.engine.frozen import FrozenEncoder
from dadee_jax.evaluation.answers import alike, likeliest, memberships
from dadee_jax.evaluation.intervals import paired_gain
from dadee_jax.models.classifier import Classifier, Params, compute_dtype
from dadee_jax.run_folder.configs import ModelConfig
from dadee_jax.training.regression import Views, dense_ridge
from dadee_jax.training.texts import with_features

_log = logging.getLogger(__name__)
_MOST_TEXTS, _FEWEST_TEXTS, _SHORTEST = 500, 50, 16
_MOST_CUT = 0.25  # Reading only the start must cut this share of the target's texts to matter.


def with_reading(
    whole: ModelConfig, backend: Tokenizer, encoder: Params, corpus: Corpus, devices: Devices
) -> ModelConfig:
    """`whole` reads a text's head and tail, and the other choice is that head alone.

    Logs and forms fill the ends of some texts, and differ between domains. The head alone is read
    if the target is full of such boilerplate, if that brings the domains closer, and if it does not
    clearly lose on the source. At most half of the texts are encoded in the way that loses.
    """
    length = round(whole.max_length * HEAD_SHARES["head_tail"])
    start = dataclasses.replace(whole, max_length=length, truncation="head")
    source, target = map(_sample, (corpus.source_train, corpus.target_train))
    if whole.pairs or length < _SHORTEST or min(len(source.rows), len(target.rows)) < _FEWEST_TEXTS:
        return whole
    tokens = target.tokenize(whole.text_tokenizer(backend))
    if np.mean(tokens.lengths > length) < _MOST_CUT or not is_templated(tokens):
        return whole
    a = dataclasses.replace(whole.architecture, adapter_width=0)
    pooling = "first" if whole.pooling == "first" else "mean"
    frozen = FrozenEncoder(Classifier(a, 2, pooling, compute_dtype(whole.dtype)), encoder, devices)

    def tried(config: ModelConfig) -> tuple[float, np.ndarray]:
        """The distance between the domains' means, and which source texts a probe gets right."""
        tokenizer = config.text_tokenizer(backend)
        known, new = (
            with_features(x.tokenize(tokenizer), None, frozen.encode) for x in (source, target)
        )
        views = Views.of(known, a.num_layers)
        truth = memberships(source.labels, len(whole.label_names)).astype(np.float32)
        found = dense_ridge(views(known), truth, np.ones(len(truth), np.float32), 1)[1]
        right = alike(likeliest(found, whole.multi_label), source.labels)
        return float(np.linalg.norm(views(new).mean(0))), right

    (far, before), (near, after) = tried(whole), tried(start)
    if near >= far or paired_gain(before, after)["high"] < 0:
        return whole
    _log.info(
        "The ends of the texts look like boilerplate, so it reads their first %d tokens.", length
    )
    return start


def _sample(part: Part) -> Part:
    rows = part.distinct().rows
    return part._replace(
        rows=sample(rows, part.inventory.hashes, min(_MOST_TEXTS, len(rows) // 2), 0)
    )
