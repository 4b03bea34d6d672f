"""Defines the tree of domains, and the weights of its paths."""

import collections
import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from dadee_jax.base.errors import InputError

ROOT = -1  # This stands for the root's parent.

NodeWeights = dict[int, float]  # This maps a node to the weight of its adapter.


@dataclasses.dataclass(frozen=True)
class Tree:
    """Each list is indexed by node. Only leaves have domains, and a leaf may have several."""

    parents: list[int]
    names: list[str]
    domains: list[list[str]]

    @property
    def leaves(self) -> list[int]:
        return [node for node, domains in enumerate(self.domains) if domains]

    def leaf_of(self, domain: str) -> int:
        return next(node for node, domains in enumerate(self.domains) if domain in domains)

    def path(self, leaf: int) -> list[int]:
        """Returns the nodes from the leaf up to the root."""
        nodes = [leaf]
        while self.parents[nodes[-1]] != ROOT:
            nodes.append(self.parents[nodes[-1]])
        return nodes

    def mixture(self, leaves: Sequence[int]) -> NodeWeights:
        """Averages along each path and then over paths, so a shared ancestor counts for each."""
        weights: NodeWeights = collections.defaultdict(float)
        for path in map(self.path, leaves):
            for node in path:
                weights[node] += 1 / len(path) / len(leaves)
        return dict(weights)

    def shared_nodes(self, domain: str, others: Sequence[str]) -> list[int]:
        """Returns how many nodes each of the others has in common with that domain."""
        own = set(self.path(self.leaf_of(domain)))
        return [len(own.intersection(self.path(self.leaf_of(x)))) for x in others]

    def with_leaf(self, domain: str, beside: int) -> "Tree":
        """A new node takes the place of that leaf, and holds it and the new one."""
        parents = [*self.parents, self.parents[beside], len(self.parents)]
        parents[beside] = len(self.parents)
        return Tree(parents, [*self.names, "", domain], [*self.domains, [], [domain]])


def named_domains(nested: Any, key: str = "hierarchy.tree") -> list[str]:
    """Checks a user's tree, and returns its domains."""
    if not isinstance(nested, Mapping | list | tuple):
        words = "auto, folders, or " if key == "hierarchy.tree" else ""
        raise InputError(f"{key} must be {words}nested lists and groups, not {nested!r}.")
    domains = [name for names in from_nested(nested).domains for name in names]
    if repeated := [name for name, count in collections.Counter(domains).items() if count > 1]:
        raise InputError(f"{key} names {repeated[0]!r} twice.")
    return domains


def from_nested(nested: Any, kept: Collection[str] | None = None) -> Tree:
    """Builds a tree from nested lists and named groups. Only `kept` domains get a leaf."""
    tree = Tree([], [], [])

    def add(name: str, part: Any, parent: int) -> None:
        if not isinstance(part, str | Mapping | list | tuple) or not part:
            raise InputError(f"The tree holds {part!r}, which is no domain, list or group.")
        if kept is not None and not any(set(x) & set(kept) for x in from_nested(part).domains):
            return
        node = len(tree.parents)
        tree.parents.append(parent)
        tree.names.append(part if isinstance(part, str) else name)
        tree.domains.append([part] if isinstance(part, str) else [])
        for child_name, child in _children(part):
            add(child_name, child, node)

    add("", nested, ROOT)
    return tree


def from_folders(folders: Mapping[str, Sequence[str]]) -> Tree:
    """Builds a tree from the folders that lead to each domain's file."""
    tree = Tree([ROOT], [""], [[]])
    nodes: dict[tuple[str, ...], int] = {(): 0}
    for domain, way in folders.items():
        steps = [*way, f"/{domain}"]  # A file may have the name of a folder beside it.
        for depth, name in enumerate(steps, 1):
            if (place := tuple(steps[:depth])) not in nodes:
                nodes[place] = len(tree.parents)
                tree.parents.append(nodes[place[:-1]])
                tree.names.append(name.removeprefix("/"))
                tree.domains.append([domain] * (depth == len(steps)))
    return tree


def from_merges(groups: Sequence[Sequence[str]], merges: Sequence[Sequence[float]]) -> Tree:
    """Builds a tree from leaves and a SciPy linkage, whose row i makes node `len(groups) + i`."""
    parents = [ROOT] * (len(groups) + len(merges))
    for node, (first, second, *_) in enumerate(merges, len(groups)):
        parents[int(first)] = parents[int(second)] = node
    domains = [*map(list, groups), *([] for _ in merges)]
    return Tree(parents, [" + ".join(names) for names in domains], domains)


def _children(part: Any) -> list[tuple[str, Any]]:
    if isinstance(part, str):
        return []
    if isinstance(part, Mapping):
        return [(str(name), [x] if isinstance(x, str) else x) for name, x in sorted(part.items())]
    children = []
    for item in part:  # A group inside a list gets no node. Its members become the list's own.
        children += _children(item) if isinstance(item, Mapping) else [("", item)]
    return children
