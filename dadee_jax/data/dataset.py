"""A table with its text and label columns chosen, and one pass that takes stock of it."""

import array
import collections
import dataclasses
import hashlib
import logging
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from dadee_jax.base.errors import InputError
from dadee_jax.data.examples import Example
from dadee_jax.data.formats.table import (
    MAX_FIELD_CHARACTERS,
    Row,
    Table,
    cell_text,
    is_blank,
    too_long,
)
from dadee_jax.data.labels import label_key, spellings, tidy_label
from dadee_jax.data.splits import text_hash

_log = logging.getLogger(__name__)
_PLACES_SHOWN = 5


class Columns(NamedTuple):
    text: str
    text_pair: str | None
    label: str | None


class Skipped:
    """Rows left out, counted by reason, with the first few places."""

    def __init__(self) -> None:
        self.counts: collections.Counter[str] = collections.Counter()
        self.places: dict[str, list[int | str]] = collections.defaultdict(list)

    def add(self, reason: str, place: int | str) -> None:
        self.counts[reason] += 1
        if self.counts[reason] <= _PLACES_SHOWN:
            self.places[reason].append(place)

    def warn(self, file: str) -> None:
        for line in self.lines():
            _log.warning("%s: %s.", file, line)

    def lines(self) -> list[str]:
        return [
            f"{count:,} skipped, {reason}: line{'s' * (count > 1)} "
            + ", ".join(map(str, self.places[reason]))
            + " and more" * (count > _PLACES_SHOWN)
            for reason, count in self.counts.items()
        ]


@dataclasses.dataclass(frozen=True)
class Dataset:
    table: Table
    columns: Columns
    renamed_labels: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def example(self, row: Row) -> Example:
        cells, columns = row.cells, self.columns
        for name in filter(None, columns):
            if isinstance(cells.get(name), list | dict):
                raise InputError(
                    f"{self.table.name}, line {row.place}: {name!r} holds several values, "
                    "and a row can have only one text and only one label."
                )
        text = _tidy_text(cells.get(columns.text))
        pair = None if columns.text_pair is None else _tidy_text(cells.get(columns.text_pair))
        if max(len(text), len(pair or "")) > MAX_FIELD_CHARACTERS:
            raise too_long(self.table.name, row.place)
        if columns.label is None:
            return Example(text, pair)
        label = tidy_label(cell_text(cells.get(columns.label)))
        if label == "-" and columns.label == "gold_label":  # SNLI and MNLI: no agreed label.
            label = ""
        return Example(text, pair, self.renamed_labels.get(label, label) or None)

    def examples(self, need_labels: bool, skipped: Skipped | None = None) -> Iterator[Example]:
        skipped = skipped or Skipped()
        for row in self.table.rows():
            example = self.example(row)
            if row.fault:
                skipped.add(row.fault, row.place)
            elif not example.text or example.text_pair == "":
                skipped.add("empty row" if is_blank(row.cells.values()) else "no text", row.place)
            elif need_labels and example.label is None:
                skipped.add("no label", row.place)
            else:
                yield example


@dataclasses.dataclass(frozen=True)
class Inventory:
    """A dozen bytes for each usable row, so that millions of texts need not be held."""

    dataset: Dataset
    need_labels: bool
    hashes: np.ndarray
    labels: np.ndarray  # Indices into `label_names`, or -1.
    label_names: list[str]
    text_fingerprint: str
    skipped: Skipped

    def __len__(self) -> int:
        return len(self.hashes)

    @property
    def name(self) -> str:
        return self.dataset.table.name

    def select(self, rows: np.ndarray) -> Iterator[Example]:
        """Reads the examples at the ascending indices `rows` again."""
        wanted = np.zeros(len(self), bool)
        wanted[rows] = True
        changed = InputError(f"{self.name} changed while it was being read. Run the command again.")
        index = -1
        for index, example in enumerate(self.dataset.examples(self.need_labels)):
            if index >= len(self) or (wanted[index] and text_hash(example) != self.hashes[index]):
                raise changed
            if wanted[index]:
                yield example
        if index + 1 != len(self):
            raise changed


def take_inventory(dataset: Dataset, need_labels: bool) -> Inventory:
    skipped, digest = Skipped(), hashlib.sha256()
    hashes, codes = array.array("Q"), array.array("i")
    seen: dict[str | None, int] = {None: 0}
    for example in dataset.examples(need_labels, skipped):
        hashes.append(text_hash(example))
        codes.append(seen.setdefault(example.label, len(seen)))
        digest.update(f"{example.text}\0{example.text_pair or ''}\0".encode())
    if not hashes:
        reasons = "; ".join(skipped.lines()) or "it is empty"
        raise InputError(f"{dataset.table.name} has no usable rows: {reasons}.")
    counts = np.bincount(codes, minlength=len(seen))
    names = spellings(collections.Counter({k: counts[i] for k, i in seen.items() if k is not None}))
    index_of = {key: index for index, key in enumerate(names)}
    classes = np.array([-1 if k is None else index_of[label_key(k)] for k in seen], np.int32)
    return Inventory(
        dataset=dataset,
        need_labels=need_labels,
        hashes=np.frombuffer(hashes, np.uint64),
        labels=classes[np.frombuffer(codes, np.int32)],
        label_names=list(names.values()),
        text_fingerprint=digest.hexdigest()[:16],
        skipped=skipped,
    )


def _tidy_text(cell: object) -> str:
    return cell_text(cell).replace("\r\n", "\n").strip()
