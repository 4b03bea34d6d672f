"""What fine-tuning gains over linear exits, when both learn from the same teacher and advice."""

import argparse
from pathlib import Path
from typing import Any

from benchmarks.accuracy.advice import kinds_of_advice
from benchmarks.accuracy.fits import in_folds, job_files, names_of, read, train
from benchmarks.common import write_json

_TESTED = 1000
# A small backbone and a small source, so that a CPU can fine-tune.
_SHARED = {
    "model.name": "sentence-transformers/all-MiniLM-L6-v2",
    "source.max_examples": 800,
    "source.max_validation_examples": 300,
}
_STEPS = {"train.epochs": 1, "adapt.epochs": 3}
_STUDENTS: dict[str, dict[str, Any]] = {
    "linear": {},
    "fine-tuned": {"method": "dadee_plus", "method_options.teacher": "probe", **_STEPS},
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy.students", description=__doc__)
    parser.add_argument("out", type=Path, help="a JSON file")
    parser.add_argument(
        "jobs", nargs="+", help="a job's folder, a colon, and descriptions or rules"
    )
    flags, report = parser.parse_args(), dict[str, Any]()
    for folder, _, advice in (x.rpartition(":") for x in flags.jobs):
        source, target = map(read, job_files(job := Path(folder)))
        target = in_folds(target)[0]
        test, rest = target.take(slice(_TESTED)), target.take(slice(_TESTED, None))
        keys = next(x for title, x, _ in kinds_of_advice(job.name, rest) if title == advice)
        for student, own in _STUDENTS.items():
            fitted = train(_SHARED | keys | own, source, rest, test)
            outputs = fitted.outputs("adapt", fitted.corpus.target_test)
            early, exits = outputs.under(fitted.rule())
            ways = {"full_depth": outputs.answers, "early_exit": early.argmax(1)}
            report.setdefault(f"{job.name}, {advice}", {})[student] = {
                **{k: (names_of(fitted.model(), x) == test.labels).mean() for k, x in ways.items()},
                "mean_exit": round(exits.mean() + fitted.config.first_exit, 3),
                "chosen_step": (fitted.store.summary("adapt") or {})["chosen_step"],
            }
            print(report, flush=True)
            write_json(flags.out, report)


if __name__ == "__main__":
    main()
