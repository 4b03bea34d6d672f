"""Time and memory of reading ever larger files: `python -m benchmarks.speed.reading FOLDER`.

It leaves the files, of random words, in FOLDER.
"""

import json
import random
import sys
from pathlib import Path

import pyarrow
from pyarrow import csv, parquet

from benchmarks.speed.harness import worker
from dadee_jax.data.columns import Request
from dadee_jax.data.dataset import take_inventory
from dadee_jax.data.reader import open_dataset

_WORDS = ["the", "cable", "works", "broke", "well", "after", "a", "day,", "never", "again"]


class Reader:
    def write(self, stem: Path, rows: int) -> None:
        draw = random.Random(rows)
        texts = [" ".join(draw.choices(_WORDS, k=20)) for _ in range(rows)]
        table = pyarrow.table({"text": texts, "label": ["broke" in text[:40] for text in texts]})
        csv.write_csv(table, f"{stem}.csv")
        parquet.write_table(table, f"{stem}.parquet", row_group_size=100_000)
        with open(f"{stem}.jsonl", "w") as file:
            file.writelines(json.dumps(row) + "\n" for row in table.to_pylist())

    def read(self, path: str) -> int:
        return len(take_inventory(open_dataset(path, Request(), ""), need_labels=True))


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for rows in (100_000, 1_000_000):
        with worker("reading:Reader") as writer:
            writer.call("write", folder / str(rows), rows)
        for suffix in ("csv", "jsonl", "parquet"):
            with worker("reading:Reader") as reader:
                seconds, found = reader.call("read", f"{folder}/{rows}.{suffix}")
                print(
                    f"{suffix}, {found:,} rows: {seconds:.1f} s, {reader.peak_megabytes():.0f} MB"
                )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
