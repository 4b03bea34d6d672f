"""The file that a command was given, with the flags that say how to read it."""

from typing import NamedTuple

from dadee_jax.data.columns import Request
from dadee_jax.data.dataset import Inventory, take_inventory
from dadee_jax.data.reader import open_dataset
from dadee_jax.settings import Reading


class InputFile(NamedTuple):
    path: str
    reading: Reading
    data_dir: str

    def unlabelled(self) -> Inventory:
        """Reads it once, and warns of the rows that are skipped."""
        dataset = open_dataset(self.path, Request(self.reading, labels="ignored"), self.data_dir)
        inventory = take_inventory(dataset, need_labels=False)
        inventory.skipped.warn(inventory.name)
        return inventory
