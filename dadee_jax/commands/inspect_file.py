"""`dadee inspect`: what was understood of a file. It must not import JAX."""

import itertools

import numpy as np

from dadee_jax.data.dataset import Dataset, take_inventory
from dadee_jax.data.writing import json_line

_CLASSES_SHOWN, _ROWS_SHOWN = 30, 3


def print_rows(dataset: Dataset) -> None:
    inventory = take_inventory(dataset, need_labels=False)
    names = [*inventory.label_names, None]
    for example, label in zip(dataset.examples(need_labels=False), inventory.labels, strict=True):
        print(json_line(example._asdict() | {"label": names[label]}))
    inventory.skipped.warn(dataset.table.name)


def describe_file(dataset: Dataset) -> list[tuple[str, str]]:
    table, inventory = dataset.table, take_inventory(dataset, need_labels=False)
    facts = [("file", table.name), ("format", table.format), *table.facts.items()]
    facts.append(("columns", ", ".join(map(repr, table.columns))))
    for role, name in dataset.columns._asdict().items():
        facts.append((role, repr(name) if name else "none"))
    distinct = len(np.unique(inventory.hashes))
    facts.append(("rows", f"{len(inventory):,} ({distinct:,} different texts)"))
    facts += [("skipped", line) for line in inventory.skipped.lines()]
    if dataset.columns.label is not None:
        unlabelled, *counts = np.bincount(inventory.labels + 1)
        classes = sorted(zip(inventory.label_names, counts, strict=True), key=lambda item: -item[1])
        shown = [f"{name!r:.60} {count:,}" for name, count in classes[:_CLASSES_SHOWN]]
        more = ", ..." if len(classes) > _CLASSES_SHOWN else ""
        facts.append((f"{len(classes):,} classes", ", ".join(shown) + more))
        facts += [("no label", f"{unlabelled:,} rows")] * bool(unlabelled)
    for example in itertools.islice(dataset.examples(need_labels=False), _ROWS_SHOWN):
        parts = (f"{part!r:.70}" for part in example if part is not None)
        facts.append(("example", "  ".join(parts)))
    return facts
