"""The suite: `dadee train` on the paper's 30 pairs, skewed targets and other jobs, beside rivals.

Each fifth of a target is scored by a model that adapted and calibrated on the other four. The first
is the very run that `dadee train` makes.
"""

import argparse
import collections
import functools
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score

from benchmarks.accuracy.advice import kinds_of_advice, zero_shot_answers
from benchmarks.accuracy.fits import FOLDS, Rows, in_folds, job_files, names_of, read, train
from benchmarks.accuracy.setfit_peer import TESTED, setfit_answers
from benchmarks.common import tfidf_model, write_json
from dadee_jax.data import splits
from dadee_jax.data.parts import Part
from dadee_jax.fitting.fit import Fit
from dadee_jax.settings import DEFAULT_DATA_DIR

DOMAINS = ("books", "dvd", "electronics", "kitchen", "airline", "imdb")
SKEWS = {
    "even": (None, 1),
    "mostly negative": ("negative", 9),
    "mostly positive": ("positive", 9),
    "2% negative": ("positive", 49),
}
ADVICE = ("none", "descriptions", "descriptions alone", "rules", "rules alone", "random answers")


def whole_source(fitted: Fit) -> Part:
    """With the validation texts, from which our adapted model learns too."""
    train, validation = fitted.corpus.source_train, fitted.corpus.source_validation
    return train._replace(rows=np.union1d(train.rows, validation.rows))


def baselines(fitted: Fit, test: Rows, wrap: Any = lambda model: model) -> dict[str, np.ndarray]:
    """TF-IDF, and logistic regression on the frozen encoder's last layer, on the same source."""
    model, source = fitted.model("source"), whole_source(fitted)
    texts = [x.text for x in source.examples()]
    known, asked = (
        model.encoder.encode(model.text_tokenizer.encode(x)).features[:, -1].astype(np.float32)
        for x in (texts, test.texts)
    )
    centre, scale = known.mean(0), np.linalg.norm(known.std(0))
    head = wrap(LogisticRegression(C=4, class_weight="balanced", max_iter=300))
    head.fit((known - centre) / scale, source.labels)
    return {
        "tfidf": tfidf_model(wrap).fit(texts, source.labels).predict(test.texts),
        "last_layer": head.predict((asked - centre) / scale),
    }


def by_folds(
    keys: dict[str, Any],
    source: Rows | None,
    target: Rows,
    earlier: Fit | None = None,
    folds: int = FOLDS,
    setfit: bool = False,
) -> tuple[dict[str, Any], Fit]:
    """The scores on the first `folds` fifths of the target, and the last fit."""
    (scored, each), parts, readings = in_folds(target, folds), [], []
    for rest, test in each:
        earlier = fitted = train(keys, source, rest, test, earlier=earlier)
        before, after = (fitted.outputs(x, fitted.corpus.target_test) for x in ("source", "adapt"))
        readings.append(fitted.config.max_length)
        parts.append([before.answers, after.probabilities[:, -1], *after.under(fitted.rule())])
    unadapted, full, early, layers = map(np.concatenate, zip(*parts, strict=True))
    model = fitted.model()
    ways = {"unadapted": unadapted, "teacher": full.argmax(1), "early_exit": early.argmax(1)}
    answers = {way: names_of(model, x) for way, x in ways.items() if source or way != "unadapted"}
    if source and not fitted.settings.teacher.has_advice:
        answers = {k: names_of(model, x) for k, x in baselines(fitted, scored).items()} | answers
    changed, truth = ways["teacher"] != ways["early_exit"], scored.labels
    rarest = collections.Counter(truth).most_common()[-1][0]
    column = model.model_config.label_names.index(rarest)

    def confidences(way: str, p: np.ndarray) -> dict[str, float]:
        return {
            "mean": round(float(p.max(1).mean()), 4),
            "errors_auroc": round(roc_auc_score(answers[way] == truth, p.max(1)), 4),
            "rarest_average_precision": round(
                average_precision_score(truth == rarest, p[:, column]), 4
            ),
        }

    def beside(rows: np.ndarray, theirs: np.ndarray) -> dict[str, Any]:
        """A slow rival answers only some texts, and we are scored on the same."""
        both = {"theirs": theirs, "ours": answers["early_exit"][rows]}
        return {
            "texts": len(rows),
            **{k: round(np.mean(x == truth[rows]), 4) for k, x in both.items()},
        }

    rivals = {}
    if fitted.corpus.descriptions and not source:
        rivals["zero_shot"] = beside(*zero_shot_answers(fitted, scored))
    if setfit:
        rows, known = splits.evenly_spaced(len(truth), TESTED), whole_source(fitted)
        texts = [x.text for x in known.examples()]
        found = setfit_answers(model.model_config, texts, known.labels, scored.texts[rows])
        rivals["setfit"] = beside(rows, names_of(model, found))
    return rivals | {
        "texts": len(early),
        "tokens_read": readings,
        "num_layers": model.model_config.num_layers,
        "mean_exit": round(layers.mean(), 3),
        "disagreement": round(changed.mean(), 4),
        "by_class": {
            name: {"texts": int(rows.sum()), "changed": int(changed[rows].sum())}
            for name in model.model_config.label_names
            if (rows := answers["teacher"] == name).any()
        },
        "accuracy": {way: round(np.mean(x == truth), 4) for way, x in answers.items()},
        "macro_f1": {
            way: round(f1_score(truth, x, average="macro"), 4) for way, x in answers.items()
        },
        "confidence": {
            way: confidences(way, p) for way, p in (("teacher", full), ("early_exit", early))
        },
    }, fitted


def skewed(target: Rows, common: str | None, times: int) -> Rows:
    """All of that class, and so many times fewer of the other."""
    if common is None:
        return target
    many, few = np.flatnonzero(target.labels == common), np.flatnonzero(target.labels != common)
    kept = splits.sample(few, target.hashes, len(many) // times, 0)
    return target.take(np.sort(np.r_[many, kept]))


def measure(keys: dict[str, Any], flags: argparse.Namespace) -> Iterator[tuple[str, str, Any]]:
    """The name of each setting and of its pair or job, and the scores."""
    scored = functools.partial(by_folds, folds=flags.folds)
    for job in flags.jobs:
        source, target = map(read, job_files(job))
        earlier = None
        if "none" in flags.advice:
            scores, earlier = scored(keys, source, target, setfit=job.name in flags.setfit)
            yield "jobs", job.name, scores
        for title, more, has_source in kinds_of_advice(job.name, target):
            if title in flags.advice:
                scores, _ = scored(keys | more, source if has_source else None, target, earlier)
                yield title, job.name, scores
    reviews = functools.cache(lambda name: read(f"sentiment:{name}", flags.data_dir))
    for name, own in itertools.groupby(sorted(flags.pairs), lambda pair: pair.partition(":")[0]):
        earlier = None
        for pair, skew in itertools.product(own, flags.skews):
            target = skewed(reviews(pair.partition(":")[2]), *SKEWS[skew])
            scores, earlier = scored(keys, reviews(name), target, earlier)
            yield skew, pair, scores


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy.probe", description=__doc__)
    add = parser.add_argument
    add("out", type=Path, help="a JSON file, to which the scores are added")
    add("--model", help="instead of the default backbone")
    add("--pairs", nargs="*", default=[*map(":".join, itertools.permutations(DOMAINS, 2))])
    add("--skews", nargs="*", choices=SKEWS, default=["even"])
    add("--jobs", nargs="*", type=Path, default=[], help="folders with source.csv and target.csv")
    add("--advice", nargs="*", choices=ADVICE, default=ADVICE, help="for the jobs (default: all)")
    add("--setfit", nargs="*", default=[], help="the names of jobs; it needs the peers extra")
    add("--folds", type=int, default=FOLDS, help="score only so many of the five")
    add("--data-dir", default=DEFAULT_DATA_DIR)
    flags = parser.parse_args()
    keys = {"model.name": flags.model} if flags.model else {}
    report: dict[str, Any] = {"backbone": flags.model or "auto", "seed": 0}
    for setting, name, scores in measure(keys, flags):
        report |= json.loads(flags.out.read_text()) if flags.out.exists() else {}
        report.setdefault(setting, {})[name] = scores
        print(setting, name, json.dumps(scores["accuracy"]), scores["mean_exit"], flush=True)
        write_json(flags.out, report)


if __name__ == "__main__":
    main()
