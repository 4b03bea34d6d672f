"""What a user would write in ten lines of scikit-learn. Neither model sees an unlabelled text."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from dadee_jax.data.examples import Example

_TFIDF_C = (1, 10, 100)
_LAST_LAYER_C = (1e-4, 1e-3, 1e-2, 1e-1, 1)


def tfidf(labelled: Sequence[Example], labels: np.ndarray, test: Sequence[Example]) -> np.ndarray:
    """The test texts' probabilities, from words and pairs of words."""
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, max_features=50_000)
    vectors = vectorizer.fit_transform(map(_joined, labelled))
    model = _logistic_regression(vectors, labels, _TFIDF_C)
    return np.asarray(model.predict_proba(vectorizer.transform(map(_joined, test))))


def last_layer(features: np.ndarray, labels: np.ndarray, test_features: np.ndarray) -> np.ndarray:
    """The test texts' probabilities, from the encoder's pooled last layer [texts, size]."""
    scaler = StandardScaler().fit(features)
    model = _logistic_regression(scaler.transform(features), labels, _LAST_LAYER_C)
    return np.asarray(model.predict_proba(scaler.transform(test_features)))


def _logistic_regression(inputs: Any, labels: np.ndarray, c_values: Sequence[float]) -> Any:
    """Five folds choose C. `labels` is [texts], or [texts, labels] for several labels a text."""
    model, grid = LogisticRegression(class_weight="balanced", max_iter=1000), {"C": c_values}
    if labels.ndim == 2:
        model, grid = OneVsRestClassifier(model), {"estimator__C": c_values}
    # The products are too small for BLAS threads to pay.
    with threadpool_limits(1, "blas"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        return GridSearchCV(model, grid, scoring="f1_micro", cv=5).fit(inputs, labels)


def _joined(example: Example) -> str:
    return f"{example.text} {example.text_pair or ''}"
