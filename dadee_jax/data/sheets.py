"""The column by which a sheet of texts to label says whether it is a fair sample."""

from dadee_jax.base.errors import InputError
from dadee_jax.data.dataset import Dataset

CHOSEN, FAIRLY, UNEVENLY = "chosen_by_dadee", "at random", "unevenly"


def check_fair(dataset: Dataset) -> None:
    """Refuses labels for a score or a promise, if the model's own answers chose their texts."""
    if CHOSEN not in dataset.table.columns:
        return
    uneven = (row for row in dataset.table.rows() if row.cells.get(CHOSEN) == UNEVENLY)
    if count := sum(dataset.example(row).label is not None for row in uneven):
        raise InputError(
            f"dadee suggest chose {count:,} labelled texts of {dataset.table.name} {UNEVENLY}, so "
            "any score or promise from them would be false. Give them to dadee train with "
            "--labels, and label a fair sample from dadee suggest --strategy random."
        )
