"""`dadee train` on jobs with several labels a text, beside one-against-the-rest models."""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer

from benchmarks.accuracy.advice import KNOWLEDGE
from benchmarks.accuracy.fits import Rows, in_folds, job_files, read, train
from benchmarks.accuracy.probe import baselines, whole_source
from benchmarks.accuracy.setfit_peer import TESTED, setfit_answers
from benchmarks.common import write_json
from dadee_jax.data.splits import evenly_spaced
from dadee_jax.exits.rules import ExitPolicy
from dadee_jax.fitting.exit_policy import Evidence
from dadee_jax.settings import ExitSettings


def f1(truth: np.ndarray, answers: np.ndarray) -> dict[str, float]:
    kinds = "micro", "macro"
    return {x: round(f1_score(truth, answers, average=x, zero_division=0), 4) for x in kinds}


def by_folds(keys: dict[str, Any], source: Rows, target: Rows, setfit: bool) -> dict[str, Any]:
    parts, fitted, (scored, folds) = [], None, in_folds(target)
    for rest, test in folds:
        fitted = train(keys, source, rest, test, earlier=fitted)
        before, after = (fitted.outputs(x, fitted.corpus.target_test) for x in ("source", "adapt"))
        parts.append([before.answers, after.answers, *after.under(fitted.rule())])
        model, aim = fitted.model(), ExitSettings(speedup=2)
        evidence = Evidence.of(model, fitted.corpus, fitted.tokenize, aim)
        assert isinstance(model.rule, ExitPolicy)
        parts[-1] += after.under(evidence.calibrate(model, model.rule, aim)[0])
    assert fitted
    unadapted, full, early, layers, faster, fewer = map(np.concatenate, zip(*parts, strict=True))
    config, changed = fitted.config, (early > 0.5) != full
    truth = MultiLabelBinarizer(classes=config.label_names).fit_transform(scored.labels)
    answers = baselines(fitted, scored, OneVsRestClassifier)
    answers |= {"unadapted": unadapted, "teacher": full, "early_exit": early > 0.5}
    answers["speedup_2"] = faster > 0.5
    report = {
        "texts": len(truth),
        "num_layers": config.num_layers,
        "mean_exit": round(layers.mean(), 3),
        "mean_exit_at_speedup_2": round(fewer.mean(), 3),
        "f1": {way: f1(truth, x) for way, x in answers.items()},
        "by_label": {
            name: {"texts": int(on.sum()), "changed": int(x[on > 0].sum())}
            for name, on, x in zip(config.label_names, full.T, changed.T, strict=True)
        },
    }
    if setfit:
        rows, known = evenly_spaced(len(truth), TESTED), whole_source(fitted)
        texts = [x.text for x in known.examples()]
        theirs = setfit_answers(config, texts, known.labels, scored.texts[rows])
        both = {"theirs": theirs, "ours": answers["early_exit"][rows]}
        report["setfit"] = {"texts": len(rows), **{k: f1(truth[rows], x) for k, x in both.items()}}
    return report


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.accuracy.multi_label", description=__doc__
    )
    add = parser.add_argument
    add("out", type=Path, help="a JSON file, to which the scores are added")
    add("jobs", nargs="+", type=Path, help="folders with source.jsonl and target.jsonl")
    add("--descriptions", action="store_true")
    add("--setfit", action="store_true", help="it needs the peers extra")
    flags = parser.parse_args()
    for job in flags.jobs:
        keys, title = dict[str, Any](), job.name
        if flags.descriptions:
            keys["teacher.descriptions"] = KNOWLEDGE["descriptions"][job.name]
            title += ", descriptions"
        source, target = map(read, job_files(job))
        scores = by_folds(keys, source, target, flags.setfit)
        print(title, scores["f1"], scores["mean_exit"], flush=True)
        earlier = json.loads(flags.out.read_text()) if flags.out.exists() else {}
        write_json(flags.out, earlier | {title: scores})


if __name__ == "__main__":
    main()
