"""`probe` for a tree of domains: one joint teacher, and exits that learn each domain's part."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import log_softmax

from dadee_jax.exits.ngrams import MOST_NGRAMS, Vocabulary
from dadee_jax.models.classifier import Params
from dadee_jax.students.ridge import Encoded, fit_exits
from dadee_jax.teachers import linear as single
from dadee_jax.teachers.linear import Examples, Probe
from dadee_jax.teachers.logistic import fit_tree, path_scales, tree_logits
from dadee_jax.training.regression import Head, TrainingSet, inverse_temperature
from dadee_jax.tree.kin import kinship, nearest_rows
from dadee_jax.tree.tree import Tree

OWN_SHARES = (0.25, 0.6, 0.95)  # Of a head, that the nodes below the root hold.
_BORROWED = 3000  # Texts of its kin, from which a domain's exits learn too.
_NGRAM_WEIGHTS, _FEWEST_NGRAMS = 4_000_000, 5000  # Of all domains together, to limit memory.
_SHARED = ("tokens", "idf")


class Placed(NamedTuple):
    """Texts of several domains."""

    features: np.ndarray  # [texts, layers, size]
    domains: np.ndarray
    labels: Any = None


def fit_teachers(
    source: Placed,
    validation: Placed,
    target: Placed,
    tree: Tree,
    names: Sequence[str],
    classes: int,
    weighting: str,
) -> tuple[list[Probe], float]:
    """Each domain's teacher, and the one of `OWN_SHARES` that suited source validation best."""
    views, training = single.source_set(
        Examples(source.features, source.labels), classes, weighting
    )
    held_out, unlabelled = views(validation.features), views(target.features)

    def tried(share: float) -> tuple[float, float, float, list[Head]]:
        heads = fit_tree(training, source.domains, path_scales(tree, names, share))
        logits = tree_logits(heads, held_out, validation.domains)
        scale = inverse_temperature(logits, validation.labels)
        log_p = log_softmax(scale * logits, axis=1)[np.arange(len(logits)), validation.labels]
        return -log_p.mean(), share, scale, heads

    _, share, scale, heads = min(map(tried, OWN_SHARES))
    if len(unlabelled):
        kin, scales = kinship(tree, names), path_scales(tree, names, share)
        shifts = np.zeros((len(names), unlabelled.shape[1]), np.float32)
        for d in np.setdiff1d(target.domains, source.domains):
            closeness = kin[d, source.domains]
            shifts[d] = _shift(heads[d], training, closeness, unlabelled[target.domains == d])
        shifted = unlabelled - shifts[target.domains]
        adapted = _self_train(heads, training, source.domains, shifted, target.domains, scales)
        adapted = [Head(x.kernel, x(-shift)) for x, shift in zip(adapted, shifts, strict=True)]
        # Pseudo-labels make a head surer, and give it no more reason to be.
        before, after = (tree_logits(x, unlabelled, target.domains) for x in (heads, adapted))
        scale, heads = scale * single.spread(before) / single.spread(after), adapted
    return [Probe(views, head.scaled(scale)) for head in heads], share


def fit_domain_exits(teachers: Sequence[Probe], texts: Encoded, kin: np.ndarray) -> Params:
    """A teacher can answer for any text, so its exits also learn from those of the nearest kin."""
    domains, classes = texts.tokens.domains, len(teachers[0].head.bias)
    limit = np.clip(_NGRAM_WEIGHTS // (len(teachers) * classes), _FEWEST_NGRAMS, MOST_NGRAMS)
    vocabulary, each = Vocabulary.of(texts.tokens, limit=limit), []
    for domain, teacher in enumerate(teachers):
        own, others = np.flatnonzero(domains == domain), np.flatnonzero(domains != domain)
        borrowed = others[nearest_rows(kin[domain, domains][others], _BORROWED)]
        each.append(fit_exits(teacher, texts.take(borrowed), texts.take(own), vocabulary))
    return _over_domains(lambda *weights: np.stack(weights), *each)


def with_mixture(params: Params, shares: np.ndarray) -> Params:
    """With one more domain, whose exits are that mixture of the others'."""

    def extended(x: np.ndarray) -> np.ndarray:
        return np.r_[x, np.tensordot(shares[None], x, 1).astype(x.dtype)]

    exits = {part: x for part, x in params.items() if part != "encoder"}
    return params | _over_domains(extended, jax.device_get(exits))


def _over_domains(function: Callable[..., np.ndarray], *exits: Params) -> Params:
    """Applies it to all but the vocabulary, which the domains share."""
    return jax.tree.map_with_path(
        lambda path, *x: x[0] if path[-1].key in _SHARED else function(*x), *exits
    )


def _shift(head: Head, source: TrainingSet, closeness: np.ndarray, target: np.ndarray) -> Any:
    """From the nearest labelled domains, since those further off may label otherwise."""
    rows = closeness == closeness.max()
    kin = source._replace(inputs=source.inputs[rows], labels=source.labels[rows])
    return single.SHIFT_REMOVED * single.class_free_shift(head, kin, target)


def _self_train(
    heads: list[Head],
    source: TrainingSet,
    source_domains: np.ndarray,
    target: np.ndarray,
    domains: np.ndarray,
    scales: np.ndarray,
) -> list[Head]:
    weight = min(len(source_domains) / len(target), single.MOST_TARGET_WEIGHT)
    source = source._replace(weights=single.SOURCE_WEIGHT * source.weights)
    for _ in range(single.rounds(None)):
        logits, sure = tree_logits(heads, target, domains), np.zeros(len(target), bool)
        for domain in np.unique(domains):
            sure[domains == domain] = single.surest(logits[domains == domain], by_class=False)
        joined = source.joined(target[sure], logits[sure].argmax(1), weight)
        heads = fit_tree(joined, np.r_[source_domains, domains[sure]], scales)
    return heads
