"""`dadee train --tune` beside SetFit (Tunstall et al., 2022), on the same backbone and texts."""

import argparse
import json
import math
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import RESULTS, processor, write_json
from benchmarks.suite.answers import answer
from benchmarks.suite.record import recipe, rounded
from benchmarks.suite.scores import decided, score
from benchmarks.suite.splits import Split, job_splits
from benchmarks.suite.training import train
from dadee_jax.fitting.language import ENGLISH
from dadee_jax.models.conventions import usual_prefix
from dadee_jax.settings import DEFAULT_DATA_DIR

_JOB = "banking"
# Its paper's length: 20 similar and 20 dissimilar pairs for each text, in one epoch.
_SETFIT = {"num_iterations": 20, "num_epochs": 1, "batch_size": 16, "seed": 0}


def tuned(split: Split, scratch: Path) -> dict[str, float]:
    started = time.monotonic()
    run = train(split, scratch / "tuned", None, "--tune")
    seconds, answers = time.monotonic() - started, answer(run, split)
    scores = {
        way: score(decided(answers.probabilities[way], False), answers.truth, False)
        for way in ("unadapted", "full_depth", "early_exit")
    }
    return scores | {"seconds": round(seconds)}


def setfit(split: Split, scratch: Path) -> dict[str, float]:
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    prefix, started = usual_prefix(ENGLISH), time.monotonic()
    texts, labels = [prefix + x.text for x in split.source], [x.label for x in split.source]
    model = SetFitModel.from_pretrained(ENGLISH)
    model.model_body.forward = with_less_padding(model.model_body.forward)
    arguments = TrainingArguments(str(scratch), save_strategy="no", report_to="none", **_SETFIT)
    source = Dataset.from_dict({"text": texts, "label": labels})
    Trainer(model, arguments, train_dataset=source).train()
    seconds = time.monotonic() - started
    answers = model.predict([prefix + x.text for x in split.test])
    is_right = np.asarray(answers) == [x.label for x in split.test]
    return {"full_depth": float(is_right.mean()), "seconds": round(seconds)}


def with_less_padding(forward: Callable[..., Any]) -> Callable[..., Any]:
    """The same embeddings in far less time: a batch's longest quarter is padded apart."""
    import torch

    def in_two_parts(batch: dict[str, Any]) -> dict[str, Any]:
        lengths = batch["attention_mask"].sum(1)
        order = lengths.argsort()

        def embeddings(rows: Any) -> Any:
            width = lengths[rows].max()
            cut = {name: x[rows, :width] for name, x in batch.items() if torch.is_tensor(x)}
            return forward(batch | cut)["sentence_embedding"]

        parts = order.split(math.ceil(0.75 * len(order)))
        return {"sentence_embedding": torch.cat([*map(embeddings, parts)])[order.argsort()]}

    return in_two_parts


WAYS: dict[str, Callable[[Split, Path], dict[str, float]]] = {"tuned": tuned, "setfit": setfit}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy.tuning", description=__doc__)
    parser.add_argument("way", choices=WAYS, help="the file keeps the other's figures")
    parser.add_argument("--data-dir", type=Path, default=DEFAULT_DATA_DIR)
    parser.add_argument("--out", type=Path, default=RESULTS / "tuning.json")
    flags = parser.parse_args()
    (split,) = job_splits(_JOB, flags.data_dir.expanduser())
    with tempfile.TemporaryDirectory() as scratch:
        figures: dict[str, Any] = rounded(WAYS[flags.way](split, Path(scratch)))
    earlier = json.loads(flags.out.read_text()) if flags.out.exists() else {}
    about = {"recipe": recipe()} if flags.way == "tuned" else {}
    write_json(flags.out, earlier | about | {flags.way: figures | {"hardware": processor()}})


if __name__ == "__main__":
    main()
