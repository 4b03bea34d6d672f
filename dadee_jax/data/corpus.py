"""A run's data: read, checked and split before any model is loaded."""

import dataclasses
import hashlib
import logging
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dadee_jax.base.errors import InputError
from dadee_jax.base.progress import progress_bar
from dadee_jax.data import splits
from dadee_jax.data.class_shares import parse_class_shares
from dadee_jax.data.columns import Request
from dadee_jax.data.dataset import Inventory, take_inventory
from dadee_jax.data.labels import label_key
from dadee_jax.data.reader import open_dataset
from dadee_jax.data.tokens import TextTokenizer, Tokens
from dadee_jax.settings import Settings

_log = logging.getLogger(__name__)
_NAMES_SHOWN = 8
_MOST_WITHOUT_STEPS = 20_000  # Target texts. All their features are in memory at once.


class Part(NamedTuple):
    """Some rows of a data set."""

    inventory: Inventory
    rows: np.ndarray

    @property
    def hashes(self) -> np.ndarray:
        return self.inventory.hashes[self.rows]

    @property
    def labels(self) -> np.ndarray:
        return self.inventory.labels[self.rows]

    def tokenize(self, tokenizer: TextTokenizer, cache: Path) -> Tokens:
        def texts() -> Any:
            with progress_bar("tokenising", len(self.rows), "text") as bar:
                for example in self.inventory.select(self.rows):
                    bar.update()
                    yield example.texts

        if len(self.rows) == 0:
            return tokenizer.encode([])
        identity = self.inventory.text_fingerprint + _digest(self.rows.tobytes())
        return tokenizer.encode_cached(texts(), cache, identity)


@dataclasses.dataclass(frozen=True)
class Corpus:
    label_names: list[str]
    source_train: Part
    source_validation: Part
    target_train: Part
    target_test: Part
    test_labels: np.ndarray | None  # In the source's classes, -1 where absent. For scoring only.
    target_calibration: Part | None = None
    target_shares: np.ndarray | None = None  # Of each class, where the user has stated them.

    def parts(self) -> dict[str, Part]:
        return {name: part for name, part in vars(self).items() if isinstance(part, Part)}

    @property
    def seen_hashes(self) -> np.ndarray:
        """Of every text that shaped the model."""
        parts = self.source_train, self.source_validation, self.target_train
        return np.unique(np.concatenate([part.hashes for part in parts]))

    @property
    def tests_on_source(self) -> bool:
        """Whether source validation stands in for a test set, as there is no target file."""
        return self.target_test is self.source_validation

    @property
    def has_pairs(self) -> bool:
        return self.source_train.inventory.dataset.columns.text_pair is not None

    @property
    def seen_test_texts(self) -> int:
        trained_on = np.concatenate([self.source_train.hashes, self.target_train.hashes])
        return int(np.isin(self.target_test.hashes, trained_on).sum())

    def fingerprints(self) -> dict[str, str]:
        source, test = self.source_train.inventory, self.target_test.inventory
        target = self.target_train
        labels = b"" if self.test_labels is None else self.test_labels.tobytes()
        names = "\0".join(self.label_names).encode()
        return {
            "source": _digest(source.text_fingerprint.encode() + source.labels.tobytes() + names),
            "target": target.inventory.text_fingerprint if len(target.rows) else "",
            "test": _digest(test.text_fingerprint.encode() + labels),
        }


def read_corpus(settings: Settings, texts_needed: int | None = None) -> Corpus:
    """`texts_needed` is for a method without training steps, which may also have no target.

    It adapts on all the target's texts, unless they give it so many to calibrate on.
    """
    source, seed = settings.source, settings.seed
    labelled = read_inventory(settings, source.path, Request(source, "source.", "required"))
    check_classes(labelled)
    known = labelled.hashes, labelled.labels
    train, validation = splits.stratified_split(*known, source.validation_share, seed)
    train = splits.stratified_sample(train, *known, source.max_examples, seed)
    validation = splits.stratified_sample(validation, *known, source.max_validation_examples, seed)
    if len(train) < len(labelled.label_names):
        raise InputError(f"source.max_examples is below the {len(labelled.label_names)} classes.")
    source_validation = Part(labelled, validation)
    target_train, target_test = _split_target(settings, source_validation)
    calibration, shares = None, None
    if settings.exit.calibrates:
        in_source = labelled.hashes[np.concatenate([train, validation])]
        target_train, calibration = _split_calibration(
            settings, target_train, in_source, texts_needed
        )
    if texts_needed is None:  # Texts that the schedule would never draw need not be tokenised.
        drawn = max(1, settings.adapt.total_steps(len(train))) * settings.adapt.batch_size
        limit = min(drawn, settings.target.max_examples or drawn)
    else:
        limit = settings.target.max_examples or _MOST_WITHOUT_STEPS
    rows = splits.sample(target_train.rows, target_train.inventory.hashes, limit, seed)
    target_train = target_train._replace(rows=rows)
    if (stated := settings.target.class_shares) is not None:
        shares = parse_class_shares(stated, labelled.label_names, np.bincount(labelled.labels))
    for part in (target_train, target_test):
        _check_same_kind(labelled, part.inventory)
    corpus = Corpus(
        label_names=labelled.label_names,
        source_train=Part(labelled, train),
        source_validation=source_validation,
        target_train=target_train,
        target_test=target_test,
        test_labels=in_source_classes(target_test, labelled.label_names),
        target_calibration=calibration,
        target_shares=shares,
    )
    if seen := corpus.seen_test_texts:
        _log.warning(
            "%d of the %d test texts also occur in the training data, which flatters their scores.",
            *(seen, len(target_test.rows)),
        )
    return corpus


def check_classes(source: Inventory) -> None:
    names, column = source.label_names, source.dataset.columns.label
    if len(names) == 1:
        raise InputError(f"{source.name} has only one class, {names[0]!r}. A classifier needs two.")
    if len(names) > max(len(source) / 2, 5):
        raise InputError(
            f"The label column {column!r} of {source.name} has {len(names):,} different values in "
            f"{len(source):,} rows, so it looks like free text or an id. "
            "Name the right one with source.label_column."
        )
    _, firsts = np.unique(source.hashes, return_index=True)
    distinct = np.bincount(source.labels[firsts], minlength=len(names))
    if small := [name for name, count in zip(names, distinct, strict=True) if count < 2]:
        raise InputError(
            f"Too small to split into training and validation: {_listed(small)} in {source.name}. "
            "Each class needs 2 different texts. Add some, or merge or remove the class."
        )


def read_inventory(settings: Settings, path: str, request: Request) -> Inventory:
    dataset = open_dataset(path, request, settings.data_dir)
    inventory = take_inventory(dataset, need_labels=request.labels == "required")
    name = inventory.name
    chosen = ", ".join(f"{k}={v!r}" for k, v in dataset.columns._asdict().items() if v is not None)
    _log.info("Read %s rows from %s (%s).", f"{len(inventory):,}", name, chosen)
    inventory.skipped.warn(name)
    return inventory


def _split_target(settings: Settings, source_validation: Part) -> tuple[Part, Part]:
    target, seed, source = settings.target, settings.seed, source_validation.inventory
    like = source.dataset.columns
    request = Request(target, "target.", "ignored" if target.test_path else "evident", like)
    if not target.path and not target.test_path:
        return Part(source, np.arange(0)), source_validation
    texts = read_inventory(settings, target.path, request) if target.path else source
    if target.test_path:
        request = dataclasses.replace(request, labels="required", split="held out")
        tests = read_inventory(settings, target.test_path, request)
        train = np.arange(len(texts) if target.path else 0)
        test = splits.sample(np.arange(len(tests)), tests.hashes, target.max_test_examples, seed)
    else:
        tests = texts
        share, limit = target.test_share, target.max_test_examples
        train, test = splits.hash_split(texts.hashes, share, limit, seed)
        if len(train) == 0:
            raise InputError(f"{texts.name} has one distinct text, and adaptation needs more.")
    return Part(texts, train), Part(tests, test)


def _split_calibration(
    settings: Settings, target: Part, in_source: np.ndarray, texts_needed: int | None
) -> tuple[Part, Part | None]:
    """Texts to adapt on, and texts for calibration that nothing else has seen."""
    share, limit = settings.exit.calibration_share, settings.exit.max_calibration_examples
    if len(target.rows) == 0:
        return target, None
    texts = target.inventory
    train, held_out = splits.hash_split(target.hashes, share, limit, settings.seed, "exit")
    held_out = held_out[~np.isin(target.hashes[held_out], in_source)]
    if texts_needed is not None and (len(train) == 0 or len(held_out) < texts_needed):
        return target, None
    if len(train) == 0 or len(held_out) == 0:
        raise InputError(
            f"{texts.name} has too few texts of its own to keep some for calibration. "
            "Add texts that are not in the source, or unset exit.tolerance and exit.speedup "
            "(with dadee_plus, also set method_options.calibrates=false)."
        )
    return Part(texts, target.rows[train]), Part(texts, target.rows[held_out])


def _check_same_kind(source: Inventory, target: Inventory) -> None:
    kinds = ["pairs" if x.dataset.columns.text_pair else "single texts" for x in (source, target)]
    if kinds[0] != kinds[1]:
        raise InputError(
            f"{source.name} holds {kinds[0]}, but {target.name} holds {kinds[1]}. "
            "Name the columns with text_column and text_pair_column under source and target."
        )


def in_source_classes(test: Part, source_names: list[str]) -> np.ndarray | None:
    index_of = {label_key(name): index for index, name in enumerate(source_names)}
    names = test.inventory.label_names
    if unseen := [name for name in names if label_key(name) not in index_of]:
        raise InputError(
            f"{test.inventory.name} has labels that the source lacks: {_listed(unseen)}. "
            f"The source has {_listed(source_names)}. Rename them, or ignore the target's labels "
            "with --config.target.label_column=''."
        )
    labels = np.array([*(index_of[label_key(name)] for name in names), -1], np.int32)[test.labels]
    return labels if (labels >= 0).any() else None


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(f"{name!r:.60}" for name in names[:_NAMES_SHOWN]) + more


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
