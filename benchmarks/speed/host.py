"""What `dadee train` costs the host, on 12,000 reviews, with the device's programs stubbed out.

The stubs return noise of the right shapes, so the run's scores mean nothing. An accelerator could
not finish sooner than this.
"""

import argparse
import contextlib
import functools
import math
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np

from benchmarks.common import RESULTS, processor, shuffled_examples, write_json
from benchmarks.suite.training import write_examples
from dadee_jax import cli
from dadee_jax.data.examples import Example
from dadee_jax.data.packing import Packed
from dadee_jax.engine import devices, first_exit, frozen
from dadee_jax.models.classifier import Classifier
from dadee_jax.settings import DEFAULT_DATA_DIR
from dadee_jax.students import token_logits, word_network

_DOMAINS = {"source": ("books", "kitchen", "airline"), "target": ("dvd", "electronics", "imdb")}
_SPARE_ROWS = 1000  # Of a stub's noise, so that no two batches get the same.
_DRAW = np.random.default_rng(0)


def noise(shape: tuple[int, ...], dtype: Any = np.float32) -> jax.Array:
    """A random stretch of a stored table, since drawing anew would count as the host's time."""
    size, spare = math.prod(shape), _SPARE_ROWS * shape[-1]
    start = _DRAW.integers(spare)
    return jax.device_put(_table(size + spare, dtype)[start : start + size].reshape(shape))


@functools.cache
def _table(size: int, dtype: Any) -> np.ndarray:
    highest = 256 if dtype == np.uint8 else 1
    return (highest * _DRAW.random(size)).astype(dtype)


@contextlib.contextmanager
def stubbed_device() -> Iterator[None]:
    def encoder(classifier: Classifier, *_: Any) -> Callable[..., Any]:
        a = classifier.architecture

        def forward(_: Any, batch: Packed) -> tuple[jax.Array, jax.Array]:
            rows, width = batch.ids.shape
            return (
                noise((len(batch.slots), 1, a.num_layers, a.hidden_size), np.float16),
                noise((rows, 1, width, 2 * a.hidden_size // 8), np.uint8),
            )

        return forward

    def network(params: Any, stream: Any) -> jax.Array:
        return noise((stream.slots, len(params["output"]["bias"])))

    with (
        mock.patch.object(devices.Devices, "is_cpu", False),
        mock.patch.object(frozen, "_forward", encoder),
        mock.patch.object(first_exit, "_forward", network),
        mock.patch.object(word_network, "_descend", lambda _, learner, *__: learner),
        mock.patch.object(
            token_logits, "_applied", lambda head, signs: noise((len(signs), head.shape[1]))
        ),
    ):
        yield


def reviews(domains: tuple[str, ...], data_dir: str) -> list[Example]:
    found = (zip(*shuffled_examples(f"sentiment:{x}", data_dir), strict=True) for x in domains)
    return [Example(text, label=label) for part in found for text, label in part]


def measure(scratch: Path, data_dir: str) -> dict[str, float]:
    """The time leaves out starting Python and importing JAX."""
    by_side = {side: reviews(domains, data_dir) for side, domains in _DOMAINS.items()}
    files = [str(write_examples(scratch / f"{side}.jsonl", x)) for side, x in by_side.items()]
    with stubbed_device():
        started = time.process_time()
        if cli.main(["train", *files, "-o", str(scratch / "run")]):
            raise SystemExit("dadee train failed.")
        seconds = time.process_time() - started
    return {"reviews": sum(map(len, by_side.values())), "cpu_seconds": round(seconds, 1)}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.speed.host", description=__doc__)
    parser.add_argument("--out", type=Path, default=RESULTS / "host.json")
    parser.add_argument("--data-dir", default=DEFAULT_DATA_DIR)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        figures = measure(Path(scratch), flags.data_dir)
    write_json(flags.out, {"hardware": processor()} | figures)


if __name__ == "__main__":
    main()
