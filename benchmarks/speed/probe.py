"""What `dadee train` costs: against one pass of its encoder, against fine-tuning, and at scale.

Every run is a new process with empty caches, so its time includes starting and compiling.
"""

import argparse
import dataclasses
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from huggingface_hub.constants import HF_HOME

from benchmarks.accuracy.guard import write_rows
from benchmarks.common import shuffled_examples
from benchmarks.speed.harness import worker
from dadee_jax.base.storage import write_json
from dadee_jax.run_folder.layout import RunFolder
from dadee_jax.settings import DEFAULT_DATA_DIR

SOURCE, TARGET, OTHER_SOURCE = "sentiment:books", "sentiment:dvd", "sentiment:kitchen"
_PATIENCE = 5.2  # Fine-tuning is stopped once it has taken so many times as long.
_SCALE_TOKENS = 24  # So that 40,000 texts take minutes.


class PlainPass:
    def __init__(self, run: str, texts: list[str]) -> None:
        from dadee_jax.engine.loading import read_saved

        self._saved, self._texts = read_saved(RunFolder(run), (), None), texts
        self.run(compiling=True)

    def run(self, compiling: bool = False) -> None:
        """Tokenises and encodes, in packed batches. It caches and learns nothing."""
        from dadee_jax.engine.devices import Devices
        from dadee_jax.engine.full_pass import full_pass
        from dadee_jax.models.classifier import build_classifier

        classifier = dataclasses.replace(build_classifier(self._saved.model_config), first_exit=1)
        tokens = self._saved.text_tokenizer.encode(self._texts[: 40 if compiling else None])
        full_pass(classifier, self._saved.params, tokens, Devices.local())


def timed_run(
    config: str, folder: Path, cache: Path, keys: dict[str, Any], limit: float = 3600
) -> dict[str, Any]:
    flags = [f"--config.{key}={value}" for key, value in keys.items()]
    command = [sys.executable, "-m", "dadee_jax.main", "--config", config, "--workdir", str(folder)]
    start = time.perf_counter()
    process = subprocess.Popen(
        [*command, *flags], env=os.environ | {"XDG_CACHE_HOME": str(cache), "HF_HOME": HF_HOME}
    )
    (timer := threading.Timer(limit, process.kill)).start()
    _, status, usage = os.wait4(process.pid, 0)
    timer.cancel()
    seconds = time.perf_counter() - start
    if status and seconds < limit:
        raise SystemExit(f"{config} failed.")
    return {
        "seconds": round(seconds, 1),
        "peak_mb": usage.ru_maxrss // 1024,
        "finished": status == 0,
    }


def passages(path: Path, spec: str, data_dir: str, count: int) -> str:
    """So many different texts, each a stretch of a review with its label."""
    draw, reviews = random.Random(0), list(zip(*shuffled_examples(spec, data_dir), strict=True))
    rows: dict[str, str] = {}
    while len(rows) < count:
        text, label = draw.choice(reviews)
        first = draw.randrange(max(1, len(words := text.split()) - _SCALE_TOKENS))
        rows[" ".join(words[first : first + _SCALE_TOKENS])] = label
    return write_rows(path, [*rows.items()])


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.speed.probe", description=__doc__)
    parser.add_argument("out", type=Path, help="a JSON file")
    parser.add_argument("--data-dir", default=DEFAULT_DATA_DIR)
    flags, report = parser.parse_args(), {}
    os.environ.setdefault("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")  # As launch/run.sh, for all.

    def record(name: str, figures: dict[str, Any]) -> None:
        report[name] = figures
        write_json(flags.out, report)

    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        data = {"data_dir": flags.data_dir, "source.path": SOURCE, "target.path": TARGET}
        record("probe", timed_run("auto", scratch / "probe", scratch / "cache", data))
        texts = [x for spec in (SOURCE, TARGET) for x in shuffled_examples(spec, flags.data_dir)[0]]
        with worker("probe:PlainPass", str(scratch / "probe"), texts) as plain:
            record("plain pass", {"seconds": round(plain.call("run")[0], 1)})
        other = data | {"source.path": OTHER_SOURCE}
        record("another source", timed_run("auto", scratch / "other", scratch / "cache", other))
        for count in (2000, 20_000):
            keys: dict[str, Any] = {"model.max_length": _SCALE_TOKENS}
            for side, spec in (("source", SOURCE), ("target", TARGET)):
                keys[f"{side}.path"] = passages(
                    scratch / f"{side}.csv", spec, flags.data_dir, count
                )
            record(
                f"{count} passages",
                timed_run("auto", scratch / f"run-{count}", scratch / f"cache-{count}", keys),
            )
        limit = _PATIENCE * report["probe"]["seconds"]
        record(
            "custom:best",
            timed_run("custom:best", scratch / "best", scratch / "cache-best", data, limit),
        )


if __name__ == "__main__":
    main()
