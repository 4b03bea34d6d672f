"""Which domains a hierarchy run trains on, which it keeps unseen, and the tree it was given."""

from collections.abc import Sequence
from typing import NamedTuple

from dadee_jax.base.errors import InputError
from dadee_jax.base.schema import suggest
from dadee_jax.hierarchy.sites import DomainInventory, Sites, find_sites, list_documents, site_name
from dadee_jax.settings import HierarchySettings
from dadee_jax.tree.tree import Tree, from_folders, from_nested, named_domains


class DomainSplit(NamedTuple):
    inventory: DomainInventory
    trained: list[str]
    unseen: list[str]


def choose_domains(settings: HierarchySettings) -> DomainSplit:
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
    return DomainSplit(list_documents(sites, trained + unseen), trained, unseen)


def given_tree(settings: HierarchySettings, sites: Sites, domains: list[str]) -> Tree | None:
    """None: it is to be found. Without a setting, subfolders are taken as the tree."""
    nested = settings.hierarchy.tree
    if nested == "folders" or (nested is None and any(sites.folders.values())):
        return from_folders({name: sites.folders[name] for name in domains})
    return None if nested in (None, "auto") else from_nested(nested, domains)


def _known(sites: Sites, names: Sequence[str], key: str) -> list[str]:
    if sites.by_site:  # One that the corpus lacks is reported later, as too small.
        return sorted({site_name(name) for name in names})
    for name in names:
        if name not in sites.folders:
            raise InputError(
                f"{key} names {name!r}, which has no file. {suggest(name, sites.folders)}"
            )
    return sorted(set(names))
