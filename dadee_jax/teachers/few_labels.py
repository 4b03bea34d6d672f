"""How much the source should weigh beside a few labelled target texts."""

import numpy as np

from dadee_jax.teachers.logistic import Examples
from dadee_jax.training.regression import dense_ridge

SOURCE_WEIGHTS = (0.4, 0.9, 0.1, 0.02)  # Shares of the total weight. The first is the default.
_CAUTIOUS = 0.98
_EVIDENCE = 1.5  # Another weight must beat the default by so many standard errors.
_RIDGE_TIMES = 4  # A ridge penalty this many times a logistic one shrinks as much.
_FEWEST, _LEAST_COVERED = 5, 0.7
_LOPSIDED = 0.5


def mixed(source: Examples, few: Examples, source_weight: float) -> Examples:
    """Both together, with the source's total weight divided between them."""
    each = (1 - source_weight) * len(source.labels) / len(few.labels)
    return source.weighted(source_weight).joined(few.weighted(each))


def is_lopsided(answers: np.ndarray, is_labelled: np.ndarray) -> bool:
    """Whether one answer is far commoner among the labelled texts, as after a search for it."""
    commonest = answers == np.bincount(answers[is_labelled]).argmax()
    return (
        is_labelled.sum() >= _FEWEST
        and commonest[is_labelled].mean() - commonest.mean() > _LOPSIDED
    )


def best_source_weight(
    source: Examples, few: Examples, answers: np.ndarray, penalty: float
) -> float:
    """`answers` are the unadapted head's on the target."""

    def left_out_errors(source_weight: float) -> np.ndarray:
        """Leave-one-out cross-validation, which ridge regression gives from one fit."""
        x, y, weights, _ = mixed(source, few, source_weight)
        truth = np.eye(y.max() + 1, dtype=np.float32)[y]
        found = dense_ridge(x, truth, weights.astype(np.float32), _RIDGE_TIMES * penalty)[1]
        return np.square(found - truth)[-len(few.labels) :].sum(1)

    # Labels that lack a common class are no sample of the target, and would vote that class away.
    if len(few.labels) < _FEWEST or np.isin(answers, few.labels).mean() < _LEAST_COVERED:
        return _CAUTIOUS
    errors = np.stack([*map(left_out_errors, SOURCE_WEIGHTS)])
    gains = errors[0] - errors
    is_clear = gains.mean(1) > _EVIDENCE * gains.std(1, ddof=1) / len(few.labels) ** 0.5
    return SOURCE_WEIGHTS[np.argmax(gains.mean(1) * is_clear)]
