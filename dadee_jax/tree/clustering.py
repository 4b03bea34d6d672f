"""Fits a router to the representations of each domain, and finds a tree if none is given."""

import warnings
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from dadee_jax.tree.routing import Router
from dadee_jax.tree.tree import Tree, from_merges

_SEQUENCES_PER_DIMENSION = 4  # With fewer, a typical domain could not fit a covariance.
_SHRINKAGE = 0.02  # This fraction of the mean variance is added to every covariance's diagonal.
_STARTS = 5

Representations = Mapping[str, np.ndarray]  # Each domain has an array [sequences, size].


class Clustering(NamedTuple):
    tree: Tree
    router: Router
    counts: np.ndarray  # [domains, components]: where each domain's sequences fall


def symmetric_kl(means: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """Averages the two KL divergences between each pair of Gaussians. Determinants cancel."""
    inverses, offsets = np.linalg.inv(covariances), means[:, None] - means
    traces = np.einsum("jab,iba->ij", inverses, covariances)
    one_way = traces + np.einsum("ija,jab,ijb->ij", offsets, inverses, offsets, optimize=True)
    return np.maximum((one_way + one_way.T) / 4 - means.shape[1] / 2, 0)


def find_tree(representations: Representations, dimensions: int, seed: int) -> Clustering:
    centre, axes, points, domains = _project(representations, dimensions)
    options = {"reg_covar": _ridge(points), "max_iter": 150, "n_init": _STARTS}
    mixture = GaussianMixture(len(representations), random_state=seed, **options)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # Empty components raise it too.
        counts = _counts(domains, mixture.fit_predict(points), len(representations))
    used = counts.any(0)
    counts, means, covariances = counts[:, used], mixture.means_[used], mixture.covariances_[used]
    homes, owners = homes_and_owners(counts)
    leaves, names = np.unique(homes), np.array(list(representations), object)
    groups = [names[homes == leaf].tolist() for leaf in leaves]
    tree = merged(groups, means[leaves], covariances[leaves])
    router = Router(centre, axes, mixture.weights_[used], means, covariances, owners)
    return Clustering(tree, router, counts)


def merged(groups: list[list[str]], means: np.ndarray, covariances: np.ndarray) -> Tree:
    """Joins the groups into a tree, by average linkage on the divergence of their Gaussians."""
    distances = squareform(symmetric_kl(means, covariances), checks=False)
    return from_merges(groups, linkage(distances, "average") if len(groups) > 1 else [])


def homes_and_owners(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each domain's largest component, and the domain that gets each component's votes.

    Domains with one home share a leaf. A component that is nobody's home votes for the domain
    that fills it most, so no vote is lost.
    """
    homes = counts.argmax(1)
    is_home = homes[:, None] == np.arange(counts.shape[1])
    return homes, np.where(is_home | ~is_home.any(0), counts, -1).argmax(0)


def fit_router(tree: Tree, representations: Representations, dimensions: int) -> Clustering:
    """Fits a router for a tree that the user gave, with each domain's Gaussian as a component."""
    router = own_gaussians(representations, dimensions)
    domains = np.repeat(router.owners, [len(x) for x in representations.values()])
    assigned = router.log_densities(np.concatenate([*representations.values()])).argmax(1)
    return Clustering(tree, router, _counts(domains, assigned, len(router.owners)))


def own_gaussians(representations: Representations, dimensions: int, pooled: int = 0) -> Router:
    """Fits a Gaussian a domain, shrunk to the mean covariance, which counts as `pooled` texts."""
    centre, axes, points, domains = _project(representations, dimensions)
    owners, ridge = np.arange(len(representations)), _ridge(points) * np.eye(points.shape[1])
    groups = [points[domains == owner] for owner in owners]
    means, sizes = np.stack([x.mean(0) for x in groups]), np.bincount(domains)
    own = np.stack([np.cov(group.T, bias=True) + ridge for group in groups])
    lent = (pooled / (pooled + sizes))[:, None, None]
    covariances = (1 - lent) * own + lent * np.average(own, 0, sizes)
    return Router(centre, axes, np.full(len(owners), 1 / len(owners)), means, covariances, owners)


def _project(representations: Representations, limit: int) -> tuple[np.ndarray, ...]:
    """Returns the projection's centre and axes, the projected points, and each point's domain."""
    sizes = [len(x) for x in representations.values()]
    stacked = np.concatenate([*representations.values()]).astype(np.float64)
    # A few of GPT-2's units are huge, and would be the first components by their size alone.
    centre, scale = stacked.mean(0), stacked.std(0) + 1e-9
    affordable = max(2, int(np.median(sizes)) // _SEQUENCES_PER_DIMENSION)
    pca = PCA(min(limit, affordable, *stacked.shape), svd_solver="full")
    axes = (pca.fit((stacked - centre) / scale).components_ / scale).T
    return centre, axes, (stacked - centre) @ axes, np.repeat(np.arange(len(sizes)), sizes)


def _ridge(points: np.ndarray) -> float:
    return float(_SHRINKAGE * points.var(0).mean() + 1e-9)


def _counts(domains: np.ndarray, components: np.ndarray, size: int) -> np.ndarray:
    return np.bincount(domains * size + components, minlength=size**2).reshape(size, size)
