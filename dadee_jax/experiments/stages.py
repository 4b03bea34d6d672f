"""The four stages of a run. Each is skipped when the workdir already holds it."""

import logging
import pathlib
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from dadee_jax import storage
from dadee_jax.analysis import distance
from dadee_jax.analysis.page import Rows
from dadee_jax.analysis.report import Answers, example_table, pick_examples, render_report
from dadee_jax.data.batches import Labelled
from dadee_jax.data.corpus import Corpus
from dadee_jax.experiments import evaluation, guard
from dadee_jax.experiments.backbone import Backbone
from dadee_jax.experiments.folder import FORMAT_VERSION
from dadee_jax.experiments.passes import Pass
from dadee_jax.experiments.workdir import Workdir, on_leader
from dadee_jax.inference.calibration import calibrate
from dadee_jax.inference.rules import StoredRule, Threshold, rule_from_json, rule_to_json
from dadee_jax.methods.context import Context
from dadee_jax.methods.method import RuleEvidence
from dadee_jax.methods.registry import find_method, method_options
from dadee_jax.models.classifier import Params
from dadee_jax.settings import Settings
from dadee_jax.training.checkpoints import load_weights, save_weights
from dadee_jax.training.devices import Devices
from dadee_jax.training.loop import Loop, Task
from dadee_jax.training.metrics import MetricsLog

_log = logging.getLogger(__name__)
_MODELS = ("source", "adapt")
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
        self._method, self._options = find_method(settings.method), method_options(settings)
        self._card = backbone.card
        self._models: dict[str, Params] = {}
        self._passes: dict[tuple[str, str], Pass] = {}
        with storage.writing(cache):
            self._tokens = {
                name: part.tokenize(backbone.text_encoder, cache)
                for name, part in corpus.parts().items()
            }
        validation = Labelled(self._tokens["source_validation"], corpus.source_validation.labels)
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
            classifier=self._card.classifier(settings.model.remat),
            devices=devices,
            source=Labelled(self._tokens["source_train"], corpus.source_train.labels),
            target=self._tokens["target_train"],
            validation=validation,
            validate=partial(evaluation.validation_scores, self._card, devices, validation),
            mask_id=backbone.mask_id,
        )

    def run(self) -> dict[str, Any]:
        self.train_source()
        self._adapt()
        on_leader(storage.remove, self._folder.weights("prepare").parent)
        on_leader(storage.remove, self._folder.candidates)
        if not self._settings.checkpoint.keep_optimizer_state:
            on_leader(storage.remove, self._folder.progress("adapt"))
        self._exit()
        return self._evaluate()

    def train_source(self) -> None:
        if self._work.is_finished("source"):
            self._backbone.take_weights()
        elif self._settings.source.run:
            self._keep("source", self._backbone.take_weights(), _UNTRAINED)
        else:
            task = self._method.source_task(self._context, self._backbone.take_weights)
            self._keep("source", *self._train("source", task))
        if not self._settings.checkpoint.keep_optimizer_state:
            on_leader(storage.remove, self._folder.progress("source"))

    @property
    def _is_adapted(self) -> bool:
        """Not if there was nothing to do, or if the guard kept the source model."""
        return bool(self._work.manifest["stages"]["adapt"]["chosen_step"])

    def _adapt(self) -> None:
        if self._work.is_finished("adapt"):
            return
        steps = self._settings.adapt.total_steps(len(self._context.source.tokens))
        if steps == 0 or (make_task := self._method.adaptation_task) is None:
            self._keep("adapt", self._weights("source"), _UNTRAINED)
            return
        start = self._prepare()
        train = self._train_guarded if self._settings.adapt.guard else self._train
        weights, summary = train(
            "adapt", make_task(self._context, self._weights(start), self._options)
        )
        if start == "prepare":
            summary["preparation"] = storage.read_json(self._folder.prepared)
        self._keep("adapt", weights, summary)

    def _prepare(self) -> str:
        """Runs the method's preparation, if any, and names the weights to adapt."""
        if (make_task := self._method.preparation_task) is None:
            return "source"
        if not self._folder.prepared.exists():
            weights, summary = self._train(
                "prepare", make_task(self._context, self._weights("source"), self._options)
            )
            save_weights(self._folder.weights("prepare"), weights)
            on_leader(storage.write_json, self._folder.prepared, summary)
        on_leader(storage.remove, self._folder.progress("prepare"))
        return "prepare"

    def _exit(self) -> None:
        if self._work.is_finished("exit"):
            return
        thresholds = self._settings.exit.thresholds if self._card.early_exits else (1.0,)
        rules, grids, calibration = {}, {}, None
        for stage in _MODELS:
            scored = self._on_validation(stage, [Threshold(t) for t in thresholds])
            grids[stage] = [{"threshold": t, **scored[Threshold(t)]} for t in thresholds]
            rule, calibration = self._choose_rule(stage, list(scored))
            rules[stage] = rule_to_json(rule)
        on_leader(storage.write_json, self._folder.exit_rule, rules)
        self._work.finish("exit", {"source_validation": grids, "calibration": calibration})

    def _choose_rule(
        self, stage: str, thresholds: list[StoredRule]
    ) -> tuple[StoredRule, dict[str, Any] | None]:
        """The rule, and the record of its calibration if there was one."""
        aims = self._settings.exit
        if aims.calibrates:
            unlabelled = self._pass(stage, "target_calibration").probabilities
            return calibrate(unlabelled, self._card.label_names, aims)

        def best(rules: Sequence[StoredRule]) -> StoredRule:
            scored = self._on_validation(stage, rules)
            return evaluation.best_rule(scored, self._settings.train.select_by)

        if self._method.choose_rule is None:
            return best(thresholds), None
        evidence = RuleEvidence(
            best_on_validation=best,
            target_pass=lambda: self._pass(stage, "target_train").probabilities,
            num_layers=self._card.architecture.num_layers,
            seed=self._settings.seed,
        )
        return self._method.choose_rule(evidence, self._options), None

    def _on_validation(
        self, stage: str, rules: Sequence[StoredRule]
    ) -> dict[StoredRule, dict[str, float]]:
        probabilities = self._pass(stage, "source_validation").probabilities
        labels, names = self._corpus.source_validation.labels, self._card.label_names
        return {rule: evaluation.rule_scores(rule, probabilities, labels, names) for rule in rules}

    def _evaluate(self) -> dict[str, Any]:
        card, corpus, done = self._card, self._corpus, self._work.manifest["stages"]
        rule = storage.read_json(self._folder.exit_rule)["adapt"]
        before, after = (self._pass(stage, "target_test").probabilities for stage in _MODELS)
        early = evaluation.early_answers(
            card, self._model("adapt"), rule_from_json(rule), self._tokens["target_test"], after
        )
        answers = evaluation.collect_answers(before, after, early, corpus.test_labels)
        results = {
            "format_version": FORMAT_VERSION,
            "task": "classification",
            "method": self._settings.method,
            "seed": self._settings.seed,
            "backbone": card.backbone,
            "num_layers": card.architecture.num_layers,
            "early_exits": card.early_exits,
            "label_names": card.label_names,
            "devices": self._devices.describe(),
            "data": {
                part: {"examples": len(tokens), "truncated_share": float(tokens.truncated.mean())}
                for part, tokens in self._tokens.items()
            },
            "test_texts_seen_in_training": corpus.seen_test_texts,
            "training": {
                stage: {key: value for key, value in done[stage].items() if key != "code"}
                for stage in _MODELS
            },
            "exit_rule": rule,
            "calibration": done["exit"].get("calibration"),
            "source_validation": done["exit"]["source_validation"],
            "target": evaluation.target_scores(card, answers, before, after),
            "a_distance": self._a_distances(),
        }
        return self._work.conclude(
            results, lambda: render_report(results, self._log.records, self._examples(answers))
        )

    def _a_distances(self) -> dict[str, list[float | None]]:
        def of(stage: str) -> list[float | None]:
            parts = ("source_validation", "target_test")
            return distance.by_layer(*(self._pass(stage, part).features for part in parts))

        unadapted = of("source")
        return {"unadapted": unadapted, "adapted": of("adapt") if self._is_adapted else unadapted}

    def _examples(self, answers: Answers) -> dict[str, Rows]:
        picks, test = pick_examples(answers), self._corpus.target_test
        rows = sorted({row for picked in picks.values() for row in picked})
        found = test.inventory.select(test.rows[np.array(rows)])
        texts = {
            row: " | ".join(filter(None, example[:2]))
            for row, example in zip(rows, found, strict=True)
        }
        names = self._card.label_names
        return {
            name: example_table(picked, texts, answers, names) for name, picked in picks.items()
        }

    def _pass(self, stage: str, part: str) -> Pass:
        key = stage if self._is_adapted else "source", part
        if key not in self._passes:
            classifier, tokens = self._card.classifier(), self._tokens[part]
            self._passes[key] = Pass(classifier, self._model(stage), tokens, self._devices)
        return self._passes[key]

    def _model(self, stage: str) -> Params:
        """Kept in memory, so it is only for after training."""
        stage = stage if self._is_adapted else "source"
        if stage not in self._models:
            self._models[stage] = self._weights(stage)
        return self._models[stage]

    def _train(self, stage: str, task: Task) -> tuple[Params, dict[str, Any]]:
        # The loop, and with it the optimiser state, is gone before the weights are written.
        return Loop(
            stage, task, self._folder.progress(stage), self._log, self._devices, self._settings
        ).run()

    def _train_guarded(self, stage: str, task: Task) -> tuple[Params, dict[str, Any]]:
        """The candidates wait on disk, so that memory holds no more of them than the last."""
        wanted = [] if self._method.anneals else guard.snapshot_steps(task)
        paths = {step: self._folder.candidates / str(step) for step in wanted}
        task = guard.with_snapshots(task, wanted, lambda step, x: save_weights(paths[step], x))
        result, summary = self._train(stage, task)

        def weights(step: int) -> Params:
            if step == summary["chosen_step"]:
                return result
            return load_weights(paths[step], self._devices) if step else self._weights("source")

        # A method with patience may stop early, and its result is its best epoch.
        steps = sorted({0, summary["chosen_step"], *(x for x in paths if x <= summary["steps"])})
        sample = guard.sampled(self._context)
        if task.start_logits:  # The method's own teacher then referees, not a sample's.
            unadapted = guard.recall(sample, task.start_logits)
            teacher = guard.referee(self._context, *task.start_logits)
        else:
            unadapted = guard.examine(sample, 0, weights(0))
            teacher = guard.referee(sample, unadapted.on_validation, unadapted.on_target)
        others = [guard.examine(sample, step, weights(step)) for step in steps[1:]]
        chosen, signals = guard.choose([unadapted, *others], teacher)
        return weights(chosen), summary | {"chosen_step": chosen, "guard": signals}

    def _keep(self, stage: str, weights: Params, summary: dict[str, Any]) -> None:
        save_weights(self._folder.weights(stage), weights)
        self._work.finish(stage, summary)

    def _weights(self, stage: str) -> Params:
        return load_weights(self._folder.weights(stage), self._devices)
