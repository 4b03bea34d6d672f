"""Runs each contender in a process of its own, taking turns, so that all meet the same noise."""

import contextlib
import multiprocessing
import pkgutil
import resource
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

_contender: Any = None


class Worker:
    def __init__(self, pool: ProcessPoolExecutor, build: str, *args: Any) -> None:
        self._pool = pool
        pool.submit(_build, build, *args).result()

    def call(self, method: str, *args: Any) -> tuple[float, Any]:
        """The seconds that the contender's method took, and its result."""
        time.sleep(0.3)  # The last contender's threads spin for a while before they rest.
        return self._pool.submit(_timed, method, *args).result()

    def peak_megabytes(self) -> float:
        return self._pool.submit(_peak_megabytes).result()


@contextlib.contextmanager
def worker(build: str, *args: Any) -> Iterator[Worker]:
    """`build` is `module:name`, so that a process imports one framework and no other."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield Worker(pool, build, *args)


def in_turns(names: Sequence[str], rounds: int) -> Iterator[tuple[int, str]]:
    """Each round starts with another contender."""
    for number in range(rounds):
        print(f"round {number + 1} of {rounds}", file=sys.stderr)
        yield from ((number, names[(number + i) % len(names)]) for i in range(len(names)))


def median_and_range(values: Sequence[float]) -> dict[str, float]:
    summary = {"median": statistics.median(values), "min": min(values), "max": max(values)}
    return {name: float(f"{value:.4g}") for name, value in summary.items()}


def ratios(slower: Sequence[float], faster: Sequence[float]) -> dict[str, float]:
    """Taken round by round, since a round's contenders share its texts and its noise."""
    return median_and_range([a / b for a, b in zip(slower, faster, strict=True)])


def _build(build: str, *args: Any) -> None:
    global _contender
    _contender = pkgutil.resolve_name(f"benchmarks.speed.{build}")(*args)


def _timed(method: str, *args: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = getattr(_contender, method)(*args)
    return time.perf_counter() - start, result


def _peak_megabytes() -> float:
    """Of the accelerator if there is one, and else of the process."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_available():
        return float(torch.cuda.max_memory_allocated() / 2**20)
    if (jax := sys.modules.get("jax")) and (stats := jax.devices()[0].memory_stats()):
        return float(stats["peak_bytes_in_use"] / 2**20)
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit
