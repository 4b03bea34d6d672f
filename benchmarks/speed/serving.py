"""`dadee serve` on loopback: 64 clients against bulk prediction, then ten times too much load.

The clients share the server's cores. Memory is read from /proc, so this needs Linux.
"""

import argparse
import asyncio
import collections
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import aiohttp
import numpy as np

import dadee_jax
from benchmarks.common import processor, shuffled_examples, write_json
from benchmarks.speed.harness import median_and_range, ratios
from dadee_jax.settings import DEFAULT_DATA_DIR

CLIENTS, _ROUNDS, _TEXTS = 64, 3, 1000
_FLOOD_SECONDS, _FLOOD_BATCH = 30, 8


async def steady(session: Any, texts: list[str], expected: Any) -> tuple[list[float], int]:
    """Each request's seconds, and how many answers differ from bulk prediction's."""
    waiting, seconds, wrong = zip(texts, expected, strict=True), [], []

    async def client() -> None:
        for text, answer in waiting:
            start = time.perf_counter()
            async with session.post("/predict", json={"inputs": text}) as response:
                best = (await response.json())[0]
            seconds.append(time.perf_counter() - start)
            wrong.append((best["label"], best["score"]) != (answer.label, answer.confidence))

    await asyncio.gather(*(client() for _ in range(CLIENTS)))
    return seconds, sum(wrong)


async def flood(session: Any, texts: list[str], rate: float, pid: int) -> dict[str, Any]:
    """Offers `rate` texts a second in small batches, whatever the server answers."""
    statuses: collections.Counter[int] = collections.Counter()
    megabytes: list[int] = []

    async def send(number: int) -> None:
        batch = [[texts[(number * _FLOOD_BATCH + i) % len(texts)]] for i in range(_FLOOD_BATCH)]
        async with session.post("/predict", json={"inputs": batch}) as response:
            await response.read()
            statuses[response.status] += 1

    start, each = time.perf_counter(), _FLOOD_BATCH / rate
    async with asyncio.TaskGroup() as group:
        for number in range(int(_FLOOD_SECONDS / each)):
            await asyncio.sleep(start + number * each - time.perf_counter())
            group.create_task(send(number))
            if time.perf_counter() - start > 3 * len(megabytes):
                megabytes.append(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) // 256)
        offered = round((number + 1) * _FLOOD_BATCH / (time.perf_counter() - start))
    return {
        "texts_offered_a_second": offered,
        "statuses": statuses,
        "mb_every_3_seconds": megabytes,
    }


async def measure(model: Any, url: str, pid: int, texts: list[str]) -> dict[str, Any]:
    bulk, served, latencies, wrong = [], [], [], 0
    async with aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0)) as session:
        for _ in range(_ROUNDS):
            start = time.perf_counter()
            expected, middle = model.predict(texts), time.perf_counter()
            seconds, differing = await steady(session, texts, expected)
            bulk.append(len(texts) / (middle - start))
            served.append(len(texts) / (time.perf_counter() - middle))
            latencies += seconds
            wrong += differing
        overload = await flood(session, texts, 10 * max(served), pid)
    return {
        "texts_a_second": {"bulk": median_and_range(bulk), "served": median_and_range(served)},
        "share_of_bulk": ratios(served, bulk),
        "answers": {"asked": _ROUNDS * len(texts), "received": len(latencies), "wrong": wrong},
        "latency_ms": {f"p{p}": round(1000 * np.percentile(latencies, p)) for p in (50, 99)},
        "overload": overload,
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.speed.serving", description=__doc__)
    parser.add_argument("export", help="an ONNX export")
    parser.add_argument("texts", help="a labelled file or named set")
    parser.add_argument("out", type=Path, help="a JSON file")
    parser.add_argument("--data-dir", default=DEFAULT_DATA_DIR)
    flags = parser.parse_args()
    texts = shuffled_examples(flags.texts, flags.data_dir)[0][:_TEXTS]
    (model := dadee_jax.load(flags.export)).warmup()
    command = [sys.executable, "-m", "dadee_jax.cli", "serve", flags.export, "--port=0"]
    start = time.perf_counter()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = server.stderr and re.search(r"http://\S+", server.stderr.readline())
            assert url, "The server did not start."
            facts = {
                "processor": processor(),
                "ready_seconds": round(time.perf_counter() - start, 2),
            }
            write_json(flags.out, facts | asyncio.run(measure(model, url[0], server.pid, texts)))
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
