"""One fit's settings, texts and store, and the models that its finished stages give."""

import dataclasses
import functools
import logging
import time
from collections.abc import Callable

import numpy as np

from dadee_jax.assembly.model import JaxModel, build_classifier
from dadee_jax.data.corpus import Corpus
from dadee_jax.data.parts import Part
from dadee_jax.data.tokens import Tokens
from dadee_jax.engine.compile_cache import enable_compile_cache
from dadee_jax.engine.frozen import Encoded, FrozenEncoder
from dadee_jax.engine.full_pass import ANALYSED_TEXTS
from dadee_jax.exits.outputs import ExitOutputs
from dadee_jax.exits.rules import FULL_DEPTH, StoredRule, rule_from_json
from dadee_jax.fitting.backbone import prepare_backbone
from dadee_jax.fitting.language import with_backbone
from dadee_jax.fitting.recipe import RECIPE, Recipe
from dadee_jax.fitting.registry import find_method, method_options, with_method_defaults
from dadee_jax.fitting.store import Store
from dadee_jax.models.classifier import Params
from dadee_jax.models.pretrained import load_encoder
from dadee_jax.settings import Settings
from dadee_jax.training.context import Context
from dadee_jax.training.inputs import Inputs
from dadee_jax.training.loop import Task
from dadee_jax.training.method import Trained
from dadee_jax.training.texts import Texts, with_features

_log = logging.getLogger(__name__)
MODELS = ("source", "adapt")  # The stages that end in a model.
UNTRAINED = {"steps": 0, "chosen_step": 0, "seconds": 0.0}  # The summary of a stage without work.

Passes = dict[tuple[str, bytes], ExitOutputs]  # One model's full passes, by the texts.


class Job:
    """Making one loads and checks all that can fail, and trains nothing."""

    def __init__(
        self,
        settings: Settings,
        corpus: Corpus,
        store: Store,
        source_passes: Passes | None = None,
        recipe: Recipe = RECIPE,
    ) -> None:
        enable_compile_cache()
        self.settings = with_backbone(with_method_defaults(settings), corpus)
        self.corpus, self.store, self.recipe = corpus, store, recipe
        self.method, self.options = find_method(settings.method), method_options(settings)
        own_folder = store.folder if store.summary("source") else None
        self.backbone = prepare_backbone(
            self.settings, corpus, own_folder, store.devices, recipe.reading
        )
        self.config = self.backbone.model_config
        self.classifier = build_classifier(self.config, settings.model.remat, in_training=True)
        store.begin(corpus, self.backbone)

        self.tokens = {name: self.tokenize(part) for name, part in corpus.parts().items()}
        _log.info(
            f"Cut to {self.config.most_tokens:,} tokens: "
            f"{self.tokens['source_train'].truncated_share:.0%} of the source texts and "
            f"{self.tokens['target_train'].truncated_share:.0%} of the target texts."
        )
        self.inputs = self.inputs_encoded_by(lambda tokens: self.pretrained.encode(tokens))
        self._models: dict[str, JaxModel] = {}
        self._passes = {"source": {} if source_passes is None else source_passes, "adapt": {}}

    def inputs_encoded_by(self, encode: Callable[[Tokens], Encoded]) -> Inputs:
        """The texts to learn from, whose features `encode` gives if they are asked for."""
        corpus, tokens = self.corpus, self.tokens
        num_classes, nothing = len(corpus.label_names), tokens["source_train"].subset(np.arange(0))
        no_labels = self.config.label_space.unknown(0, num_classes)
        voted = [tokens[name] for name in tokens if name.startswith("weak_labels")]

        def texts(own: Tokens, labels: np.ndarray | None = None) -> Texts:
            return with_features(own, labels, encode)

        return Inputs(
            num_classes=num_classes,
            num_layers=self.config.num_layers,
            source=texts(tokens["source_train"], corpus.labels_of(corpus.source_train)),
            validation=texts(
                tokens["source_validation"], corpus.labels_of(corpus.source_validation)
            ),
            target=texts(tokens["target_train"]),
            target_labelled=texts(
                tokens.get("target_labelled", nothing),
                corpus.few_labels.labels if corpus.few_labels else no_labels,
            ),
            voted=texts(functools.reduce(Tokens.joined, voted, nothing)),
            label_space=self.config.label_space,
            paths=self.config.paths,
            votes=corpus.votes,
            class_priors=corpus.class_priors,
            sample_weights=corpus.weights_of(corpus.source_train),
            validation_weights=corpus.weights_of(corpus.source_validation),
            none_class=corpus.none_class,
            class_weighting=self.settings.train.class_weights,
        )

    @functools.cached_property
    def context(self) -> Context:
        return Context(
            settings=self.settings,
            classifier=self.classifier,
            devices=self.store.devices,
            source=self.inputs.source,
            target=self.inputs.target,
            validation=self.inputs.validation,
            mask_id=self.backbone.special_id("mask_token"),
            sample_weights=self.inputs.sample_weights,
        )

    @functools.cached_property
    def pretrained(self) -> FrozenEncoder:
        """A frozen model's encoder is the backbone that the job holds, so no network is needed."""
        if self.config.frozen:
            encoder = self.backbone.take_weights()["encoder"]
        else:
            encoder = load_encoder(self.settings.model.reference, self.config.architecture)
        devices = self.store.devices
        return FrozenEncoder(self.classifier, devices.put_state(encoder), devices)

    def freeze(self, encoder: Params) -> None:
        """From now on, every feature comes from this encoder in place of the backbone's."""
        self.pretrained = dataclasses.replace(self.pretrained, weights=encoder)
        self.inputs = self.inputs_encoded_by(self.pretrained.encode)

    def run_stage(self, stage: str, make_work: Callable[[], Task | Trained]) -> None:
        """Does a stage's work, in the training loop if it takes steps, and stores the result."""
        started = time.monotonic()
        if not isinstance(work := make_work(), Trained):
            work = self.store.train(stage, work)
        summary = {"seconds": time.monotonic() - started} | work.summary
        self.store.finish(stage, summary, work.weights)
        self.store.tidy()

    def keep_source_model(self) -> None:
        """Ends adaptation with the model of the source stage."""
        self.store.finish("adapt", UNTRAINED, self.store.weights("source"))
        self.store.tidy()

    def tokenize(self, part: Part) -> Tokens:
        tokens = part.tokenize(self.backbone.text_tokenizer, self.store.token_cache)
        return tokens.in_domains(part.domains_in(self.config.domains).clip(0))

    def rule(self, stage: str = "adapt") -> StoredRule:
        done = self.store.summary("exit")
        return rule_from_json(done["rules"][stage]) if done else FULL_DEPTH

    def model(self, stage: str = "adapt") -> JaxModel:
        """The weights stay in memory, so this is only for after training."""
        return dataclasses.replace(self._model(stage), stage=stage, rule=self.rule(stage))

    def outputs(self, stage: str, part: Part) -> ExitOutputs:
        """A full pass. No model reads the same texts twice."""
        passes = self._passes[self.weights_of(stage)]
        if (key := (part.inventory.text_fingerprint, part.rows.tobytes())) not in passes:
            passes[key] = self._model(stage).outputs(self.tokenize(part), ANALYSED_TEXTS)
        return passes[key]

    def on_validation(self, stage: str) -> ExitOutputs:
        """A full pass over source validation that may be scored, though the model learnt it."""
        outputs = self.outputs(stage, self.corpus.source_validation)
        if not self.config.frozen:
            return outputs
        held_out = self.store.kept("held_out")
        # Before format version 5, the unadapted model itself was the fit without these texts.
        unadapted = self.outputs("source", self.corpus.source_validation).logits[:, -1]
        logits = unadapted if held_out is None else held_out["logits"]
        if stage == "adapt":
            return outputs.as_if_unseen(logits)
        return outputs._replace(logits=np.concatenate([outputs.logits[:, :-1], logits[:, None]], 1))

    def weights_of(self, stage: str) -> str:
        """The source's, if fine-tuning had nothing to adapt or the guard kept the source model."""
        summary = self.store.summary(stage) or UNTRAINED
        has_own_student = self.config.frozen and self.corpus.has_source
        return stage if summary["chosen_step"] or has_own_student else "source"

    def _model(self, stage: str) -> JaxModel:
        if (name := self.weights_of(stage)) not in self._models:
            params, summary = self.store.weights(name), self.store.summary(name) or {}
            if self.config.frozen:  # Both models share one copy of the encoder.
                params["encoder"] = self.pretrained.weights
            self._models[name] = JaxModel(
                model_config=self.config.of_stage(summary),
                stage=name,
                text_tokenizer=self.backbone.text_tokenizer,
                rule=FULL_DEPTH,
                router=self.backbone.router,
                params=params,
                devices=self.store.devices,
                in_training=True,
            )
        return self._models[name]
