"""What a few target labels add, whether choosing them helps, and what confidences reveal.

Every figure of a task is on the same 1,000 target texts. Labels are drawn from the others, of which
up to 1,000 are adapted on.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from benchmarks.accuracy.fits import Rows, job_files, names_of, outputs, read, train
from benchmarks.common import write_json
from dadee_jax.data import splits
from dadee_jax.evaluation.sampling import unsure_and_varied
from dadee_jax.exits.rules import FULL_DEPTH, StoredRule
from dadee_jax.fitting.fit import Fit
from dadee_jax.settings import DEFAULT_DATA_DIR

PAIRS = ("books:dvd", "dvd:electronics", "kitchen:airline", "airline:books")
_TESTED, _POOL, _DRAWS, _DRAWS_OF_A_CHOICE, _COUNT = 1000, 1000, 5, 3, 50


def answered(fitted: Fit, test: Rows, rule: StoredRule | None = None) -> dict[str, float]:
    """The accuracy and the mean confidence."""
    found = fitted.outputs("adapt", fitted.corpus.target_test).under(rule or fitted.rule())[0]
    right = names_of(fitted.model(), found.argmax(1)) == test.labels
    return {
        "accuracy": round(right.mean(), 4),
        "mean_confidence": round(float(found.max(1).mean()), 4),
    }


def fifty_labels(plain: Fit, source: Rows, pool: Rows, test: Rows) -> dict[str, float]:
    """Ours with early exit, beside logistic regression on the last layer at full depth."""
    features = [
        outputs(plain.model(), x, len(x.texts)).features[:, -1] for x in (source, pool, test)
    ]
    centre, scale = features[0].mean(0), np.linalg.norm(features[0].std(0))
    of_source, of_pool, of_test = ((x - centre) / scale for x in features)
    found = []
    for draw in range(_DRAWS):
        rows = np.random.default_rng(draw).permutation(len(pool.labels))[:_COUNT]
        few = pool.take(rows)
        alone = LogisticRegression(C=50, class_weight="balanced").fit(of_pool[rows], few.labels)
        weights = np.r_[np.ones(len(of_source)), np.full(_COUNT, 10)]
        both = LogisticRegression(C=4, class_weight="balanced", max_iter=300).fit(
            np.r_[of_source, of_pool[rows]], np.r_[source.labels, few.labels], weights
        )
        ours = answered(train({}, source, pool, test, few, plain), test)
        found.append([*(x.score(of_test, test.labels) for x in (alone, both)), *ours.values()])
    names = "alone", "with_source", "ours", "our_mean_confidence"
    return dict(zip(names, np.mean(found, 0).round(4).tolist(), strict=True))


def choices(plain: Fit, source: Rows, whole: Rows, test: Rows) -> dict[str, float]:
    """The accuracy at full depth by how the labels were chosen. A draw offers 80% of the pool."""
    found: dict[str, list[float]] = {"random": [], "unsure": []}
    for draw in range(_DRAWS_OF_A_CHOICE):
        order = np.random.default_rng(draw).permutation(len(whole.labels))
        pool = whole.take(order[: int(0.8 * len(order))])
        seen = outputs(plain.model(), pool, len(pool.texts))
        unsure = unsure_and_varied(seen.probabilities[:, -1], seen.features[:, -1], _COUNT)
        for name, rows in (("random", np.arange(_COUNT)), ("unsure", unsure)):
            fitted = train({}, source, pool, test, pool.take(rows), plain)
            found[name].append(answered(fitted, test, FULL_DEPTH)["accuracy"])
    return {name: round(float(np.mean(x)), 4) for name, x in found.items()}


def out_of_scope(plain: Fit, test: Rows, foreign: Rows) -> dict[str, float]:
    """The AUROC with which a low confidence marks texts of no class."""
    both = [outputs(plain.model(), x) for x in (test, foreign)]
    belongs = np.repeat([True, False], [len(test.texts), len(foreign.texts)])
    return {
        name: round(roc_auc_score(belongs, np.r_[*(x.under(rule)[0].max(1) for x in both)]), 3)
        for name, rule in (("early exit", plain.rule()), ("full depth", FULL_DEPTH))
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy.labels", description=__doc__)
    add = parser.add_argument
    add("out", type=Path, help="a JSON file")
    add("--jobs", nargs="*", type=Path, default=[], help="with source.csv and target.csv")
    add("--pairs", nargs="*", default=PAIRS)
    add("--data-dir", default=DEFAULT_DATA_DIR)
    flags = parser.parse_args()
    report: dict[str, Any] = {}
    tasks: dict[str, Any] = {job.name: job_files(job) for job in flags.jobs}
    tasks |= {pair: [f"sentiment:{x}" for x in pair.split(":")] for pair in flags.pairs}
    for name, paths in tasks.items():
        source, target = (read(path, flags.data_dir) for path in paths)
        order = np.argsort(splits.draws(target.hashes, 0, "test"), kind="stable")
        test, pool = target.take(order[:_TESTED]), target.take(order[_TESTED:][:_POOL])
        pool = pool.take(~np.isin(pool.hashes, test.hashes))
        plain = train({}, source, pool, test)
        report[name] = {
            "no_labels": answered(plain, test),
            "fifty_labels": fifty_labels(plain, source, pool, test),
            "choices": choices(plain, source, pool, test),
        }
        if (foreign := Path(paths[0]).with_name("out_of_scope.csv")).exists():
            report[name]["out_of_scope"] = out_of_scope(plain, test, read(foreign))
        print(name, report[name], flush=True)
        write_json(flags.out, report)


if __name__ == "__main__":
    main()
