"""What early exit and int8 cost a domain that `dadee add-domain` joins to a model of reviews.

The model learns from books and DVDs. Each other domain then joins it alone, with the unlabelled
texts and the test texts of its row of the suite.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np

import dadee_jax
from benchmarks.common import RESULTS, processor, write_json
from benchmarks.suite.answers import open_model
from benchmarks.suite.record import recipe, rounded
from benchmarks.suite.splits import Split, job_splits
from benchmarks.suite.training import dadee, write_examples, write_files
from dadee_jax.base.console import run_command
from dadee_jax.settings import DEFAULT_DATA_DIR

_FIRST_JOB = "sentiment:books:dvd"
_JOB_OF_DOMAIN = {
    "electronics": "sentiment:dvd:electronics",
    "airline": "sentiment:kitchen:airline",
}


def first_model(split: Split, folder: Path) -> Path:
    files = write_files(split, folder)
    records = ({"text": x.text, "label": x.label, "domain": "books"} for x in split.source)
    source, target = files["source.path"], files["target.path"]
    source.write_text("".join(json.dumps(x) + "\n" for x in records))
    flags = "--domain-column", "domain", "-o", folder / "run"
    dadee("train", source, target, *flags, log=folder / "train.log")
    return folder / "run"


def measure(run: Path, name: str, split: Split, folder: Path) -> dict[str, float]:
    folder.mkdir()
    unlabelled = [example._replace(label=None) for example in split.target]
    file = write_examples(folder / "texts.jsonl", unlabelled)
    grown, int8, log = folder / "grown", folder / "int8", folder / "log"
    dadee("add-domain", run, file, "--name", name, "-o", grown, log=log)
    dadee("export", grown, int8, "--format=onnx", log=log)
    texts, labels = [x.text for x in split.test], [x.label for x in split.test]
    model = open_model(grown)  # Its full pass reads the suite's cached features.
    config = model.model_config
    tokens = model.text_tokenizer.encode(texts).in_domains(config.domains.index(name))
    full_depth = np.take(config.label_names, model.outputs(tokens).probabilities[:, -1].argmax(1))
    exported = dadee_jax.load(int8).predict(texts, domain=name)
    return {
        "test_texts": len(texts),
        "float32_full_depth": float(np.mean(np.equal(full_depth, labels))),
        "export": float(np.mean(np.equal(exported.labels, labels))),
        "mean_exit_layer": float(np.mean(exported.exit_layers)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.accuracy.added_domain", description=__doc__
    )
    parser.add_argument("--data-dir", type=Path, default=DEFAULT_DATA_DIR)
    parser.add_argument("--out", type=Path, default=RESULTS / "added_domain.json")
    flags = parser.parse_args()
    data_dir = flags.data_dir.expanduser()
    first = job_splits(_FIRST_JOB, data_dir)[0]
    splits = {name: job_splits(job, data_dir)[0] for name, job in _JOB_OF_DOMAIN.items()}
    with tempfile.TemporaryDirectory() as scratch:
        run = first_model(first, Path(scratch, "first"))
        domains = {name: measure(run, name, x, Path(scratch, name)) for name, x in splits.items()}
    write_json(
        flags.out, {"recipe": recipe(), "hardware": processor(), "domains": rounded(domains)}
    )


if __name__ == "__main__":
    sys.exit(run_command(main))
