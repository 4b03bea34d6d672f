"""Measures one row in a folder of its own, which remembers it once it is finished."""

import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.common import processor
from benchmarks.suite.answers import answer, joined
from benchmarks.suite.record import rounded
from benchmarks.suite.scores import row_scores
from benchmarks.suite.splits import Split, fingerprint
from benchmarks.suite.training import train, write_examples
from dadee_jax.base import storage
from dadee_jax.run_folder.layout import RunFolder


def measure(
    splits: Sequence[Split], folder: Path, backbone: str | None, keep_runs: bool
) -> dict[str, Any]:
    """A kept run is `folder/1/run`, with its test texts in `folder/1/test.jsonl`."""
    started, answers = time.monotonic(), []
    for number, split in enumerate(splits, 1):
        storage.remove(
            storage.resolve(folder / str(number))
        )  # A killed attempt's, or older code's.
        run = train(split, folder / str(number), backbone)
        answers.append(answer(run, split))
        config = RunFolder(run).read_model_config()
        if keep_runs:
            write_examples(run.with_name("test.jsonl"), split.test)
        else:
            shutil.rmtree(run)
    facts = {
        "backbone": config.backbone,
        "hardware": processor(),
        "data": fingerprint(splits),
        "runs": len(splits),
        "source_texts": len(splits[0].source),
        "target_texts": len(splits[0].target),
    }
    scores = row_scores(joined(answers), config)
    return rounded(facts | scores | {"seconds": round(time.monotonic() - started)})
