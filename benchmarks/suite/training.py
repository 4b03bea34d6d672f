"""Writes a split as a user's files, and runs `dadee train` on them."""

import csv
import json
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.suite.splits import Split
from dadee_jax.base.errors import InputError
from dadee_jax.data.examples import Example

_LOG_LINES_SHOWN = 10


# The flag of `dadee train` that sets each of these config keys.
_FLAGS = {
    "target.labelled_path": "--labels",
    "teacher.descriptions": "--descriptions",
    "teacher.weak_labels": "--weak-labels",
}


def train(split: Split, folder: Path, backbone: str | None, *flags: str) -> Path:
    """Fills `folder` with the files, the run and its log. Returns the run's folder."""
    files = write_files(split, folder)
    words: list[Any] = [files.pop("source.path"), files.pop("target.path"), *flags]
    words += [word for key, path in files.items() for word in (_FLAGS[key], path)]
    if split.none_label:
        words += ["--none-label", split.none_label]
    if backbone:
        words += ["--model", backbone]
    dadee("train", *words, "-o", folder / "run", log=folder / "train.log")
    return folder / "run"


def write_files(split: Split, folder: Path) -> dict[str, Path]:
    """Returns each file by the config key that names it."""
    folder.mkdir(parents=True)
    unlabelled = [example._replace(label=None) for example in split.target]
    files = {
        "source.path": write_examples(folder / "source.jsonl", split.source),
        "target.path": write_examples(folder / "target.jsonl", unlabelled),
    }
    if split.target_labels:
        files["target.labelled_path"] = write_examples(folder / "labels.jsonl", split.target_labels)
    if split.descriptions:
        table = [("label", "description"), *split.descriptions.items()]
        files["teacher.descriptions"] = _write_table(folder / "descriptions.csv", table)
    if split.rule_votes:
        header = ["text", *(f"rule_{number}" for number in range(len(split.rule_votes[0])))]
        rows = ([x.text, *votes] for x, votes in zip(split.target, split.rule_votes, strict=True))
        files["teacher.weak_labels"] = _write_table(folder / "rules.csv", [header, *rows])
    return files


def dadee(*words: object, log: Path) -> None:
    """Runs the command in a process of its own, with its output in `log`."""
    command = [sys.executable, "-m", "dadee_jax.cli", *map(str, words)]
    with log.open("w") as output:
        status = subprocess.run(command, stdout=output, stderr=subprocess.STDOUT).returncode
    if status:
        last_lines = log.read_text(encoding="utf-8").splitlines()[-_LOG_LINES_SHOWN:]
        raise InputError("\n".join([f"dadee {words[0]} failed. {log} ends with:", *last_lines]))


def write_examples(path: Path, examples: Sequence[Example]) -> Path:
    with path.open("w", encoding="utf-8") as file:
        for example in examples:
            record = {key: value for key, value in example._asdict().items() if value is not None}
            print(json.dumps(record), file=file)
    return path


def _write_table(path: Path, rows: Iterable[Sequence[str | None]]) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path
