"""What a few target labels add, whether choosing them helps, and what confidences reveal.

Every figure of a task is on the same 1,000 target texts. Labels are drawn from the others, of which
up to 1,000 are adapted on.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from benchmarks.accuracy.probe import Reader, Source, Texts, auto_settings
from dadee_jax.base.storage import write_json
from dadee_jax.data import splits
from dadee_jax.evaluation.sampling import unsure_and_varied
from dadee_jax.exits.rules import FULL_DEPTH, answers_under, exit_indices
from dadee_jax.settings import DEFAULT_DATA_DIR
from dadee_jax.teachers.linear import Examples, Target, source_set

PAIRS = ("books:dvd", "dvd:electronics", "kitchen:airline", "airline:books")
_TESTED, _POOL, _DRAWS, _DRAWS_OF_A_CHOICE, _COUNTS = 1000, 1000, 10, 4, (20, 50, 100)


def labelled_and_rest(pool: Texts, rows: np.ndarray) -> tuple[Examples, Texts]:
    rest = np.flatnonzero(~np.isin(pool.hashes, pool.hashes[rows]))
    return Examples(pool.features[rows], pool.labels[rows]), pool.take(rest)


def fifty_labels(source: Source, pool: Texts, test: Texts) -> dict[str, float]:
    """Ours with early exit, beside two logistic heads on the teacher's inputs."""
    train = Examples(source.train.features, source.train.labels)
    views, pooled = source_set(train, len(source.names), "balanced")
    of_test, found = views(test.features), []
    for draw in range(_DRAWS):
        few, rest = labelled_and_rest(
            pool, np.random.default_rng(draw).permutation(len(pool.labels))[:50]
        )
        model, rule = source.adapted(rest, labelled=few)
        alone = LogisticRegression(C=50, class_weight="balanced").fit(
            views(few.features), few.labels
        )
        both = pooled.joined(views(few.features), few.labels, 10).fit()
        answers = (
            alone.predict(of_test),
            both(of_test).argmax(1),
            answers_under(rule, model(test))[0],
        )
        found.append([np.mean(x == test.labels) for x in answers])
    return dict(
        zip(("alone", "with_source", "ours"), np.mean(found, 0).round(4).tolist(), strict=True)
    )


def choices(source: Source, whole: Texts, test: Texts) -> dict[str, dict[int, float]]:
    """The teacher's accuracy by how its labels were chosen. A draw offers 80% of the pool."""
    found: dict[str, dict[int, list[float]]] = {"random": {}, "unsure": {}}
    for draw in range(_DRAWS_OF_A_CHOICE):
        order = np.random.default_rng(draw).permutation(len(whole.labels))
        pool = whole.take(order[: int(0.8 * len(order))])
        probabilities = softmax(source.teacher(Target(pool.features)).logits(pool.features), axis=1)
        for count in _COUNTS:
            unsure = unsure_and_varied(
                probabilities, pool.features[:, -1].astype(np.float32), count
            )
            for name, rows in (("random", np.arange(count)), ("unsure", unsure)):
                few, rest = labelled_and_rest(pool, rows)
                answers = (
                    source.teacher(Target(rest.features, None, few)).logits(test.features).argmax(1)
                )
                found[name].setdefault(count, []).append(np.mean(answers == test.labels))
    return {
        name: {n: round(float(np.mean(x)), 4) for n, x in by.items()} for name, by in found.items()
    }


def confidences(source: Source, pool: Texts, test: Texts, foreign: Texts | None) -> dict[str, Any]:
    """Without target labels: how well a low confidence marks errors, and texts of no class."""
    (model, own), report = source.adapted(pool), {}
    for name, rule in (("early exit", own), ("full depth", FULL_DEPTH)):
        ours, others = (
            x[np.arange(len(x)), exit_indices(rule, x)] for x in map(model, (test, foreign or test))
        )
        right, both = ours.argmax(1) == test.labels, np.r_[ours, others].max(1)
        report[name] = {
            "accuracy": round(right.mean(), 4),
            "mean_confidence": round(float(ours.max(1).mean()), 4),
            "errors": round(roc_auc_score(right, ours.max(1)), 3),
            "out_of_scope": foreign
            and round(roc_auc_score(np.arange(len(both)) < len(ours), both), 3),
        }
    return report


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy.labels", description=__doc__)
    add = parser.add_argument
    add("out", type=Path, help="a JSON file")
    add(
        "--jobs",
        nargs="*",
        type=Path,
        default=[],
        help="with source.csv, target.csv and any out_of_scope.csv",
    )
    add("--pairs", nargs="*", default=PAIRS)
    add("--data-dir", default=DEFAULT_DATA_DIR)
    flags, report = parser.parse_args(), {}
    read = Reader(settings := auto_settings(flags.data_dir))
    tasks = {
        job.name: [str(job / f"{x}.csv") for x in ("source", "target", "out_of_scope")]
        for job in flags.jobs
    }
    tasks |= {pair: [f"sentiment:{x}" for x in pair.split(":")] for pair in flags.pairs}
    for name, (source_path, target_path, *more) in tasks.items():
        source = Source(settings, *read(source_path))
        target = read(target_path, source.names)[0]
        order = np.argsort(splits.draws(target.hashes, 0, "test"), kind="stable")
        test, pool = target.take(order[:_TESTED]), target.take(order[_TESTED:][:_POOL])
        foreign = next((read.unlabelled(path) for path in more if Path(path).exists()), None)
        report[name] = {
            "confidences": confidences(source, pool, test, foreign),
            "fifty_labels": fifty_labels(source, pool, test),
            "choices": choices(source, pool, test),
        }
        print(name, report[name], flush=True)
        write_json(flags.out, report)


if __name__ == "__main__":
    main()
