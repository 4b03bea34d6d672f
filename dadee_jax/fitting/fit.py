"""The four stages of a run. Each is skipped when the workdir already holds it."""

import dataclasses
import logging
import pathlib
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from dadee_jax.base import storage
from dadee_jax.base.tables import Rows
from dadee_jax.data.batches import Labelled
from dadee_jax.data.corpus import Corpus
from dadee_jax.data.tokens import Tokens
from dadee_jax.engine.devices import Devices
from dadee_jax.engine.full_pass import ANALYSED_TEXTS, full_pass
from dadee_jax.engine.weights import load_weights, save_weights
from dadee_jax.evaluation import distance
from dadee_jax.exits.calibration import calibrate
from dadee_jax.exits.outputs import ExitOutputs
from dadee_jax.exits.rules import StoredRule, Threshold, rule_from_json, rule_to_json
from dadee_jax.exits.selection import best_rule, score_rule
from dadee_jax.fitting import guard
from dadee_jax.fitting.backbone import Backbone
from dadee_jax.fitting.domains import calibrate_domains, domain_results
from dadee_jax.fitting.passes import Passes
from dadee_jax.fitting.registry import find_method, method_options
from dadee_jax.fitting.results import (
    collect_answers,
    early_answers,
    online_answers,
    source_scores,
    target_scores,
)
from dadee_jax.models.classifier import Params, build_classifier
from dadee_jax.reports import classifier_report as report
from dadee_jax.run_folder.layout import FORMAT_VERSION
from dadee_jax.settings import Settings
from dadee_jax.training.context import Context
from dadee_jax.training.loop import Loop, Task
from dadee_jax.training.method import RuleInputs
from dadee_jax.training.metrics import MetricsLog
from dadee_jax.training.workdir import Workdir, on_leader

_log = logging.getLogger(__name__)
_MODELS = ("source", "adapt")
_ON_VALIDATION = ("accuracy", "macro_f1", "speedup")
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
        passes: Passes,
    ) -> None:
        self._settings, self._corpus, self._backbone = settings, corpus, backbone
        self._work, self._folder, self._devices, self._log = work, work.folder, devices, log
        self._method, self._options = find_method(settings.method), method_options(settings)
        self._model_config = backbone.model_config
        self._models: dict[str, Params] = {}
        self._passes = passes
        with storage.writing(cache):
            self._tokens = {
                name: part.tokenize(backbone.text_tokenizer, cache)
                for name, part in corpus.parts().items()
            }
        if names := corpus.domain_names:
            for name, part in corpus.parts().items():
                self._tokens[name] = self._tokens[name].in_domains(part.domains_in(names))
        validation = Labelled(self._tokens["source_validation"], corpus.source_validation.labels)
        source, target = self._tokens["source_train"], self._tokens["target_train"]
        _log.info(
            f"Cut to {settings.model.max_length} tokens: {source.truncated_share:.0%} of the "
            f"source texts and {target.truncated_share:.0%} of the target texts."
        )
        few = corpus.few_labels
        self._context = Context(
            settings=settings,
            classifier=build_classifier(self._model_config, settings.model.remat),
            devices=devices,
            source=Labelled(source, corpus.source_train.labels),
            target=target,
            validation=validation,
            mask_id=backbone.special_id("mask_token"),
            target_shares=corpus.target_shares,
            target_labelled=Labelled(self._tokens["target_labelled"], few.labels) if few else None,
            domains=names,
            tree=self._model_config.tree,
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
        elif self._method.fit is not None:
            self._fit("source", self._devices.put_state(self._backbone.take_weights()))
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
        has_target = len(self._context.target) or self._context.target_labelled
        if steps and has_target and self._method.fit is not None:
            self._fit("adapt", self._weights("source")["encoder"])
            return
        if steps == 0 or (make_task := self._method.adaptation_task) is None:
            self._keep("adapt", self._weights("source"), _UNTRAINED)
            return
        start = self._prepare()
        if self._method.teacher is not None:
            teacher = self._method.teacher(self._context, self._weights("source"), self._options)
            self._context = dataclasses.replace(self._context, teacher=teacher)
        train = self._train_guarded if self._settings.adapt.guard else self._train
        task = make_task(self._context, self._weights(start), self._options)
        weights, summary = train("adapt", task)
        if start == "prepare":
            summary["preparation"] = storage.read_json(self._folder.prepared)
        self._keep("adapt", weights, summary)

    def _fit(self, stage: str, encoder: Params) -> None:
        assert self._method.fit is not None
        started = time.monotonic()
        weights, summary = self._method.fit(self._context, encoder, stage == "adapt")
        self._keep(stage, weights, summary | {"seconds": time.monotonic() - started})

    def _prepare(self) -> str:
        """Runs the method's preparation, if any, and names the weights to adapt."""
        if (make_task := self._method.preparation_task) is None:
            return "source"
        if not self._folder.prepared.exists():
            task = make_task(self._context, self._weights("source"), self._options)
            weights, summary = self._train("prepare", task)
            save_weights(self._folder.weights("prepare"), weights)
            on_leader(storage.write_json, self._folder.prepared, summary)
        on_leader(storage.remove, self._folder.progress("prepare"))
        return "prepare"

    def _exit(self) -> None:
        if self._work.is_finished("exit"):
            return
        thresholds = self._settings.exit.thresholds if self._model_config.early_exits else (1.0,)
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
        exit_settings = self._settings.exit
        if self._model_config.domains:
            held_out = self._tokens["source_validation"]
            if self._corpus.target_calibration:
                held_out = held_out.joined(self._tokens["target_calibration"])
            full = partial(self._probabilities, stage)
            return calibrate_domains(self._model_config, full, held_out, exit_settings)
        if exit_settings.calibrates:
            part = "target_calibration" if self._corpus.target_calibration else "source_validation"
            probabilities, config = self._pass(stage, part).probabilities, self._model_config
            rule, record = calibrate(
                probabilities, config.label_names, exit_settings, config.first_exit
            )
            return rule, record | {"domain": part.partition("_")[0]}

        def best(rules: Sequence[StoredRule]) -> StoredRule:
            scored = self._on_validation(stage, rules)
            return best_rule(scored, self._settings.train.select_by)

        if self._method.choose_rule is None:
            return best(thresholds), None
        inputs = RuleInputs(
            best_on_validation=best,
            target_pass=lambda: self._pass(stage, "target_train").probabilities,
            num_layers=self._model_config.num_layers,
            seed=self._settings.seed,
        )
        return self._method.choose_rule(inputs, self._options), None

    def _on_validation(
        self, stage: str, rules: Sequence[StoredRule]
    ) -> dict[StoredRule, dict[str, float]]:
        probabilities = self._pass(stage, "source_validation").probabilities
        labels, names = self._corpus.source_validation.labels, self._model_config.label_names
        first_exit = self._model_config.first_exit
        scored = {x: score_rule(x, probabilities, labels, names, first_exit) for x in rules}
        return {rule: {key: x[key] for key in _ON_VALIDATION} for rule, x in scored.items()}

    def _evaluate(self) -> dict[str, Any]:
        model_config, corpus, done = self._model_config, self._corpus, self._work.manifest["stages"]
        rule = storage.read_json(self._folder.exit_rule)["adapt"]
        before, after = (self._pass(stage, "target_test").probabilities for stage in _MODELS)
        test = self._tokens["target_test"]
        early = early_answers(model_config, self._model("adapt"), rule_from_json(rule), test, after)
        answers = collect_answers(before, after, early, corpus.test_labels, model_config.first_exit)
        online = online_answers(self._settings, after)
        results = {
            "format_version": FORMAT_VERSION,
            "task": "classification",
            "method": self._settings.method,
            "seed": self._settings.seed,
            "backbone": model_config.backbone,
            "num_layers": model_config.num_layers,
            "early_exits": model_config.early_exits,
            "first_exit": model_config.first_exit,
            "test_domain": "source" if corpus.tests_on_source else "target",
            "label_names": model_config.label_names,
            "devices": self._devices.describe(),
            "data": {
                part: {"examples": len(tokens), "truncated_share": tokens.truncated_share}
                for part, tokens in self._tokens.items()
            },
            "test_texts_seen_in_training": corpus.seen_test_texts,
            "training": {stage: self._work.summary(stage) for stage in _MODELS},
            "exit_rule": rule,
            "calibration": done["exit"].get("calibration"),
            "source_validation": done["exit"]["source_validation"],
            "source": source_scores(
                self._pass("source", "source_validation").probabilities, corpus, before
            ),
            "target": target_scores(model_config, answers, before, after, online),
            "a_distance": self._a_distances(),
        }
        if router := self._backbone.router:
            passes = partial(self._probabilities, "adapt"), partial(self._pass, "adapt")
            inputs = *passes, self._tokens, corpus
            results |= domain_results(model_config, rule_from_json(rule), router, *inputs)
        page = partial(report.render_report, results, self._log.records)
        return self._work.conclude(results, lambda: page(self._examples(answers)))

    def _a_distances(self) -> dict[str, list[float | None]]:
        def of(stage: str) -> list[float | None]:
            parts = ("source_validation", "target_test")
            return distance.a_distances(*(self._pass(stage, part).features for part in parts))

        if self._corpus.tests_on_source:
            return {"unadapted": [], "adapted": []}
        unadapted = of("source")
        has_moved = self._is_adapted and self._method.fit is None
        return {"unadapted": unadapted, "adapted": of("adapt") if has_moved else unadapted}

    def _examples(self, answers: report.TargetAnswers) -> dict[str, Rows]:
        picks, test = report.pick_examples(answers), self._corpus.target_test
        rows = sorted({row for picked in picks.values() for row in picked})
        found = test.inventory.select(test.rows[np.array(rows)])
        texts = {row: " | ".join(filter(None, x[:2])) for row, x in zip(rows, found, strict=True)}
        names = self._model_config.label_names
        return {title: report.example_table(x, texts, answers, names) for title, x in picks.items()}

    def _pass(self, stage: str, part: str) -> ExitOutputs:
        def compute() -> ExitOutputs:
            inputs = self._model(stage), self._tokens[part], self._devices, ANALYSED_TEXTS
            return full_pass(build_classifier(self._model_config), *inputs)

        model = stage if self._is_adapted else "source"
        return self._passes.over(self._corpus.parts()[part], model, compute)

    def _probabilities(self, stage: str, tokens: Tokens) -> np.ndarray:
        classifier = build_classifier(self._model_config)
        return full_pass(classifier, self._model(stage), tokens, self._devices).probabilities

    def _model(self, stage: str) -> Params:
        """Kept in memory, so it is only for after training."""
        stage = stage if self._is_adapted else "source"
        if stage not in self._models:
            self._models[stage] = self._weights(stage)
        return self._models[stage]

    def _train(self, stage: str, task: Task) -> tuple[Params, dict[str, Any]]:
        # The loop, and with it the optimiser state, is gone before the weights are written.
        progress = self._folder.progress(stage)
        return Loop(stage, task, progress, self._log, self._devices, self._settings).run()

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
        chosen, signals = guard.judge(self._context, steps, weights)
        return weights(chosen), summary | {"chosen_step": chosen, "guard": signals}

    def _keep(self, stage: str, weights: Params, summary: dict[str, Any]) -> None:
        save_weights(self._folder.weights(stage), weights)
        self._work.finish(stage, summary)

    def _weights(self, stage: str) -> Params:
        return load_weights(self._folder.weights(stage), self._devices)
