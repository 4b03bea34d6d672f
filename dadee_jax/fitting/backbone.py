"""Where a run's first weights and tokenizer come from: a backbone, or an earlier run."""

import dataclasses
import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from dadee_jax.base import storage
from dadee_jax.base.errors import InputError
from dadee_jax.data.corpus import Corpus
from dadee_jax.data.splits import sample
from dadee_jax.data.tokens import TextTokenizer, Tokens
from dadee_jax.engine.devices import Devices
from dadee_jax.engine.weights import load_weights
from dadee_jax.exits.calibration import check_exit_settings
from dadee_jax.fitting.language import check_readable
from dadee_jax.fitting.reading import ReadingRecipe, with_reading
from dadee_jax.fitting.registry import find_method, model_spec
from dadee_jax.models import pretrained
from dadee_jax.models.classifier import Params
from dadee_jax.models.conventions import usual_pooling, usual_prefix
from dadee_jax.run_folder.configs import ModelConfig
from dadee_jax.run_folder.layout import RunFolder
from dadee_jax.run_folder.provenance import STAGE_VERSIONS
from dadee_jax.settings import Settings
from dadee_jax.teachers.entailment import check_model
from dadee_jax.training.dropout_rate import with_dropout
from dadee_jax.training.workdir import warn_if_other_code
from dadee_jax.tree.related import arrange, given_tree
from dadee_jax.tree.text_router import TextRouter

_log = logging.getLogger(__name__)
_TEXTS_A_DOMAIN = 1000  # The texts of each file to which a domain's Gaussian is fitted.


@dataclasses.dataclass(frozen=True)
class Backbone:
    model_config: ModelConfig
    text_tokenizer: TextTokenizer
    tokenizer_config: dict[str, Any]
    # Hands over the weights, once, so that their memory is freed when training has a copy.
    take_weights: Callable[[], Params] = dict
    router: TextRouter | None = None

    def special_id(self, name: str) -> int | None:
        token = self.tokenizer_config.get(name) or ""
        text = token["content"] if isinstance(token, dict) else token
        return self.text_tokenizer.backend.token_to_id(text)


def checked_backbone(
    settings: Settings, corpus: Corpus, stored: RunFolder | None = None, is_own: bool = False
) -> Backbone:
    """All but the weights, from the backbone or from the run `stored`, which may be this one."""
    model, plan = settings.model, model_spec(settings)
    length, truncation = model.max_length, _truncation(settings, corpus)
    if stored is None:
        architecture = pretrained.load_architecture(model.reference)
        tokenizer, tokenizer_config = pretrained.load_tokenizer(model.reference, architecture)
        pooling, prefix = conventions(settings)
    else:  # So a resume after the source stage needs no network.
        earlier = stored.read_model_config()
        architecture, tokenizer = earlier.architecture, stored.read_tokenizer()
        tokenizer_config = storage.read_json(stored.tokenizer_config)
        pooling, prefix = earlier.pooling, earlier.prefix
        if model.truncation == "auto":
            length, truncation = min(length, earlier.max_length), earlier.truncation
    architecture = with_dropout(architecture, model.dropout)
    model_config = ModelConfig(
        backbone=model.name,
        architecture=dataclasses.replace(architecture, adapter_width=plan.adapter_width),
        label_names=corpus.label_names,
        pairs=corpus.has_pairs,
        pooling=pooling,
        max_length=length,
        truncation=truncation,
        dtype=model.dtype,
        early_exits=plan.early_exits,
        frozen=plan.frozen,
        prefix=prefix,
        domains=corpus.domain_names,
        domain_column=settings.domain_column,
        multi_label=corpus.multi_label,
        lists_rare_words=is_own and earlier.lists_rare_words,
    )
    backbone = Backbone(model_config, model_config.text_tokenizer(tokenizer), tokenizer_config)
    _check(settings, corpus, backbone)
    return backbone


def prepare_backbone(
    settings: Settings,
    corpus: Corpus,
    own: RunFolder | None,
    devices: Devices,
    reading: ReadingRecipe,
) -> Backbone:
    """Loads and checks all that can fail. `own` is the run's folder, if it has a source model."""
    model, stored = settings.model, own or _earlier_run(settings, corpus)
    backbone = checked_backbone(settings, corpus, stored, is_own=own is not None)
    model_config, tokenizer = backbone.model_config, backbone.text_tokenizer.backend
    tree = given_tree(model.tree, corpus.domain_names)
    if corpus.descriptions and own is None:
        check_model(settings.teacher.model)
    if stored is None:
        architecture = model_config.architecture
        weights = [{"encoder": pretrained.load_encoder(model.reference, architecture)}]
    else:
        weights = [load_weights(stored.weights("source"), devices)]
    backbone = dataclasses.replace(backbone, take_weights=weights.pop)
    if model.truncation == "auto" and stored is None:
        model_config = with_reading(
            model_config, tokenizer, weights[0]["encoder"], corpus, devices, reading
        )
        reader = model_config.text_tokenizer(tokenizer)
        backbone = dataclasses.replace(backbone, model_config=model_config, text_tokenizer=reader)
    if not corpus.domain_names:
        return backbone
    if stored is None:
        words = np.asarray(weights[0]["encoder"]["embeddings"]["words"])
        tree, router = arrange(_domain_samples(corpus, backbone.text_tokenizer), words, tree)
        backbone = dataclasses.replace(backbone, router=router)
    else:
        earlier = stored.read_model_config()
        backbone = dataclasses.replace(backbone, router=stored.read_text_router(earlier))
        tree = earlier.tree
    return dataclasses.replace(backbone, model_config=dataclasses.replace(model_config, tree=tree))


def _truncation(settings: Settings, corpus: Corpus) -> str:
    """With "auto", as much of a text as the model can read."""
    asked, can_chunk = (
        settings.model.truncation,
        model_spec(settings).frozen and not corpus.has_pairs,
    )
    if asked == "chunks" and not can_chunk:
        raise InputError("model.truncation=chunks needs the method probe, and single texts.")
    if asked != "auto":
        return asked
    return "chunks" if can_chunk else "head_tail"


def _domain_samples(corpus: Corpus, tokenizer: TextTokenizer) -> dict[str, Tokens]:
    texts: dict[str, list[Any]] = {name: [] for name in corpus.domain_names}
    for part in corpus.trained_parts:
        domains = part.domains_in(corpus.domain_names)
        for index, found in enumerate(texts.values()):
            rows = sample(part.rows[domains == index], part.inventory.hashes, _TEXTS_A_DOMAIN, 0)
            found += (x.texts for x in part._replace(rows=rows).examples())
    return {name: tokenizer.encode(found) for name, found in texts.items()}


def conventions(settings: Settings) -> tuple[str, str]:
    """The pooling and the prefix, with the backbone's own where the config leaves them open."""
    model = settings.model
    prefix = usual_prefix(model.reference) if model.prefix is None else model.prefix
    if (pooling := model_spec(settings).pooling or model.pooling) == "auto":
        pooling = usual_pooling(model.reference, prefix)
    return pooling, prefix


def _check(settings: Settings, corpus: Corpus, backbone: Backbone) -> None:
    model, config = settings.model, backbone.model_config
    tokenizer = backbone.text_tokenizer.backend
    shortest = len(tokenizer.encode(config.prefix, "" if config.pairs else None)) + 1 + config.pairs
    if not shortest <= model.max_length <= config.architecture.max_length:
        raise InputError(
            f"model.max_length must be from {shortest} to {config.architecture.max_length} "
            f"for {model.name}, not {model.max_length}."
        )
    check_exit_settings(settings.exit, config, "exit.")
    method = find_method(settings.method)
    if method.needs_mask_token and backbone.special_id("mask_token") is None:
        raise InputError(f"{settings.method} masks words, and {model.name} has no mask token.")
    check_readable(model.name, tokenizer, backbone.special_id("unk_token"), corpus, config.frozen)


def _earlier_run(settings: Settings, corpus: Corpus) -> RunFolder | None:
    if not settings.source.run:
        return None
    earlier = RunFolder(settings.source.run)
    manifest = earlier.read_manifest()
    if "source" not in manifest.get("stages", {}):
        raise InputError(f"source.run is {earlier.path}, which has no finished source stage.")
    model_config, plan = earlier.read_model_config(), model_spec(settings)
    pooling, prefix = conventions(settings)
    for what, theirs, ours in (
        ("model.name", model_config.backbone, settings.model.name),
        ("model.pooling", model_config.pooling, pooling),
        ("model.prefix", model_config.prefix, prefix),
        ("a frozen encoder", model_config.frozen, plan.frozen),
        ("early exits", model_config.early_exits, plan.early_exits),
        ("the adapter width", model_config.architecture.adapter_width, plan.adapter_width),
        ("several labels a text", model_config.multi_label, corpus.multi_label),
        ("the labels", model_config.label_names, corpus.label_names),
    ):
        if theirs != ours:
            raise InputError(f"source.run has {what} {theirs!r}, but this run has {ours!r}.")
    warn_if_other_code("source", manifest["stages"]["source"], STAGE_VERSIONS["source"], earlier)
    config = manifest["config"]
    if (manifest["data"]["source"], config["seed"], config["source"]["validation_share"]) != (
        corpus.fingerprints["source"],
        settings.seed,
        settings.source.validation_share,
    ):
        _log.warning(
            "source.run had other source data or another seed, so its model may have trained on "
            "this run's validation texts, which choose the threshold."
        )
    return earlier
