"""Writes a long-tailed task from one JSON Lines file of documents a class.

    python -m benchmarks.accuracy.long_tail OUT FILE...

The source has the openings of half of the documents, and the target passages from the middle of the
other half. The largest class has 400 rows on each side, and each next one a fifth fewer.
"""

import csv
import sys
from pathlib import Path

from dadee_jax.data.columns import Request
from dadee_jax.data.reader import open_dataset

_WORDS = 40


def main(out: Path, files: list[str]) -> None:
    classes = {
        Path(file).name.partition(".")[0]: [
            example.text.split() for example in open_dataset(file, Request(), "").examples(False)
        ]
        for file in files
    }
    sides: dict[str, list[tuple[str, str]]] = {"source": [], "target": []}
    for rank, name in enumerate(sorted(classes, key=lambda name: -len(classes[name]))):
        for number, words in enumerate(classes[name][: 2 * round(400 * 0.8**rank)]):
            side, start = ("target", len(words) // 2) if number % 2 else ("source", 0)
            sides[side].append((" ".join(words[start : start + _WORDS]), name))
    out.mkdir(parents=True, exist_ok=True)
    for side, rows in sides.items():
        with (out / f"{side}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *rows])


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
