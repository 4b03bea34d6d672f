"""Labelled texts in memory, and the product's own fit on them."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import dadee_jax
from dadee_jax.config import override
from dadee_jax.data import splits
from dadee_jax.data.columns import Request
from dadee_jax.data.dataset import take_inventory
from dadee_jax.data.parts import table_in_memory
from dadee_jax.data.reader import open_dataset
from dadee_jax.engine.model import JaxModel
from dadee_jax.evaluation.answers import named
from dadee_jax.exits.outputs import ExitOutputs
from dadee_jax.fitting.fit import Fit, fit
from dadee_jax.fitting.inputs import corpus_for
from dadee_jax.settings import validate

FOLDS = 5


class Rows(NamedTuple):
    texts: np.ndarray
    hashes: np.ndarray
    labels: Any  # Their names.
    domains: Any = None

    def take(self, rows: Any) -> "Rows":
        return Rows._make(None if x is None else x[rows] for x in self)


def read(path: str | Path, data_dir: str = "") -> Rows:
    found = take_inventory(open_dataset(str(path), Request(), data_dir), need_labels=False)
    texts = np.array([x.text for x in found.select(np.arange(len(found)))], object)
    return Rows(texts, found.hashes, np.fromiter(named(found.labels, found.label_names), object))


def job_files(folder: Path) -> list[Path]:
    """A job's source and target, in any format."""
    return [next(folder.glob(f"{side}.*")) for side in ("source", "target")]


def in_folds(target: Rows, folds: int = FOLDS) -> tuple[Rows, list[tuple[Rows, Rows]]]:
    """The texts of the first `folds` fifths, and for each fifth the other texts and its own."""
    target = target.take(np.sort(np.unique(target.hashes, return_index=True)[1]))  # As a run does.
    fold_of = (FOLDS * splits.draws(target.hashes, 0, "test")).astype(int)
    scored = np.argsort(fold_of, kind="stable")[: np.sum(fold_of < folds)]
    each = [(target.take(fold_of != x), target.take(fold_of == x)) for x in range(folds)]
    return target.take(scored), each


def train(
    keys: dict[str, Any],
    source: Rows | None,
    target: Rows | None,
    test: Rows,
    few: Any = None,
    earlier: Any = None,
) -> Fit:
    """What `dadee train` fits with those config keys. An `earlier` fit lends its source stage."""
    config, tables = dadee_jax.load_config("auto"), []
    files = {
        "source.path": source,
        "target.path": target and target._replace(labels=None),
        "target.test_path": test,
        "target.labelled_path": few,
    }
    for key, rows in files.items():
        if rows is not None:
            tables.append(table_in_memory(key, rows.texts, rows.labels, rows.domains))
            override(config, key, key)
    for key, value in keys.items():
        if key == "teacher.weak_labels":
            weak = [table_in_memory(f"voter {n}", x.texts, x.labels) for n, x in enumerate(value)]
            tables, value = tables + weak, [x.table.name for x in weak]
        override(config, key, value)
    if source and source.domains is not None:
        config.source.domain_column = "domain"
    settings = validate(config)
    corpus = corpus_for(settings, tables)
    if earlier and source:
        fitted = fit(settings, corpus, earlier.store.with_source_alone())
        if fitted.config.max_length == earlier.config.max_length:  # It chose the same reading.
            return fitted
    return fit(settings, corpus)


def outputs(model: JaxModel, rows: Rows, max_features: int = 0) -> ExitOutputs:
    return model.outputs(model.text_tokenizer.encode(rows.texts), max_features)


def names_of(model: JaxModel, answers: np.ndarray) -> np.ndarray:
    return np.array(model.model_config.label_names, object)[answers]
