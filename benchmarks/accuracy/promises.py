"""Whether promises hold on real texts, how well `suggest --find` finds, and when drift is seen."""

import argparse
import csv
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score

from benchmarks.accuracy.fits import Rows, job_files, names_of, outputs, read, train
from benchmarks.accuracy.probe import skewed
from benchmarks.common import write_json
from dadee_jax.commands.export_run import write_export
from dadee_jax.commands.inputs import InputFile
from dadee_jax.commands.suggest_texts import suggest_texts
from dadee_jax.data import splits
from dadee_jax.evaluation.cutoffs import Measure, find_cutoff
from dadee_jax.exits.drift import Profile, differences, references
from dadee_jax.fitting.fit import Fit
from dadee_jax.run_folder.layout import RunFolder
from dadee_jax.settings import DEFAULT_DATA_DIR, Reading

_DRAWS, _TRIALS, _FILE = 1000, 100, 500
_PROMISES: dict[str, list[tuple[str, Measure, float, int]]] = {  # The last is the labels drawn.
    "toxic": [("toxic", "recall", 0.9, n) for n in (600, 2000)],
    "finance": [("negative", measure, 0.8, 1000) for measure in ("recall", "precision")],
    "books:dvd": [("negative", measure, 0.95, 1000) for measure in ("recall", "precision")],
}


def halves(target: Rows) -> tuple[Rows, Rows]:
    """Texts to adapt on, and fresh ones."""
    target = target.take(np.sort(np.unique(target.hashes, return_index=True)[1]))
    is_fresh = splits.draws(target.hashes, 0, "fresh") < 0.55
    return target.take(~is_fresh), target.take(is_fresh)


def promised(
    scores: np.ndarray, members: np.ndarray, measure: Measure, level: float, labels: int
) -> dict[str, Any]:
    """The fresh texts stand for the population, from which labels are drawn with replacement."""
    draw, found = np.random.default_rng(0), []
    for rows in draw.integers(len(scores), size=(_DRAWS, labels)):
        if (cutoff := find_cutoff(measure, scores[rows], members[rows], level)) is not None:
            flagged = scores >= cutoff
            found.append([flagged[members].mean(), members[flagged].mean(), flagged.mean()])
    columns = dict(
        zip(("recall", "precision", "flagged"), np.reshape(found, (-1, 3)).T, strict=True)
    )
    facts = {"measure": measure, "level": level, "labels": labels, "made": len(found)}
    facts |= {"failed": int(np.sum(columns[measure] < level))}
    return facts | {key: round(x.mean(), 4) if found else None for key, x in columns.items()}


def search(fitted: Fit, pool: Rows, name: str, count: int) -> Rows:
    """The texts that `dadee suggest --find` chooses."""
    with tempfile.TemporaryDirectory() as folder:
        model, texts, sheet = (f"{folder}/{x}" for x in ("model", "texts.csv", "sheet.csv"))
        write_export(RunFolder(model), fitted.model(), fitted.backbone.tokenizer_config)
        with open(texts, "w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([["text"], *([text] for text in pool.texts)])
        suggest_texts(model, InputFile(texts, Reading(), ""), count, "unsure", name, sheet)
        return pool.take(np.isin(pool.hashes, read(sheet).hashes))


def finds(chosen: Rows, pool: Rows, name: str) -> dict[str, float]:
    count, expected = len(chosen.texts), np.mean(pool.labels == name)
    found = int(np.sum(chosen.labels == name))
    return {"chosen": count, "found": found, "at_random": round(count * expected, 1)}


def ranking(fitted: Fit, test: Rows, name: str) -> float:
    """The class's average precision, with early exit."""
    probabilities = fitted.outputs("adapt", fitted.corpus.target_test).under(fitted.rule())[0]
    scores = probabilities[:, fitted.config.label_names.index(name)]
    return round(average_precision_score(test.labels == name, scores), 4)


def alarms(fitted: Fit, files: Mapping[str, Rows]) -> dict[str, int]:
    """In how many of the trials a random part of each file gets a warning."""
    model, draw, found = fitted.model(), np.random.default_rng(0), {}
    config, done = model.model_config, fitted.store.summary("exit") or {}
    (reference,) = references(model.with_rule(model.rule, done["calibration"])).values()
    for name, rows in files.items():
        probabilities, exits = outputs(model, rows).under(model.rule)
        parts = (draw.permutation(len(exits))[:_FILE] for _ in range(_TRIALS))
        profiles = (Profile.of(probabilities[x], exits[x], config.num_layers) for x in parts)
        found[name] = sum(any(differences(reference, x, config.label_names)) for x in profiles)
    return found


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy.promises", description=__doc__)
    parser.add_argument("out", type=Path, help="a JSON file")
    parser.add_argument("jobs", type=Path, help="the folder of the jobs' folders")
    parser.add_argument("--data-dir", default=DEFAULT_DATA_DIR)
    flags = parser.parse_args()
    names = "toxic", "finance", "intent", "sentiment3"
    tasks = {name: [*map(read, job_files(flags.jobs / name))] for name in names}
    for pair in ("books:dvd", "kitchen:airline", "dvd:electronics"):
        tasks[pair] = [read(f"sentiment:{x}", flags.data_dir) for x in pair.split(":")]
    german = read(job_files(flags.jobs / "languages")[1]).take(np.arange(1000))
    report: dict[str, Any] = {"promises": {}, "finds": {}, "alarms": {}}
    for name, (source, target) in tasks.items():
        known, fresh = halves(target)
        fitted = train({}, source, known, fresh)
        probabilities = fitted.outputs("adapt", fitted.corpus.target_test).under(fitted.rule())[0]
        classes = names_of(fitted.model(), np.arange(probabilities.shape[1])).tolist()
        report["promises"][name] = []
        for label, measure, level, labels in _PROMISES.get(name, ()):
            scores, members = probabilities[:, classes.index(label)], fresh.labels == label
            found = promised(scores, members, measure, level, labels)
            report["promises"][name].append({"class": label} | found)
        others = {"fresh": fresh, "trained on": known, "source": source, "German": german}
        others |= {f"target of {x}": rows for x, (_, rows) in tasks.items() if x != name}
        report["alarms"][name] = alarms(fitted, others)
        if name == "toxic":
            chosen = search(fitted, known, name, 100)
            taught = train({}, source, known, fresh, chosen, fitted)
            precisions = [ranking(x, fresh, name) for x in (fitted, taught)]
            report["finds"][name] = finds(chosen, known, name) | {"before_and_after": precisions}
        elif ":" in name:
            rare = skewed(target, "positive", 49)
            fitted = train({}, source, rare, fresh, earlier=fitted)
            chosen = search(fitted, rare, "negative", 50)
            report["finds"][f"{name}, 2% negative"] = finds(chosen, rare, "negative")
        print(name, {key: x.get(name) for key, x in report.items()}, flush=True)
        write_json(flags.out, report)


if __name__ == "__main__":
    main()
