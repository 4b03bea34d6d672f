"""One guarded adaptation, scored beside the unadapted model and the last step."""

import argparse
import csv
from pathlib import Path

import numpy as np

import dadee_jax
from benchmarks.common import RESULTS, shuffled_examples, write_json
from dadee_jax.data.splits import evenly_spaced
from dadee_jax.evaluation.intervals import paired_gain
from dadee_jax.exits.predictor import Predictor
from dadee_jax.settings import DEFAULT_DATA_DIR

Rows = list[tuple[str, str]]


def skewed(rows: Rows, common: str) -> Rows:
    """Nine texts of that class for each text of any other."""
    many = [row for row in rows if row[1] == common]
    return many + [row for row in rows if row[1] != common][: len(many) // 9]


def target_and_test(target: str, test: str, data_dir: str, skew: str | None) -> list[Rows]:
    """One data set given as both is cut in half, so that no scored text is adapted on."""
    both = [list(zip(*shuffled_examples(x, data_dir), strict=True)) for x in (target, test)]
    if target == test:
        distinct = list(dict(both[0]).items())
        both = [distinct[::2], distinct[1::2]]
    return [skewed(rows, skew) if skew else rows for rows in both]


def write_rows(path: Path, rows: Rows) -> str:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    return str(path)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy.guard", description=__doc__)
    parser.add_argument("config", help="such as sentiment:airline,kitchen,cpu")
    parser.add_argument("source_run", help="a run that holds this config's source model")
    parser.add_argument("test", help="labelled texts to score; if the target's, then half of them")
    parser.add_argument("workdir", type=Path, help="its name is also that of the result file")
    parser.add_argument("--method", default="dadee")
    parser.add_argument("--seed", type=int, default=0, help="that of the source model")
    parser.add_argument("--target", help="labelled texts, instead of the config's")
    parser.add_argument("--data-dir", default=DEFAULT_DATA_DIR)
    parser.add_argument("--out", type=Path, default=RESULTS / "guard")
    parser.add_argument("--rate-times", type=float, default=1)
    parser.add_argument("--skew", metavar="CLASS", help="make this 90%% of target and test")
    parser.add_argument("--texts", type=int, default=1500, help="to score")
    flags = parser.parse_args()

    flags.workdir.mkdir(parents=True, exist_ok=True)
    config = dadee_jax.load_config(flags.config)
    config.data_dir, config.source.run = flags.data_dir, flags.source_run
    config.seed = flags.seed
    target, test = target_and_test(
        flags.target or config.target.path, flags.test, flags.data_dir, flags.skew
    )
    config.target.path = write_rows(flags.workdir / "target.csv", target)
    config.target.max_test_examples = 32  # Three models are scored below instead.
    config.method, config.adapt.guard = flags.method, True
    config.adapt.learning_rate *= flags.rate_times
    config.checkpoint.keep_optimizer_state = True  # For the last step's weights.
    results = dadee_jax.run(config, run := flags.workdir / "run")
    adaptation = results["training"]["adapt"]
    texts, labels = zip(*(test[i] for i in evenly_spaced(len(test), flags.texts)), strict=True)

    def right(checkpoint: str) -> np.ndarray:
        model = dadee_jax.load(run / "checkpoints" / checkpoint)
        assert isinstance(model, Predictor)
        return np.array(model.predict(texts, exit=False).labels) == labels

    last, kept = adaptation["steps"], adaptation["chosen_step"]
    by_step = {0: right("source"), last: right(f"adapt/progress/{last}")}
    unadapted, guarded = by_step[0], by_step[kept] if kept in by_step else right("adapt")
    report = {
        "method": flags.method,
        "seed": flags.seed,
        "adapted_on": results["data"]["target_train"]["examples"],
        "scored_on": len(texts),
        "unadapted": unadapted.mean(),
        "last_step": paired_gain(unadapted, by_step[last]),
        "guarded": paired_gain(unadapted, guarded),
        "adaptation": adaptation,
    }
    write_json(flags.out / f"{flags.workdir.name}.json", report)


if __name__ == "__main__":
    main()
