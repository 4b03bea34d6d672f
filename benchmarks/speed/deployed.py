"""An int8 ONNX export beside PyTorch and stock ONNX Runtime, on the same weights and texts.

The texts are the run's held-out ones. Every contender tokenises, has all cores, and takes turns.
"""

import argparse
import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import dadee_jax
from benchmarks.common import pool_examples, processor, shuffled_examples, tfidf_model, write_json
from benchmarks.speed.harness import in_turns, median_and_range, ratios, worker
from dadee_jax.base.storage import read_json
from dadee_jax.run_folder.layout import RunFolder
from dadee_jax.settings import DEFAULT_DATA_DIR

OURS, PYTORCH, STOCK = "ours, ONNX int8", "PyTorch", "stock ONNX Runtime int8"
_SINGLY, _FOR_OTHER_BACKBONES = 40, 32  # Texts in a round.


class Loaded:
    def __init__(self, path: str, threshold: float | None = None) -> None:
        self._model, self._threshold = dadee_jax.load(path), threshold

    def prepare(self, texts: list[str]) -> None:
        self._model.warmup()

    def bulk(self, texts: list[str]) -> list[tuple[str, int]]:
        return [(x.label, x.exit_layer) for x in self._model.predict(texts, self._threshold)]

    def single(self, texts: list[str]) -> list[tuple[str, int]]:
        return [self.bulk([text])[0] for text in texts]


class Tfidf(Loaded):
    def __init__(self, source: str, data_dir: str) -> None:
        self._model = tfidf_model().fit(*shuffled_examples(source, data_dir))

    def prepare(self, texts: list[str]) -> None:
        self.bulk(texts)

    def bulk(self, texts: list[str]) -> list[tuple[str, int]]:
        return [(str(label), 0) for label in self._model.predict(texts)]


class HeldOut:
    """In a process of its own, since a child's peak memory starts from its parent's."""

    examples = staticmethod(pool_examples)


def export(run: str, folder: str, *flags: str) -> str:
    subprocess.run(
        [sys.executable, "-m", "dadee_jax.cli", "export", run, folder, *flags], check=True
    )
    return folder


def first_answer_seconds(path: str) -> float:
    start, command = time.perf_counter(), [sys.executable, "-m", "dadee_jax.cli", "predict", path]
    subprocess.run(command, input=b"Fine, I suppose.", check=True, capture_output=True)
    return time.perf_counter() - start


def compare(
    contenders: dict[str, tuple[Any, ...]], texts: list[str], labels: list[str], rounds: int
) -> dict[str, Any]:
    report: dict[str, Any] = {name: {} for name in contenders}
    with contextlib.ExitStack() as stack:
        workers = {name: stack.enter_context(worker(*how)) for name, how in contenders.items()}
        for name, one in workers.items():
            report[name]["batch_size"] = one.call("prepare", texts[-_FOR_OTHER_BACKBONES:])[1]
        for mode, size in (("single", _SINGLY), ("bulk", len(texts) // rounds)):
            runs: dict[str, list[Any]] = {name: [] for name in workers}
            for number, name in in_turns([*workers], rounds):
                count = min(size, _FOR_OTHER_BACKBONES) if name.startswith("frozen") else size
                runs[name].append(workers[name].call(mode, texts[number * size :][:count]))
            ms = {k: [1000 * taken / len(x) for taken, x in found] for k, found in runs.items()}
            for name in workers:
                report[name][mode] = {
                    "ms_a_text": median_and_range(ms[name]),
                    "ours_is_faster_by": ratios(ms[name], ms[OURS]),
                }
        for name, one in workers.items():
            answers, layers = zip(*(x for _, batch in runs[name] for x in batch), strict=True)
            report[name] |= {
                "accuracy": round(statistics.fmean(map(str.__eq__, answers, labels)), 4),
                "mean_exit": round(statistics.fmean(layers), 2),
                "peak_mb": round(one.peak_megabytes()),
            }
    return report


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.speed.deployed", description=__doc__)
    add = parser.add_argument
    add("run")
    add("out", type=Path, help="a JSON file")
    add(
        "--beside",
        nargs="*",
        default=[],
        help="runs of probe on the same data with other backbones",
    )
    add("--data-dir", default=DEFAULT_DATA_DIR)
    add("--rounds", type=int, default=5)
    flags, frozen = parser.parse_args(), {}
    with worker("deployed:HeldOut") as reader:
        texts, labels = reader.call("examples", flags.run, "held_out", flags.data_dir)[1]
    source = read_json(RunFolder(flags.run).config)["source"]["path"]
    with tempfile.TemporaryDirectory() as scratch:
        ours = export(flags.run, f"{scratch}/ours", "--format=onnx")
        with worker("peers:write_onnx", plain := export(flags.run, f"{scratch}/plain")):
            contenders: dict[str, tuple[Any, ...]] = {
                OURS: ("deployed:Loaded", ours),
                f"{OURS}, full depth": ("deployed:Loaded", ours, 1),
                PYTORCH: ("peers:Torch", plain),
                STOCK: ("peers:Onnx", plain, "int8.onnx"),
                "TF-IDF": ("deployed:Tfidf", source, flags.data_dir),
            }
        for number, run in enumerate(flags.beside):
            results = read_json(RunFolder(run).results)
            name = f"frozen {results['backbone'].rpartition('/')[2]}, PyTorch"
            contenders[name] = "peers:Torch", export(run, f"{scratch}/{number}", "--stage=source")
            frozen[name] = round(results["target"]["unadapted"]["accuracy"], 4)
        found = compare(contenders, texts, labels, flags.rounds)
        starts = [first_answer_seconds(ours) for _ in range(flags.rounds)]
    for name, accuracy in frozen.items():  # They are timed on few texts, and scored on all.
        found[name]["accuracy"] = accuracy
    facts = {"processor": processor(), "texts": len(texts) // flags.rounds * flags.rounds}
    write_json(
        flags.out, facts | {"first_answer_seconds": median_and_range(starts), "contenders": found}
    )


if __name__ == "__main__":
    main()
