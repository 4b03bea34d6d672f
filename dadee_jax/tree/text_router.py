"""Finds a single text's domain before any layer runs, from the mean of its word vectors."""

import dataclasses
import functools

import numpy as np

from dadee_jax.data.tokens import Tokens
from dadee_jax.tree.routing import Router

# Each domain's covariance is averaged with the pooled one, which counts as so many texts.
POOLED_TEXTS = 100


def mean_vectors(table: np.ndarray, tokens: Tokens) -> np.ndarray:
    means = [table[tokens[row]].mean(0, np.float32) for row in range(len(tokens))]
    return np.array(means, np.float32).reshape(len(tokens), table.shape[1])


@dataclasses.dataclass(frozen=True, eq=False)
class TextRouter:
    """A `Router` with one Gaussian a domain, whose projection is folded into the word vectors."""

    table: np.ndarray  # [vocabulary, dimensions]
    means: np.ndarray  # [domains, dimensions]
    covariances: np.ndarray  # [domains, dimensions, dimensions]

    @classmethod
    def of(cls, router: Router, words: np.ndarray) -> "TextRouter":
        table = ((words - router.centre) @ router.axes).astype(np.float16)
        return cls(table, router.means.astype(np.float32), router.covariances.astype(np.float32))

    @functools.cached_property
    def whitening(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A kernel and a bias that whiten a point for all domains, and each log-determinant."""
        roots = np.linalg.cholesky(np.linalg.inv(self.covariances))
        bias = -np.einsum("ca,cab->cb", self.means, roots).ravel()
        return np.hstack([*roots]), bias, np.linalg.slogdet(self.covariances)[1]

    def route(self, tokens: Tokens) -> np.ndarray:
        """Each text's likeliest domain."""
        kernel, bias, volumes = self.whitening
        offsets = (mean_vectors(self.table, tokens) @ kernel + bias).reshape(-1, *self.means.shape)
        return (np.square(offsets).sum(2) + volumes).argmin(1)

    def with_domain(self, tokens: Tokens) -> "TextRouter":
        points = mean_vectors(self.table, tokens)
        lent = POOLED_TEXTS / (POOLED_TEXTS + len(points))
        covariance = (1 - lent) * np.cov(points.T, bias=True) + lent * self.covariances.mean(0)
        covariances = np.r_[self.covariances, [covariance]].astype(np.float32)
        return TextRouter(self.table, np.r_[self.means, [points.mean(0)]], covariances)


def placed(tokens: Tokens, named: np.ndarray, router: TextRouter | None) -> Tokens:
    """With each text's domain. Where `named` has -1, the router decides."""
    if router is None:
        return tokens
    domains, unnamed = named.copy(), np.flatnonzero(named < 0)
    domains[unnamed] = router.route(tokens.subset(unnamed))
    return tokens.in_domains(domains)
