"""What `dadee train` costs in time and memory: from empty caches, again, and at scale."""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from huggingface_hub.constants import HF_HOME

from benchmarks.common import RESULTS, processor, shuffled_examples, write_json
from benchmarks.suite.record import recipe
from benchmarks.suite.training import write_examples
from dadee_jax.data.examples import Example
from dadee_jax.settings import DEFAULT_DATA_DIR

_REVIEWS = "sentiment:books", "sentiment:dvd"
_PASSAGE_TOKENS = 24  # So that 40,000 texts take minutes.


def timed_run(words: list[Any], cache: Path) -> dict[str, float]:
    """The run is a new process, so its time includes starting and compiling."""
    environment = os.environ | {"XDG_CACHE_HOME": str(cache), "HF_HOME": HF_HOME}
    with tempfile.TemporaryDirectory() as run:
        command = [sys.executable, "-m", "dadee_jax.cli", "train", *map(str, words), "-o", run]
        start = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, env=environment).pid, 0)
        seconds = time.perf_counter() - start
    if status:
        raise SystemExit("dadee train failed.")
    return {"seconds": round(seconds), "peak_mb": usage.ru_maxrss // 1024}


def passages(spec: str, data_dir: str, count: int) -> list[Example]:
    """`count` different texts, each a stretch of a review with its label."""
    draw, reviews = random.Random(0), list(zip(*shuffled_examples(spec, data_dir), strict=True))
    labels: dict[str, str] = {}
    while len(labels) < count:
        text, label = draw.choice(reviews)
        first = draw.randrange(max(1, len(words := text.split()) - _PASSAGE_TOKENS))
        labels[" ".join(words[first : first + _PASSAGE_TOKENS])] = label
    return [Example(text, label=label) for text, label in labels.items()]


def measure(scratch: Path, data_dir: str) -> dict[str, dict[str, float]]:
    reviews = [*_REVIEWS, f"--config.data_dir={data_dir}"]
    runs = {
        "2,000 + 2,000 reviews": timed_run(reviews, scratch / "reviews"),
        "the same, with cached features": timed_run(reviews, scratch / "reviews"),
    }
    for count in (2000, 20_000):
        files = [
            write_examples(scratch / f"{side}.jsonl", passages(spec, data_dir, count))
            for side, spec in zip(("source", "target"), _REVIEWS, strict=True)
        ]
        words = [*files, f"--config.model.max_length={_PASSAGE_TOKENS}"]
        words.append("--config.model.truncation=head_tail")
        name = f"{count:,} + {count:,} passages of {_PASSAGE_TOKENS} tokens"
        runs[name] = timed_run(words, scratch / str(count))
    return runs


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.speed.probe", description=__doc__)
    parser.add_argument("--out", type=Path, default=RESULTS / "cost.json")
    parser.add_argument("--data-dir", default=DEFAULT_DATA_DIR)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        runs = measure(Path(scratch), flags.data_dir)
    write_json(flags.out, {"recipe": recipe(), "hardware": processor(), "runs": runs})


if __name__ == "__main__":
    main()
