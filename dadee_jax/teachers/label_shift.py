"""Where to draw the line between two classes on a target whose class priors are unknown.

A margin is a text's log-odds of the second class, and a shift is added to all margins. A bias of
the model's and label shift move the margins alike, but call for opposite shifts.
"""

import numpy as np
from scipy.special import expit, logit, softmax

_USUAL_BIAS = 0.2  # A model's bias is usually this share of the margins' standard deviation.
_CHANCE_UNCHANGED = 0.3  # The chance of no label shift. Otherwise all priors are equally likely.
_CHANGES = np.linspace(-8, 8, 321)  # Label shift changes the second class's log-odds by these.
# The standard deviation, in log-odds, of no label shift: 2 points at a class prior of 50%.
_NO_CHANGE = 0.08
_MOST_MARGINS = 2000
_HALVINGS = 50


def cautious_shift(margins: np.ndarray, source_prior: float, answered: float) -> float:
    """The plausible shift that is nearest to giving the share `answered` of texts the second class.

    With the unadapted model's share, the line moves only as far as most explanations agree.
    """
    unmoved = -np.quantile(margins, 1 - answered)
    return float(np.clip(unmoved, *plausible_shifts(margins, source_prior)))


def plausible_shifts(margins: np.ndarray, source_prior: float) -> np.ndarray:
    """The quartiles of the right shift, over every prior that the target might have.

    Each prior fixes a shift, and with it the bias that the model would need to have.
    """
    priors = expit(logit(source_prior) + _CHANGES)
    shifts = shifts_to(priors, margins)
    biases = (_CHANGES - shifts) / (_USUAL_BIAS * max(margins.std(), 1e-3))
    belief = softmax(np.log(_belief(priors)) - biases**2 / 2)
    return np.interp([0.25, 0.75], belief.cumsum() - belief / 2, shifts)


def shifts_to(priors: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """For each prior, the shift that makes it the mean probability, by bisection."""
    if len(margins) > _MOST_MARGINS:
        margins = np.quantile(margins, (np.arange(_MOST_MARGINS) + 0.5) / _MOST_MARGINS)
    low, high = logit(priors) - margins.max(), logit(priors) - margins.min()
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        is_short = expit(margins + middle[:, None]).mean(1) < priors
        low, high = np.where(is_short, middle, low), np.where(is_short, high, middle)
    return (low + high) / 2


def _belief(priors: np.ndarray) -> np.ndarray:
    unchanged = softmax(-((_CHANGES / _NO_CHANGE) ** 2) / 2)
    widths = priors * (1 - priors)  # An even step of log-odds covers this range of priors.
    return _CHANCE_UNCHANGED * unchanged + (1 - _CHANCE_UNCHANGED) * widths / widths.sum()
