"""What results.json holds. The test texts' labels are read here, and choose nothing."""

from typing import Any

import numpy as np

from dadee_jax.base.tables import Rows
from dadee_jax.evaluation.answers import alike, confidence, confidence_in, is_known, likeliest
from dadee_jax.evaluation.distance import a_distances
from dadee_jax.evaluation.intervals import paired_gain
from dadee_jax.evaluation.scores import class_shares, score
from dadee_jax.exits.outputs import ExitOutputs
from dadee_jax.exits.rules import FULL_DEPTH, ExitPolicy
from dadee_jax.exits.selection import BRIEFLY, score_rule, scores_by_domain, tradeoffs
from dadee_jax.fitting.fit import MODELS, Fit, one_blas_thread
from dadee_jax.fitting.registry import find_method, method_options
from dadee_jax.reports import classifier_report as report
from dadee_jax.run_folder.layout import FORMAT_VERSION

Json = dict[str, Any]


def results_of(fitted: Fit) -> Json:
    with one_blas_thread():
        return _results(fitted)


def _results(fitted: Fit) -> Json:
    config, corpus, store = fitted.config, fitted.corpus, fitted.store
    done = store.summary("exit")
    assert done is not None
    priors = [] if corpus.class_priors is None else corpus.class_priors.tolist()
    stated = zip(config.label_names, priors, strict=False)
    return {
        "format_version": FORMAT_VERSION,
        "task": "classification",
        "method": fitted.settings.method,
        "seed": fitted.settings.seed,
        "backbone": config.backbone,
        "num_layers": config.num_layers,
        "early_exits": config.early_exits,
        "first_exit": config.first_exit,
        "reading": {"max_length": config.max_length, "truncation": config.truncation},
        "test_domain": "source" if corpus.tests_on_source else "target",
        "label_names": config.label_names,
        "multi_label": config.multi_label,
        "devices": store.devices.describe(),
        "data": {
            part: {"examples": len(tokens), "truncated_share": tokens.truncated_share}
            for part, tokens in fitted.tokens.items()
        },
        "test_texts_seen_in_training": corpus.seen_test_texts,
        "sampled": corpus.sampled,
        "stated_class_shares": {name: x for name, x in stated if not np.isnan(x)} or None,
        "training": {stage: store.summary(stage) for stage in MODELS},
        "exit_rule": done["rules"]["adapt"],
        "calibration": done.get("calibration"),
        "source_validation": done["source_validation"],
        "source": _source_scores(fitted) if corpus.has_source else None,
        "target": _target_scores(fitted),
        "a_distance": _a_distances(fitted),
        **(_domain_results(fitted) if config.domains else {}),
    }


def answers_of(fitted: Fit, before: ExitOutputs, after: ExitOutputs) -> dict[str, Any]:
    """For each way of answering, each text's class and the layers that it runs."""
    config, settings = fitted.config, fitted.settings
    probabilities, exits = after.under(fitted.rule())
    every_layer = np.full(len(exits), config.num_layers)
    ways = {
        "unadapted": (before.answers, every_layer),
        "final_layer": (after.answers, every_layer),
        "early_exit": (likeliest(probabilities, config.multi_label), exits + config.first_exit),
    }
    if not fitted.corpus.has_source:
        del ways["unadapted"]
    if online_exits := find_method(settings.method).online_exits:
        exits = online_exits(after.probabilities, method_options(settings), settings.seed)
        answers = after.logits[np.arange(len(exits)), exits].argmax(-1)
        ways["online"] = answers, exits + config.first_exit
    return ways


def example_tables(fitted: Fit) -> dict[str, Rows]:
    """A few telling test texts for the report, under their headings."""
    before, after = _on_test(fitted)
    probabilities, exits = after.under(fitted.rule())
    early = likeliest(probabilities, fitted.config.multi_label)
    answers = report.TargetAnswers(
        *(before.answers, after.answers, early, exits + fitted.config.first_exit),
        *(confidence_in(early, probabilities), fitted.corpus.test_labels),
    )
    picks, test = report.pick_examples(answers), fitted.corpus.target_test
    rows = sorted({row for picked in picks.values() for row in picked})
    found = test.inventory.select(test.rows[np.array(rows)])
    texts = {row: " | ".join(filter(None, x[:2])) for row, x in zip(rows, found, strict=True)}
    names = fitted.config.label_names
    return {title: report.example_table(x, texts, answers, names) for title, x in picks.items()}


def _on_test(fitted: Fit) -> list[ExitOutputs]:
    return [fitted.outputs(stage, fitted.corpus.target_test) for stage in MODELS]


def _target_scores(fitted: Fit) -> Json:
    config, labels, (before, after) = fitted.config, fitted.corpus.test_labels, _on_test(fitted)

    def scored(predicted: np.ndarray, layers: np.ndarray) -> Json:
        return score(predicted, layers, after.answers, labels, config, after.lengths)

    def by_layer(outputs: ExitOutputs, measure: str) -> list[float]:
        every_layer = np.full(len(outputs.logits), config.num_layers)
        return [
            scored(x, every_layer)[measure]
            for x in map(outputs.answers_at, range(len(config.depths)))
        ]

    results = {
        "unadapted": None,
        **{way: scored(*x) for way, x in answers_of(fitted, before, after).items()},
        "adaptation_gain": None,
        "accuracy_by_layer": None,
        "agreement_by_layer": by_layer(after, "agreement") if config.early_exits else None,
        **tradeoffs(config, fitted.rule(), before, after, labels),
    }
    if labels is not None and fitted.corpus.has_source:
        right = (alike(x.answers, labels)[is_known(labels)] for x in (before, after))
        results["adaptation_gain"] = paired_gain(*right)
    if labels is not None and config.early_exits:
        both = {"unadapted": before, "adapted": after}
        measure = "micro_f1" if config.multi_label else "accuracy"
        results["accuracy_by_layer"] = {name: by_layer(x, measure) for name, x in both.items()}
    return results


def _source_scores(fitted: Fit) -> Json:
    """What the unadapted model shows without target labels."""
    part, names = fitted.corpus.source_validation.distinct(), fitted.config.label_names
    both = fitted.outputs("source", part), _on_test(fitted)[0]
    sure = (confidence(x.probabilities[:, -1], x.multi_label) for x in both)
    uncertainties, labels = (float(1 - x.mean()) for x in sure), fitted.corpus.labels_of(part)
    priors, keys = class_shares(labels, len(names)).tolist(), ("accuracy", "micro_f1", "macro_f1")
    return {
        **score_rule(fitted.config, FULL_DEPTH, both[0], labels, keys),
        "class_shares": dict(zip(names, priors, strict=True)),
        **dict(zip(("doubt", "doubt_on_target"), uncertainties, strict=True)),
    }


def _a_distances(fitted: Fit) -> dict[str, list[float | None]]:
    def of(stage: str) -> list[float | None]:
        parts = fitted.corpus.source_validation, fitted.corpus.target_test
        return a_distances(*(fitted.outputs(stage, part).features for part in parts))

    if fitted.corpus.tests_on_source or not fitted.corpus.has_source:
        return {"unadapted": [], "adapted": []}
    unadapted, (before, after) = of("source"), _on_test(fitted)
    has_moved = not fitted.config.frozen and after is not before
    return {"unadapted": unadapted, "adapted": of("adapt") if has_moved else unadapted}


def _domain_results(fitted: Fit) -> Json:
    """A domain's test texts are the target's, and are scored both as named and as routed."""
    config, corpus, model, tokens = fitted.config, fitted.corpus, fitted.model(), fitted.tokens
    assert model.router is not None and isinstance(model.rule, ExitPolicy)
    test, validation = tokens["target_test"], corpus.source_validation
    routed = test.in_domains(model.router.route(test))
    on_test = scores_by_domain(config, model.rule, _on_test(fitted)[1], corpus.test_labels)
    on_validation = scores_by_domain(
        config, model.rule, fitted.outputs("adapt", validation), corpus.labels_of(validation)
    )
    thresholds = model.rule.of_domains(np.arange(len(config.domains))).thresholds
    return {
        "tree": vars(config.tree),
        "routing": {
            "own_domain": float(np.mean(routed.domains == test.domains)),
            **score_rule(config, model.rule, model.outputs(routed), corpus.test_labels, BRIEFLY),
        },
        "domains": {
            name: {
                "labelled": int(np.sum(tokens["source_train"].domains == index)),
                "unlabelled": int(np.sum(tokens["target_train"].domains == index)),
                "threshold": thresholds[index].min(1).squeeze().tolist(),
                "source_validation": on_validation.get(name),
                "test": on_test.get(name),
            }
            for index, name in enumerate(config.domains)
        },
    }
