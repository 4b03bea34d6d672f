"""A source model's accuracy on a target when it reads only the head, or half as much."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.harness import shuffled_examples, write_json
from dadee_jax.analysis.scores import paired_gain
from dadee_jax.data.tokens import TextEncoder
from dadee_jax.experiments.folder import RunFolder
from dadee_jax.experiments.loading import read_saved
from dadee_jax.inference.full_pass import all_logits
from dadee_jax.settings import DEFAULT_DATA_DIR
from dadee_jax.training.devices import Devices


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.lengths", description=__doc__)
    parser.add_argument("run")
    parser.add_argument("pool", help="labelled target texts")
    parser.add_argument("out", type=Path, help="a JSON file")
    parser.add_argument("--data-dir", default=DEFAULT_DATA_DIR)
    parser.add_argument("--texts", type=int, default=800)
    flags = parser.parse_args()
    saved = read_saved(RunFolder(flags.run), (), "source")
    texts, names = (x[: flags.texts] for x in shuffled_examples(flags.pool, flags.data_dir))
    card, labels = saved.card, [*map(saved.card.label_names.index, names)]

    def right(length: int, truncation: str) -> np.ndarray:
        tokens = TextEncoder(saved.text_encoder.tokenizer, length, truncation).encode(texts)
        logits = all_logits(card.classifier(), saved.params, tokens, Devices.local())
        return np.equal(logits[:, -1].argmax(-1), labels)

    readings = (
        (card.max_length, "head_tail"),
        (card.max_length, "head"),
        (card.max_length // 2, "head_tail"),
    )
    found = {reading: right(*reading) for reading in readings}
    rows = [
        {"length": length, "truncation": truncation, "accuracy": x.mean()}
        | {"gain": paired_gain(found[readings[0]], x)}
        for (length, truncation), x in found.items()
    ]
    write_json(flags.out, {"backbone": card.backbone, "texts": len(texts), "readings": rows})


if __name__ == "__main__":
    main()
