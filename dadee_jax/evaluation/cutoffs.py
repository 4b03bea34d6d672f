"""Finds a cut-off on a score that keeps a recall or a precision, from a fair labelled sample."""

import math
from typing import Literal

import numpy as np
from scipy import special

Measure = Literal["recall", "precision"]

RISK = 0.1  # The chance of drawing a sample from which the promise is false.
_STARTS_APART = 4
_GROWTHS = (2, 3, 4, 6, 8, 12, 16)
_FEWEST_FLAGGED = 10  # So few right answers at the top may be luck, and foretell nothing.


def members_needed(level: float, risk: float = RISK) -> int:
    """The fewest texts of the class that can prove that level, if the model makes no mistake."""
    return math.ceil(math.log(risk) / math.log(level))


def find_cutoff(
    measure: Measure, scores: np.ndarray, members: np.ndarray, level: float
) -> float | None:
    """A text is flagged if its score reaches the cut-off. None means that none can be proved."""
    return (recall_cutoff if measure == "recall" else precision_cutoff)(scores, members, level)


def recall_cutoff(scores: np.ndarray, members: np.ndarray, level: float) -> float | None:
    """The highest score of a member below which so few lie that an exact binomial test passes."""
    own = np.sort(scores[members])
    passed = np.sum(special.bdtr(np.arange(len(own)), len(own), 1 - level) <= RISK)
    return float(own[passed - 1]) if passed else None


def precision_cutoff(scores: np.ndarray, members: np.ndarray, level: float) -> float | None:
    """The lowest that Learn-then-Test accepts, in fixed sequences down the ranking.

    One sequence would end at the first early mistake, so several start at different ranks and
    share the risk.
    """
    order = np.argsort(-scores, kind="stable")
    ranked, flagged = scores[order], np.arange(1, len(scores) + 1)
    ends = np.flatnonzero(np.r_[ranked[1:] < ranked[:-1], True])  # No cut-off can part a tie.
    chances = special.bdtr(np.cumsum(~members[order]), flagged, 1 - level)[ends]
    starts, last = _starts(len(scores), level), -1
    for start in np.searchsorted(flagged[ends], starts):
        if passed := np.argmin(np.r_[chances[start:] <= RISK / len(starts), False]):
            last = max(last, ends[start + passed - 1])
    return float(ranked[last]) if last >= 0 else None


def _starts(texts: int, level: float) -> list[int]:
    """The first rank at which a test can pass, and multiples of it. They depend on no label."""
    count = 1
    while members_needed(level, RISK / (count + 1)) * _STARTS_APART**count <= texts:
        count += 1
    return [members_needed(level, RISK / count) * _STARTS_APART**i for i in range(count)]


def texts_for_precision(scores: np.ndarray, members: np.ndarray, level: float) -> int | None:
    """How many texts would prove it, were they all like these. None if no number would."""
    for times in _GROWTHS:
        cutoff = precision_cutoff(scores.repeat(times), members.repeat(times), level)
        if cutoff is not None and np.sum(scores >= cutoff) >= _FEWEST_FLAGGED:
            return times * len(scores)
    return None
