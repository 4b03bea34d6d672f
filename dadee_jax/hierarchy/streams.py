"""Each domain's documents, split and ready to be cut into blocks."""

from typing import NamedTuple

import numpy as np

from dadee_jax.data.splits import draws
from dadee_jax.data.tokens import Tokens
from dadee_jax.hierarchy.blocks import Stream
from dadee_jax.hierarchy.sites import DomainInventory

_FEWEST_BLOCKS = 4


class DomainStreams(NamedTuple):
    train: Stream  # It also places the domain in the tree, or routes it if it is unseen.
    validation: Stream
    test: Stream


def split_documents(hashes: np.ndarray, share: float, seed: int) -> list[np.ndarray]:
    """Training, validation and test rows, one of each distinct text, shuffled."""
    distinct, rows = np.unique(hashes, return_index=True)
    rows = rows[np.argsort(draws(distinct, seed, "documents"), kind="stable")]
    held_out = min(max(1, round(share * len(rows))), (len(rows) - 1) // 2)
    test, validation, train = np.split(rows, [held_out, 2 * held_out])
    return [train, validation, test]


def split_domains(
    inventory: DomainInventory, tokens: Tokens, separator: int, width: int, seed: int
) -> tuple[dict[str, DomainStreams], dict[str, str]]:
    """The domains that can be used, and why each other one cannot."""
    domains, too_small = {}, {}
    for index, name in enumerate(inventory.names):
        rows = np.flatnonzero(inventory.domains == index)
        if (count := len(np.unique(inventory.hashes[rows]))) < len(DomainStreams._fields):
            too_small[name] = (
                f"it has {count} distinct document{'s' * (count != 1)}, "
                "and training, validation and test each need one"
            )
            continue
        share = inventory.sites.settings.held_out_share
        parts = split_documents(inventory.hashes[rows], share, seed)
        domain = DomainStreams(*(Stream(tokens.subset(rows[x]), separator, width) for x in parts))
        if domain.train.whole_blocks < _FEWEST_BLOCKS:
            too_small[name] = (
                f"it has {domain.train.tokens:,} training tokens, "
                f"and needs {_FEWEST_BLOCKS} blocks of {width}"
            )
        else:
            domains[name] = domain
    return domains, too_small
