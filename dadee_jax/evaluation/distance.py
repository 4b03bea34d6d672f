"""Computes how far apart two domains lie in a model's features."""

import warnings

import numpy as np
from threadpoolctl import threadpool_limits

_PENALTIES = (0.001, 0.01, 0.1, 1.0, 10.0)
_FEWEST_TEXTS = 4


def a_distance(source: np.ndarray, target: np.ndarray) -> float | None:
    """Returns 2(1 - 2e), where e is a linear SVM's error at telling domains apart (section 4.6).

    Both are [texts, size]. Equally many of each are used, half to fit and half to score.
    """
    from sklearn.exceptions import ConvergenceWarning  # This import takes a second.
    from sklearn.svm import LinearSVC

    count = min(len(source), len(target))
    if count < _FEWEST_TEXTS:
        return None
    draw = np.random.default_rng(0)
    drawn = np.stack([draw.permutation(x)[:count] for x in (source, target)], axis=1)
    features, domains = drawn.reshape(2 * count, -1), np.arange(2 * count) % 2
    features = (features - features.mean(0)) / (features.std(0).mean() + 1e-12)
    half = 2 * (count // 2)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        svms = [LinearSVC(C=c, dual=False).fit(features[:half], domains[:half]) for c in _PENALTIES]
    error = 1 - max(svm.score(features[half:], domains[half:]) for svm in svms)
    return float(max(0.0, 2 * (1 - 2 * error)))


def a_distances(source: np.ndarray, target: np.ndarray) -> list[float | None]:
    """Returns the A-distance at each layer, from features [texts, layers, size]."""
    return [a_distance(source[:, layer], target[:, layer]) for layer in range(source.shape[1])]


def plane(features: np.ndarray) -> np.ndarray:
    """Returns t-SNE's map of features [texts, size], as whole numbers from 0 to 999."""
    from sklearn.manifold import TSNE

    tsne = TSNE(perplexity=min(30, (len(features) - 1) / 3), init="random", random_state=0)
    # Its threads spin while they wait, which on a busy machine costs many times the work itself.
    with threadpool_limits(1, "openmp"):
        points = tsne.fit_transform(features)
    return (999 * (points - points.min(0)) / (np.ptp(points, axis=0) + 1e-12)).astype(int)
