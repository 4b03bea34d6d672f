"""`dadee inspect`: what was understood of a file. It must not import JAX."""

import itertools
import logging

import numpy as np

from dadee_jax.commands.outputs import json_line
from dadee_jax.data.dataset import Dataset, take_inventory

_log = logging.getLogger(__name__)
_CLASSES_SHOWN, _ROWS_SHOWN = 30, 3


def print_rows(dataset: Dataset) -> None:
    inventory = take_inventory(dataset, need_labels=False)
    names = [*inventory.label_names, None]
    for example, label in zip(dataset.examples(need_labels=False), inventory.labels, strict=True):
        print(json_line(example._asdict() | {"label": names[label]}))
    for line in inventory.skipped.lines():
        _log.warning("%s: %s.", dataset.table.name, line)


def describe_file(dataset: Dataset) -> list[tuple[str, str]]:
    table, inventory = dataset.table, take_inventory(dataset, need_labels=False)
    facts = [("file", table.name), ("format", table.format), *table.facts.items()]
    facts.append(("columns", ", ".join(map(repr, table.columns))))
    facts += [
        (role, repr(name) if name else "none") for role, name in dataset.columns._asdict().items()
    ]
    facts.append(
        ("rows", f"{len(inventory):,} ({len(np.unique(inventory.hashes)):,} different texts)")
    )
    facts += [("skipped", line) for line in inventory.skipped.lines()]
    if dataset.columns.label is not None:
        unlabelled, *counts = np.bincount(inventory.labels + 1)
        classes = sorted(zip(inventory.label_names, counts, strict=True), key=lambda item: -item[1])
        shown = [f"{name!r:.60} {count:,}" for name, count in classes[:_CLASSES_SHOWN]]
        facts.append(
            (
                f"{len(classes):,} classes",
                ", ".join(shown + ["..."] * (len(classes) > _CLASSES_SHOWN)),
            )
        )
        facts += [("no label", f"{unlabelled:,} rows")] * bool(unlabelled)
    for example in itertools.islice(dataset.examples(need_labels=False), _ROWS_SHOWN):
        facts.append(
            ("example", "  ".join(f"{part!r:.70}" for part in example if part is not None))
        )
    return facts
