"""The teacher's accuracy on two classes after each step, on a target as it is, skewed or biased."""

import argparse
from pathlib import Path

import numpy as np

import dadee_jax
from benchmarks.guard import skewed
from benchmarks.harness import shuffled_examples, write_json
from dadee_jax.data.corpus import read_corpus
from dadee_jax.data.tokens import Tokens
from dadee_jax.experiments.folder import RunFolder
from dadee_jax.experiments.loading import read_saved
from dadee_jax.inference.full_pass import all_logits
from dadee_jax.methods import teacher
from dadee_jax.methods.shares import estimated_shift
from dadee_jax.settings import DEFAULT_DATA_DIR, validate
from dadee_jax.training.devices import Devices

_BIAS = 0.5  # Added to one class's logits on the target alone, as a farther domain might.


def corrections(
    validation: np.ndarray, labels: np.ndarray, target: np.ndarray, tokens: Tokens
) -> dict[str, np.ndarray]:
    """Each builds on the one before it, but for the last, which replaces the one before it."""
    of_source, deep = (teacher.deep_logits(x, True) for x in (validation, target))
    steps = teacher.corrections(of_source, labels, deep, tokens, "none")
    unchecked = steps["words"] + [0, estimated_shift(np.diff(steps["words"])[:, 0], labels.mean())]
    first = {"last layer": target[:, -1], "deep exits": deep}
    return first | steps | {"shares without the check": unchecked}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.teacher", description=__doc__)
    parser.add_argument("config", help="such as sentiment:airline,kitchen,cpu")
    parser.add_argument("source_run", help="a run that holds this config's source model")
    parser.add_argument("out", type=Path, help="a JSON file")
    parser.add_argument("--data-dir", default=DEFAULT_DATA_DIR)
    flags = parser.parse_args()
    config = dadee_jax.load_config(flags.config)
    config.data_dir = flags.data_dir
    saved = read_saved(RunFolder(flags.source_run), (), "source")
    names, held_out = saved.card.label_names, read_corpus(validate(config)).source_validation
    texts, truth = shuffled_examples(config.target.path, flags.data_dir)
    tokens = saved.text_encoder.encode(texts)
    of_source = saved.text_encoder.encode(x.texts for x in held_out.inventory.select(held_out.rows))
    validation, target = (
        all_logits(saved.card.classifier(), saved.params, x, Devices.local())
        for x in (of_source, tokens)
    )

    def accuracies(chosen: list[tuple[int, str]], bias: np.ndarray | float = 0) -> dict[str, float]:
        rows = np.array([row for row, _ in chosen])
        found = corrections(validation, held_out.labels, target[rows] + bias, tokens.subset(rows))
        labels = np.array([names.index(name) for _, name in chosen])
        return {step: round(float((x.argmax(-1) == labels).mean()), 4) for step, x in found.items()}

    whole = list(enumerate(truth))
    targets = {"as it is": whole} | {f"90% {name}": skewed(whole, name) for name in names}
    report = {name: accuracies(rows) for name, rows in targets.items()}
    for name, bias in zip(names, _BIAS * np.eye(len(names)), strict=True):
        report[f"leaning {name}"] = accuracies(whole, bias)
    write_json(flags.out, report)


if __name__ == "__main__":
    main()
