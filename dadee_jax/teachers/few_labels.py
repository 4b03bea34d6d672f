"""How much the source should weigh beside a few labelled target texts."""

import numpy as np

from dadee_jax.training.regression import TrainingSet, dense_ridge

SOURCE_WEIGHTS = (0.4, 0.9, 0.1, 0.02)  # Shares of the total. The first is the default.
_CAUTIOUS = 0.98
_EVIDENCE = 1.5  # Standard errors by which another weight must beat the default.
_RIDGE_TIMES = 4  # The ridge penalty that shrinks as much as a logistic one.
_FEWEST, _LEAST_COVERED = 5, 0.7


def with_labels(
    source: TrainingSet, inputs: np.ndarray, labels: np.ndarray, answers: np.ndarray
) -> tuple[TrainingSet, float]:
    """Both together, and the source's share of the weight. `answers` are the unadapted head's."""

    def mixed(share: float) -> TrainingSet:
        each = (1 - share) * len(source.labels) / len(labels)
        return source._replace(weights=share * source.weights).joined(inputs, labels, each)

    def left_out_errors(share: float) -> np.ndarray:
        """Leave-one-out cross-validation, which ridge regression gives from one fit."""
        x, y, weights, classes, penalty = mixed(share)
        truth = np.eye(classes, dtype=np.float32)[y]
        found = dense_ridge(x, truth, weights.astype(np.float32), _RIDGE_TIMES * penalty)[1]
        return np.square(found - truth)[-len(labels) :].sum(1)

    # Labels that lack a common class are no sample of the target, and would vote that class away.
    if len(labels) < _FEWEST or np.isin(answers, labels).mean() < _LEAST_COVERED:
        return mixed(_CAUTIOUS), _CAUTIOUS
    errors = np.stack([left_out_errors(share) for share in SOURCE_WEIGHTS])
    gains = errors[0] - errors
    is_clear = gains.mean(1) > _EVIDENCE * gains.std(1, ddof=1) / len(labels) ** 0.5
    share = SOURCE_WEIGHTS[np.argmax(gains.mean(1) * is_clear)]
    return mixed(share), share
