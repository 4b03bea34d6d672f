"""Where a run's first weights and tokenizer come from: a backbone, or an earlier run."""

import dataclasses
import logging
from collections.abc import Callable
from typing import Any

from dadee_jax import storage
from dadee_jax.data.corpus import Corpus
from dadee_jax.data.tokens import TextEncoder
from dadee_jax.errors import InputError
from dadee_jax.experiments.folder import ModelCard, RunFolder
from dadee_jax.experiments.workdir import Workdir, warn_if_other_code
from dadee_jax.models import pretrained
from dadee_jax.models.classifier import Params
from dadee_jax.settings import Settings
from dadee_jax.training.checkpoints import load_weights
from dadee_jax.training.devices import Devices

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Backbone:
    card: ModelCard
    text_encoder: TextEncoder
    tokenizer_config: dict[str, Any]
    # Hands over the weights, once, so that their memory is freed when training has a copy.
    take_weights: Callable[[], Params]


def prepare_backbone(
    settings: Settings, corpus: Corpus, workdir: Workdir, devices: Devices
) -> Backbone:
    """Loads and checks all that can fail, before anything in the workdir is replaced."""
    model, weights = settings.model, []
    stored = workdir.folder if workdir.is_finished("source") else _earlier_run(settings, corpus)
    if stored is None:
        architecture = pretrained.load_architecture(model.name)
        tokenizer, tokenizer_config = pretrained.load_tokenizer(model.name, architecture)
    else:  # So a resume after the source stage needs no network.
        earlier = stored.read_card()
        architecture, tokenizer = earlier.architecture, stored.read_text_encoder(earlier).tokenizer
        tokenizer_config = storage.read_json(stored.tokenizer_config)
    shortest = tokenizer.num_special_tokens_to_add(corpus.has_pairs) + 1 + corpus.has_pairs
    if not shortest <= model.max_length <= architecture.max_length:
        raise InputError(
            f"model.max_length must be from {shortest} to {architecture.max_length} "
            f"for {model.name}, not {model.max_length}."
        )
    if stored is None:
        weights.append(pretrained.load_encoder(model.name, architecture))
    else:
        weights.append(load_weights(stored.weights("source"), devices))
    card = ModelCard(
        backbone=model.name,
        architecture=architecture,
        label_names=corpus.label_names,
        pairs=corpus.has_pairs,
        pooling=model.pooling,
        max_length=model.max_length,
        truncation=model.truncation,
        dtype=model.dtype,
    )
    text_encoder = TextEncoder(tokenizer, model.max_length, model.truncation)
    return Backbone(card, text_encoder, tokenizer_config, weights.pop)


def _earlier_run(settings: Settings, corpus: Corpus) -> RunFolder | None:
    if not settings.source.run:
        return None
    earlier = RunFolder(settings.source.run)
    manifest = earlier.read_manifest()
    if "source" not in manifest.get("stages", {}):
        raise InputError(f"source.run is {earlier.path}, which has no finished source stage.")
    card = earlier.read_card()
    for what, theirs, ours in (
        ("model.name", card.backbone, settings.model.name),
        ("model.pooling", card.pooling, settings.model.pooling),
        ("the labels", card.label_names, corpus.label_names),
    ):
        if theirs != ours:
            raise InputError(f"source.run has {what} {theirs!r}, but this run has {ours!r}.")
    warn_if_other_code("source", manifest["stages"]["source"], earlier)
    config = manifest["config"]
    if (manifest["data"]["source"], config["seed"], config["source"]["validation_share"]) != (
        corpus.fingerprints()["source"],
        settings.seed,
        settings.source.validation_share,
    ):
        _log.warning(
            "source.run had other source data or another seed, so its model may have trained on "
            "this run's validation texts, which choose the threshold."
        )
    return earlier
