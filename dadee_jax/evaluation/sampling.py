"""Chooses the unlabelled texts that are most worth labelling."""

import warnings

import numpy as np


def unsure_and_varied(probabilities: np.ndarray, features: np.ndarray, count: int) -> np.ndarray:
    """Returns a typical text of each of `count` clusters, which are weighted by uncertainty.

    The most uncertain texts alone are alike and often ambiguous, and can ruin a head.
    """
    from sklearn.cluster import KMeans  # This import takes a second.
    from sklearn.exceptions import ConvergenceWarning

    if count >= len(features):
        return np.arange(len(features))
    margins = np.diff(np.sort(probabilities)[:, -2:])[:, 0]
    uncertainty = 1.001 - margins
    with warnings.catch_warnings():
        # Points may repeat, leaving clusters empty.
        warnings.simplefilter("ignore", ConvergenceWarning)
        clusters = KMeans(count, n_init=1, random_state=0).fit(features, sample_weight=uncertainty)
    distances, chosen = clusters.transform(features), []
    for cluster in range(count):
        chosen.append(distances[:, cluster].argmin())
        distances[chosen[-1]] = np.inf
    return np.array(chosen)
