"""From the source's share of the second of two classes to the target's, without labels.

A margin is a text's log-odds of that class. Each function gives a number to add to all margins.
"""

import numpy as np
from scipy.special import expit, logit

_ROUNDS = 3  # Running to convergence would magnify whatever bias is left.
_UNBIASING_ROUNDS = 30
_TINY = 1e-12


def estimated_shift(margins: np.ndarray, source_share: float) -> float:
    """Saerens et al. (2002), which takes the model to be unbiased on the target."""
    shift = 0.0
    for _ in range(_ROUNDS):
        shift = _excess(margins + shift, source_share)
    return shift


def credible_shift(margins: np.ndarray, source_share: float) -> float:
    """As much of the estimated shift as the shape of the margins bears out.

    A bias and a change of shares move the mean margin alike, and the estimate magnifies both. But
    a bias leaves the skewness as it was, while a class that has become rare makes a tail.
    """
    shift = estimated_shift(margins, source_share)
    scores = (margins - margins.mean()) / max(margins.std(), _TINY)
    if_biased = _expected_skewness(scores, _unbiased(margins, source_share))
    foreseen = _expected_skewness(scores, margins + shift) - if_biased
    seen = (scores**3).mean() - if_biased
    return float(shift * np.clip(seen * foreseen / max(foreseen**2, _TINY), 0, 1))


def _share(margins: np.ndarray) -> float:
    return float(expit(margins).mean().clip(_TINY, 1 - _TINY))


def _excess(margins: np.ndarray, share: float) -> float:
    return float(logit(_share(margins)) - logit(share))


def _unbiased(margins: np.ndarray, share: float) -> np.ndarray:
    for _ in range(_UNBIASING_ROUNDS):
        margins = margins - _excess(margins, share)
    return margins


def _expected_skewness(scores: np.ndarray, margins: np.ndarray) -> float:
    """If `margins` are right, and a score is its class's Bernoulli variable and symmetric noise."""
    share = _share(margins)
    deviation = np.sqrt(share * (1 - share))
    correlation = (scores * expit(margins)).mean() / deviation
    return float(correlation**3 * (1 - 2 * share) / deviation)
