"""`dadee evaluate`: a model's scores on a labelled file."""

import logging
from typing import Any

import numpy as np

from dadee_jax.api import read_classifier
from dadee_jax.base.errors import InputError
from dadee_jax.commands.inputs import InputFile, all_rows, once_each
from dadee_jax.data.parts import Part, in_source_classes
from dadee_jax.evaluation.intervals import paired_gain, wilson_interval
from dadee_jax.evaluation.scores import confusion
from dadee_jax.exits.predictor import check_rule
from dadee_jax.exits.rules import FULL_DEPTH, as_rule
from dadee_jax.exits.selection import BRIEFLY, score_rule, scores_by_domain
from dadee_jax.run_folder.layout import RunFolder
from dadee_jax.run_folder.opening import opened

_log = logging.getLogger(__name__)
_MISTAKES_SHOWN = 10


def evaluate_run(
    run: str, stage: str | None, file: InputFile, threshold: float | None
) -> dict[str, Any]:
    with opened(run) as (folder, inside):
        whole, config = all_rows(file.open(folder, "required"), True), folder.read_model_config()
        test = _without_learnt_labels(folder, once_each(whole))
        seen = folder.read_hashes(folder.seen_texts)
        labels = in_source_classes(test, names := config.label_names)
        assert labels is not None
        saved = read_classifier(folder, inside, stage)
        check_rule(rule := as_rule(threshold, saved.rule), config)
        tokens, before = saved.tokenize(test), None
        adaptation = folder.read_manifest().get("stages", {}).get("adapt", {})
        if saved.stage == "adapt" and adaptation.get("chosen_step"):
            before = read_classifier(folder, (), "source").outputs(tokens)
    after = saved.outputs(tokens)
    scores, (at_exit, _) = score_rule(config, rule, after, labels), after.under(rule)
    low, high = wilson_interval(scores["accuracy"], len(labels))
    by_domain = {"domains": scores_by_domain(config, rule, after, labels)} if config.domains else {}
    return {
        "texts": len(labels),
        "accuracy": scores["accuracy"],
        "accuracy_low": low,
        "accuracy_high": high,
        **{key: scores[key] for key in ("macro_f1", "per_class", "speedup")},
        "confusion": confusion(at_exit.argmax(1), labels, names),
        "full_depth": score_rule(config, FULL_DEPTH, after, labels, BRIEFLY),
        "unadapted": before and score_rule(config, FULL_DEPTH, before, labels, BRIEFLY),
        "adaptation_gain": before and paired_gain(*(x.answers == labels for x in (before, after))),
        "texts_seen_in_training": None if seen is None else int(np.isin(test.hashes, seen).sum()),
        **by_domain,
        "mistakes": _confident_mistakes(test, at_exit, labels, names),
    }


def _without_learnt_labels(folder: RunFolder, whole: Part) -> Part:
    if (learnt := folder.read_hashes(folder.labelled_texts)) is None:
        return whole
    test = whole.without(learnt)
    if len(test.rows) == 0:
        raise InputError(
            f"The model learnt the label of every text in {whole.inventory.name}. Give it others."
        )
    if left_out := len(whole.rows) - len(test.rows):
        _log.warning("Left out %d texts whose labels the model learnt from --labels.", left_out)
    return test


def _confident_mistakes(
    test: Part, probabilities: np.ndarray, labels: np.ndarray, names: list[str]
) -> list[dict[str, Any]]:
    answers, confidences = probabilities.argmax(1), probabilities.max(1)
    ranked = np.argsort(-confidences, kind="stable")
    rows = np.sort(ranked[(answers != labels)[ranked]][:_MISTAKES_SHOWN])
    mistakes = [
        {
            "text": " | ".join(filter(None, example[:2])),
            "label": names[labels[row]],
            "predicted_label": names[answers[row]],
            "confidence": float(confidences[row]),
        }
        for row, example in zip(rows, test._replace(rows=test.rows[rows]).examples(), strict=True)
    ]
    return sorted(mistakes, key=lambda mistake: -mistake["confidence"])
