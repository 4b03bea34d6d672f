"""`DomainClassifier` among scikit-learn's tools, and pickled models."""

import pickle

import joblib
import numpy as np
import pytest
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score

import dadee_jax
from tests.helpers import TINY, documents, read, same
from tests.reference.make import HERE, RUN_TEXTS

pytestmark = pytest.mark.usefixtures("no_charts")


def estimator(**options):
    return dadee_jax.DomainClassifier(TINY, config={"model.max_length": 16}, **options)


def columns(path):
    texts, labels = zip(*read(path), strict=True)
    return list(texts), np.equal(labels, "positive").astype(int)


@pytest.mark.parametrize("classes", [(10, 9), (True, False), (2.0, 1.0), ("N/A", "n/a")])
def test_labels_keep_their_type_and_order(corpus, classes):
    (texts, labels), (target, truth) = (columns(corpus / f"{x}.csv") for x in ("source", "target"))
    values = np.array(classes)
    fitted = estimator().fit(np.array(texts), values[labels].tolist(), X_target=target)
    assert fitted.classes_.tolist() == sorted(classes)
    assert (
        fitted.predict(target).dtype == values.dtype and fitted.score(target, values[truth]) > 0.75
    )
    assert fitted.predict_proba(target).sum(1) == pytest.approx(1, abs=1e-5)


def test_pandas_columns_with_a_few_target_labels(corpus, tmp_path):
    pandas = pytest.importorskip("pandas")
    source, target = (
        pandas.DataFrame(dict(zip(("text", "label"), columns(corpus / f"{x}.csv"), strict=True)))[
            ::-1
        ]
        for x in ("source", "target")
    )
    known = (1 - target.label).where(target.index < 40)  # Floats, with NaN for the rest.
    fitted = estimator(workdir=tmp_path).fit(source.text, source.label, target[["text"]], known)
    assert fitted.classes_.tolist() == [0, 1] and fitted.classes_.dtype == source.label.dtype
    assert fitted.results_["data"]["target_labelled"]["examples"] == 40
    assert fitted.score(target.text[:50], 1 - target.label[:50]) > 0.75
    assert (tmp_path / "report.html").exists()


def test_clone_cross_validation_and_joblib(corpus, tmp_path):
    (texts, labels), original = columns(corpus / "source.csv"), estimator(class_shares={1: 0.5})
    assert is_classifier(original) and clone(original).get_params() == original.get_params()
    target = {"X_target": columns(corpus / "target.csv")[0]}
    assert cross_val_score(original, texts, labels, cv=2, params=target).min() > 0.7
    with pytest.raises(NotFittedError):
        original.predict(texts)
    joblib.dump(original.fit(texts, labels, **target), tmp_path / "model")
    assert same(joblib.load(tmp_path / "model").predict_proba(texts), original.predict_proba(texts))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (("one text", [0]), "not one string"),
        ((["a", "b"], [0]), "1 labels for 2 texts"),
        ((["a", "b"], [0, None]), "no label at position 1"),
        ((["a", "b"], [0, "b"]), "one type"),
        ((["a", 2.5], [0, 1]), "Text 1"),
        ((["a", ("b", "c")], [0, 1]), "Some texts are pairs"),
        ((["a", "b"], [0, 1], ["c"], [0, 1]), "y_target has 2 labels"),
    ],
)
def test_wrong_inputs(inputs, message):
    with pytest.raises(dadee_jax.InputError, match=message):
        estimator().fit(*inputs)


def test_loaded_models_pickle(finished):
    classifier, hierarchy = map(dadee_jax.load, (finished, HERE / "run-v2-hierarchy.zip"))
    first, second = pickle.loads(pickle.dumps((classifier, hierarchy)))
    assert same(*(x.predict(RUN_TEXTS).probabilities for x in (classifier, first)))
    texts = documents("wxyz ", seed=9)
    assert second.perplexity(texts) == hierarchy.perplexity(texts)
