"""Where to draw the line between two classes on a target whose shares of them are unknown.

A margin is a text's log-odds of the second class, and a shift is added to all margins. A bias of
the model's and a change of shares move the margins alike, but call for opposite shifts.
"""

import numpy as np
from scipy.special import expit, logit, softmax

_USUAL_BIAS = 0.2  # As a share of the margins' spread. Measured on 16 pairs of review domains.
_CHANCE_UNCHANGED = 0.3  # That the target has the source's shares. Otherwise any are as likely.
_CHANGES = np.linspace(-8, 8, 321)  # Of the second class's log-odds, from source to target.
_NO_CHANGE = 0.08  # Two points of an even share.
_MOST_MARGINS = 2000
_HALVINGS = 50


def cautious_shift(margins: np.ndarray, source_share: float, answered_share: float) -> float:
    """The plausible shift that is nearest to giving `answered_share` of texts the second class.

    With the unadapted model's share, the line moves only as far as most explanations agree.
    """
    unmoved = -np.quantile(margins, 1 - answered_share)
    return float(np.clip(unmoved, *plausible_shifts(margins, source_share)))


def plausible_shifts(margins: np.ndarray, source_share: float) -> np.ndarray:
    """The quartiles of the right shift, over every share that the target might have.

    Each share fixes a shift, and with it the bias that the model would need to have.
    """
    shares = expit(logit(source_share) + _CHANGES)
    shifts = shifts_to(shares, margins)
    biases = (_CHANGES - shifts) / (_USUAL_BIAS * max(margins.std(), 1e-3))
    belief = softmax(np.log(_prior(shares)) - biases**2 / 2)
    return np.interp([0.25, 0.75], belief.cumsum() - belief / 2, shifts)


def shifts_to(shares: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """For each share, the shift that makes it the mean probability, by bisection."""
    if len(margins) > _MOST_MARGINS:
        margins = np.quantile(margins, (np.arange(_MOST_MARGINS) + 0.5) / _MOST_MARGINS)
    low, high = logit(shares) - margins.max(), logit(shares) - margins.min()
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        is_short = expit(margins + middle[:, None]).mean(1) < shares
        low, high = np.where(is_short, middle, low), np.where(is_short, high, middle)
    return (low + high) / 2


def _prior(shares: np.ndarray) -> np.ndarray:
    unchanged = softmax(-((_CHANGES / _NO_CHANGE) ** 2) / 2)
    widths = shares * (1 - shares)  # Of the shares that an even step of log-odds covers.
    return _CHANCE_UNCHANGED * unchanged + (1 - _CHANCE_UNCHANGED) * widths / widths.sum()
