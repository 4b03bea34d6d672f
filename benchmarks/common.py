"""The labelled texts that benchmarks score, and their result files."""

import argparse
import json
import os
import platform
import random
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from dadee_jax.data.columns import Request
from dadee_jax.data.examples import Example
from dadee_jax.data.reader import open_dataset
from dadee_jax.run_folder.layout import RunFolder
from dadee_jax.settings import DEFAULT_DATA_DIR, validate

RESULTS = Path(__file__).with_name("results")
_POOL_HELP = "labelled target texts that the run has not trained on, or held_out for its own"


def pool_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    """For a benchmark that takes RUN POOL OUT.json."""
    parser = argparse.ArgumentParser(f"python -m benchmarks.{name}", description=description)
    parser.add_argument("run")
    parser.add_argument("pool", help=_POOL_HELP)
    parser.add_argument("out", type=Path, help="a JSON file")
    parser.add_argument("--data-dir", default=DEFAULT_DATA_DIR)
    return parser


def pool_examples(run: str, pool: str, data_dir: str) -> tuple[list[str], list[str]]:
    from dadee_jax.fitting.inputs import corpus_for  # A peer's process needs no JAX.

    if pool != "held_out":
        return shuffled_examples(pool, data_dir)
    config = RunFolder(run).read_manifest()["config"] | {"data_dir": data_dir}
    held_out = corpus_for(validate(config)).target_test
    return shuffled(held_out.inventory.select(held_out.rows))


def pool_pass(run: str, pool: str, data_dir: str) -> tuple[np.ndarray, np.ndarray]:
    """Every exit's probabilities for the pool's texts, and their labels as indices."""
    from dadee_jax.engine.loading import read_saved

    texts, names = pool_examples(run, pool, data_dir)
    saved = read_saved(RunFolder(run), (), None)
    labels = np.array([*map(saved.model_config.label_names.index, names)])
    return saved.outputs(saved.text_tokenizer.encode(texts)).probabilities, labels


def shuffled_examples(spec: str, data_dir: str) -> tuple[list[str], list[str]]:
    return shuffled(open_dataset(spec, Request(labels="required"), data_dir).examples(True))


def shuffled(in_order: Iterable[Example]) -> tuple[list[str], list[str]]:
    """Their texts and their labels. Files are often sorted by class."""
    examples = list(in_order)
    random.Random(0).shuffle(examples)
    return [example.text for example in examples], [str(example.label) for example in examples]


def write_json(path: Path, report: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(report, indent=1) + "\n")


def processor() -> str:
    described = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    found = re.search(r"model name\s*: (.*)", described)
    vnni = ", with VNNI" if "vnni" in described else ""
    return f"{os.cpu_count()} cores of {found[1] if found else platform.processor()}{vnni}"


def tfidf_model(wrap: Any = lambda model: model) -> Any:
    """The simplest baseline."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    return make_pipeline(
        TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True),
        wrap(LogisticRegression(C=10, class_weight="balanced")),
    )
