"""Chooses a hierarchy run's domains, splits their documents, and reads any tree that was given."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dadee_jax.base.errors import InputError
from dadee_jax.base.schema import suggest
from dadee_jax.data.splits import draws
from dadee_jax.data.tokens import Tokens
from dadee_jax.hierarchy.blocks import Stream
from dadee_jax.hierarchy.sites import DomainInventory, Sites, find_sites, list_documents, site_name
from dadee_jax.settings import HierarchySettings
from dadee_jax.tree.tree import Tree, from_folders, from_nested, named_domains

_FEWEST_BLOCKS = 4


class DomainStreams(NamedTuple):
    train: Stream  # It also places the domain in the tree, or routes it if it is unseen.
    validation: Stream
    test: Stream

    def token_counts(self) -> dict[str, int]:
        return {part: stream.tokens for part, stream in self._asdict().items()}


def choose_domains(settings: HierarchySettings) -> tuple[DomainInventory, list[str]]:
    """Returns the documents of all chosen domains, and the names of those to train on."""
    corpus, nested = settings.corpus, settings.hierarchy.tree
    in_tree = None if nested in (None, "auto", "folders") else named_domains(nested)
    sites = find_sites(corpus, settings.data_dir)
    if nested == "folders" and sites.by_site:
        raise InputError("hierarchy.tree is folders, but this corpus is grouped by site.")
    unseen = _known(sites, corpus.unseen or (), "corpus.unseen")
    if corpus.domains:
        trained = _known(sites, corpus.domains, "corpus.domains")
    elif in_tree:
        trained = [name for name in _known(sites, in_tree, "hierarchy.tree") if name not in unseen]
    elif sites.by_site:
        trained = sites.largest(corpus.max_sites, unseen)
    else:
        trained = sorted(sites.folders.keys() - set(unseen))
    if both := set(trained) & set(unseen):
        raise InputError(f"{min(both)!r} is in both corpus.domains and corpus.unseen.")
    if in_tree and (homeless := set(trained) - set(in_tree)):
        hint = " Write a site in lower case and without www." * sites.by_site
        raise InputError(f"hierarchy.tree has no place for {min(homeless)!r}.{hint}")
    if len(trained) < 2:
        raise InputError(
            f"A hierarchy needs two domains to train on, and {corpus.path} has {len(trained)}."
        )
    return list_documents(sites, trained + unseen), trained


def given_tree(settings: HierarchySettings, sites: Sites, domains: list[str]) -> Tree | None:
    """Returns None if clustering is to find the tree. By default, subfolders are the tree."""
    nested = settings.hierarchy.tree
    if nested == "folders" or (nested is None and any(sites.folders.values())):
        return from_folders({name: sites.folders[name] for name in domains})
    return None if nested in (None, "auto") else from_nested(nested, domains)


def split_documents(hashes: np.ndarray, fraction: float, seed: int) -> list[np.ndarray]:
    """Returns shuffled training, validation and test rows, with each distinct text once."""
    distinct, rows = np.unique(hashes, return_index=True)
    rows = rows[np.argsort(draws(distinct, seed, "documents"), kind="stable")]
    held_out = min(max(1, round(fraction * len(rows))), (len(rows) - 1) // 2)
    test, validation, train = np.split(rows, [held_out, 2 * held_out])
    return [train, validation, test]


def split_domains(
    inventory: DomainInventory, tokens: Tokens, separator: int, settings: HierarchySettings
) -> tuple[dict[str, DomainStreams], dict[str, str]]:
    """Returns the domains that can be used, and the reason why each other one cannot."""
    domains, too_small, width = {}, {}, settings.model.max_length
    for index, name in enumerate(inventory.names):
        rows = np.flatnonzero(inventory.domains == index)
        hashes = inventory.hashes[rows]
        if (count := len(np.unique(hashes))) < len(DomainStreams._fields):
            too_small[name] = (
                f"it has {count} distinct document{'s' * (count != 1)}, "
                "and training, validation and test each need one"
            )
            continue
        parts = split_documents(hashes, settings.corpus.held_out_share, settings.seed)
        domain = DomainStreams(*(Stream(tokens.subset(rows[x]), separator, width) for x in parts))
        if domain.train.whole_blocks < _FEWEST_BLOCKS:
            too_small[name] = (
                f"it has {domain.train.tokens:,} training tokens, "
                f"and needs {_FEWEST_BLOCKS} blocks of {width}"
            )
        else:
            domains[name] = domain
    return domains, too_small


def _known(sites: Sites, names: Sequence[str], key: str) -> list[str]:
    if sites.by_site:  # A site that the corpus lacks is reported later, as too small.
        return sorted({site_name(name) for name in names})
    for name in names:
        if name not in sites.folders:
            raise InputError(
                f"{key} names {name!r}, which has no file. {suggest(name, sites.folders)}"
            )
    return sorted(set(names))
