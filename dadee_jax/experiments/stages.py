"""The four stages of a run. Each is skipped when the workdir already holds it."""

import logging
import pathlib
from functools import partial
from typing import Any

from dadee_jax import storage
from dadee_jax.analysis.report import render_report
from dadee_jax.data.batches import Labelled
from dadee_jax.data.corpus import Corpus
from dadee_jax.experiments import evaluation
from dadee_jax.experiments.backbone import Backbone
from dadee_jax.experiments.folder import FORMAT_VERSION
from dadee_jax.experiments.workdir import Workdir, on_leader
from dadee_jax.inference.rules import rule_from_json, rule_to_json
from dadee_jax.methods.context import Context
from dadee_jax.methods.registry import find_method, method_options
from dadee_jax.methods.source import source_task
from dadee_jax.models.classifier import Params
from dadee_jax.settings import Settings
from dadee_jax.training.checkpoints import load_weights, save_weights
from dadee_jax.training.devices import Devices
from dadee_jax.training.loop import Loop, Task
from dadee_jax.training.metrics import MetricsLog

_log = logging.getLogger(__name__)
_PARTS = ("source_train", "source_validation", "target_train", "target_test")
_UNTRAINED = {"steps": 0, "chosen_step": 0, "seconds": 0.0}


class Stages:
    def __init__(
        self,
        settings: Settings,
        corpus: Corpus,
        backbone: Backbone,
        work: Workdir,
        devices: Devices,
        log: MetricsLog,
        cache: pathlib.Path,
    ) -> None:
        self._settings, self._corpus, self._backbone = settings, corpus, backbone
        self._work, self._folder, self._devices, self._log = work, work.folder, devices, log
        with storage.writing(cache):
            self._tokens = {
                part: getattr(corpus, part).tokenize(backbone.text_encoder, cache)
                for part in _PARTS
            }
        self._validation = Labelled(
            self._tokens["source_validation"], corpus.source_validation.labels
        )
        _log.info(
            "Cut to %d tokens: %.0f%% of the source texts and %.0f%% of the target texts.",
            settings.model.max_length,
            *(
                100 * self._tokens[part].truncated.mean()
                for part in ("source_train", "target_train")
            ),
        )
        self._context = Context(
            settings=settings,
            classifier=backbone.card.classifier(settings.model.remat),
            devices=devices,
            source=Labelled(self._tokens["source_train"], corpus.source_train.labels),
            target=self._tokens["target_train"],
            validate=partial(
                evaluation.validation_scores, backbone.card, devices, self._validation
            ),
        )

    def run(self) -> dict[str, Any]:
        self._source()
        self._adapt()
        for stage in ("source", "adapt"):
            if not self._settings.checkpoint.keep_optimizer_state:
                on_leader(storage.remove, self._folder.progress(stage))
        models = {"source": self._weights("source")}
        models["adapt"] = self._weights("adapt") if self._adapts else models["source"]
        self._exit(models)
        return self._evaluate(models)

    @property
    def _adapts(self) -> bool:
        return self._settings.adapt.total_steps(len(self._context.source.tokens)) > 0

    def _source(self) -> None:
        if self._work.is_finished("source"):
            self._backbone.take_weights()
        elif self._settings.source.run:
            self._keep("source", self._backbone.take_weights(), _UNTRAINED)
        else:
            self._train("source", source_task(self._context, self._backbone.take_weights))

    def _adapt(self) -> None:
        if self._work.is_finished("adapt"):
            return
        if not self._adapts:
            self._keep("adapt", self._weights("source"), _UNTRAINED)
            return
        make_task = find_method(self._settings.method).adaptation_task
        self._train(
            "adapt",
            make_task(self._context, self._weights("source"), method_options(self._settings)),
        )

    def _exit(self, models: dict[str, Params]) -> None:
        if self._work.is_finished("exit"):
            return
        grid_of = partial(
            evaluation.validation_grid, self._backbone.card, self._devices, self._validation
        )
        thresholds = self._settings.exit.thresholds
        grids = {"source": grid_of(models["source"], thresholds)}
        grids["adapt"] = grid_of(models["adapt"], thresholds) if self._adapts else grids["source"]
        rules = {
            stage: rule_to_json(evaluation.best_threshold(grid, self._settings.train.select_by))
            for stage, grid in grids.items()
        }
        on_leader(storage.write_json, self._folder.exit_rule, rules)
        self._work.finish("exit", {"source_validation": grids})

    def _evaluate(self, models: dict[str, Params]) -> dict[str, Any]:
        card, corpus, done = self._backbone.card, self._corpus, self._work.manifest["stages"]
        rule = storage.read_json(self._folder.exit_rule)["adapt"]
        test = self._tokens["target_test"]
        results = {
            "format_version": FORMAT_VERSION,
            "task": "classification",
            "method": self._settings.method,
            "seed": self._settings.seed,
            "backbone": card.backbone,
            "num_layers": card.architecture.num_layers,
            "label_names": card.label_names,
            "devices": self._devices.describe(),
            "data": {
                part: {"examples": len(tokens), "truncated_share": float(tokens.truncated.mean())}
                for part, tokens in self._tokens.items()
            },
            "test_texts_seen_in_training": corpus.seen_test_texts,
            "training": {stage: {key: done[stage][key] for key in _UNTRAINED} for stage in models},
            "exit_rule": rule,
            "source_validation": done["exit"]["source_validation"],
            "target": evaluation.target_scores(
                card, self._devices, models, rule_from_json(rule), test, corpus.test_labels
            ),
        }
        on_leader(storage.write_text, self._folder.report, render_report(results))
        self._work.finish("evaluate", {})
        return results

    def _train(self, stage: str, task: Task) -> None:
        # The loop, and with it the optimiser state, is gone before the weights are written.
        trained = Loop(
            stage, task, self._folder.progress(stage), self._log, self._devices, self._settings
        ).run()
        self._keep(stage, *trained)

    def _keep(self, stage: str, weights: Params, summary: dict[str, Any]) -> None:
        save_weights(self._folder.weights(stage), weights)
        self._work.finish(stage, summary)

    def _weights(self, stage: str) -> Params:
        return load_weights(self._folder.weights(stage), self._devices)
