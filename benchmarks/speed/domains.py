"""What 50 domains cost beside one, in memory and throughput, with JAX and with ONNX Runtime.

The domains are equal shares of the same book and DVD reviews, and one threshold serves both models.
"""

import argparse
import contextlib
import csv
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import dadee_jax
from benchmarks.common import processor, shuffled_examples, write_json
from benchmarks.speed.exports import dadee
from benchmarks.speed.harness import in_turns, median_and_range, ratios, worker
from dadee_jax.settings import DEFAULT_DATA_DIR

_DOMAINS, _TEXTS, _ROUNDS, _THRESHOLD = 50, 300, 3, 0.95


class Mixed:
    def __init__(self, path: str, names_them: bool) -> None:
        self._model, self._names_them = dadee_jax.load(path), names_them

    def mean_exit(self, texts: list[str]) -> float:
        names = [str(n % _DOMAINS) for n in range(len(texts))] if self._names_them else None
        return statistics.fmean(self._model.predict(texts, _THRESHOLD, names).exit_layers)


def compare(one: str, many: str, texts: list[str]) -> dict[str, Any]:
    contenders = {"one": (one, False), "named": (many, True), "routed": (many, False)}
    with contextlib.ExitStack() as stack:
        workers = {
            k: stack.enter_context(worker("domains:Mixed", *x)) for k, x in contenders.items()
        }
        layers = {name: x.call("mean_exit", texts)[1] for name, x in workers.items()}  # Compiles.
        ms: dict[str, list[float]] = {name: [] for name in workers}
        for _, name in in_turns([*workers], _ROUNDS):
            ms[name].append(1000 * workers[name].call("mean_exit", texts)[0] / len(texts))
        return {
            name: {
                "mean_exit": round(layers[name], 2),
                "ms_a_text": median_and_range(ms[name]),
                "throughput": ratios(ms["one"], ms[name]),
                "peak_mb": round(x.peak_megabytes()),
            }
            for name, x in workers.items()
        }


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.speed.domains", description=__doc__)
    parser.add_argument("out", type=Path, help="a JSON file")
    parser.add_argument("--data-dir", default=DEFAULT_DATA_DIR)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("books", "dvd"):
            rows = enumerate(
                zip(*shuffled_examples(f"sentiment:{name}", flags.data_dir), strict=True)
            )
            with open(f"{scratch}/{name}.csv", "w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows(
                    [("text", "label", "shop"), *((*x, n % _DOMAINS) for n, x in rows)]
                )
        train = [
            sys.executable,
            "-m",
            "dadee_jax.cli",
            "train",
            f"{scratch}/books.csv",
            f"{scratch}/dvd.csv",
        ]
        runs = f"{scratch}/one", f"{scratch}/many"
        subprocess.run([*train, "-o", runs[0]], check=True)
        subprocess.run([*train, "-o", runs[1], "--domain-column=shop"], check=True)
        one, many = exports = [f"{run}.onnx" for run in runs]
        for run, export in zip(runs, exports, strict=True):
            dadee("export", run, export, "--format=onnx")
        texts = shuffled_examples("sentiment:electronics", flags.data_dir)[0][:_TEXTS]
        engines = {"ONNX int8": compare(one, many, texts), "JAX": compare(*runs, texts)}
    write_json(flags.out, {"processor": processor(), "engines": engines})


if __name__ == "__main__":
    main()
