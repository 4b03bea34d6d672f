"""Finds the leaves that a new domain's sequences vote for, with NumPy alone."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dadee_jax.tree.tree import Tree


class Router(NamedTuple):
    """Holds a projection, and a Gaussian mixture in which each component stands for a domain."""

    centre: np.ndarray  # [size]
    axes: np.ndarray  # [size, dimensions]
    weights: np.ndarray  # [components]
    means: np.ndarray  # [components, dimensions]
    covariances: np.ndarray  # [components, dimensions, dimensions]
    owners: np.ndarray  # [components]: an index into the trained domains

    def log_densities(self, representations: np.ndarray) -> np.ndarray:
        """Returns log densities [sequences, components], up to a constant."""
        offsets = ((representations - self.centre) @ self.axes)[:, None] - self.means
        inverses = np.linalg.inv(self.covariances)
        distances = np.einsum("ncd,cde,nce->nc", offsets, inverses, offsets, optimize=True)
        return np.log(self.weights) - (distances + np.linalg.slogdet(self.covariances)[1]) / 2


def domain_votes(
    router: Router, domains: Sequence[str], representations: np.ndarray
) -> dict[str, int]:
    """Each sequence votes once. Most votes come first, and a tie goes to the likelier domain."""
    densities = router.log_densities(representations)
    votes = collections.Counter(router.owners[densities.argmax(1)].tolist())

    def merit(owner: int) -> tuple[int, float]:
        return votes[owner], densities[:, router.owners == owner].max(1).mean()

    return {domains[owner]: votes[owner] for owner in sorted(votes, key=merit, reverse=True)}


def best_leaves(tree: Tree, votes: dict[str, int], count: int) -> list[int]:
    """Returns the `count` leaves with most votes, or fewer if fewer have any."""
    by_leaf: collections.Counter[int] = collections.Counter()
    for domain, number in votes.items():
        by_leaf[tree.leaf_of(domain)] += number
    return [leaf for leaf, _ in by_leaf.most_common(count)]
