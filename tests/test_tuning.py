"""`--tune` trains the encoder on the source's labels, and the default then runs on that encoder."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy.stats import entropy
from sklearn.metrics import silhouette_score

import dadee_jax
from dadee_jax import InputError
from dadee_jax.data.label_space import ONE_CLASS, SEVERAL_LABELS
from dadee_jax.fitting import distil
from dadee_jax.fitting.fit import fit
from dadee_jax.fitting.inputs import read_data
from dadee_jax.fitting.recipe import Recipe
from dadee_jax.settings import validate
from dadee_jax.students.tuning import TuningRecipe, _start
from tests.helpers import (
    changed,
    probe_config,
    same,
    tagged,
    team_config,
    tiny_config,
    toy_rows,
    weights,
    write_csv,
    write_teams,
)

pytestmark = pytest.mark.usefixtures("no_charts", "one_batch_shape")
TUNED = {"model.tuning_steps": 30}


def fitted(config, sample_weights=None):
    settings = validate(config)
    recipe = Recipe(tuning=TuningRecipe(learning_rate=3e-3))  # The tiny encoder knows nothing.
    corpus = dataclasses.replace(read_data(settings).corpus, sample_weights=sample_weights)
    return fit(settings, corpus, recipe=recipe)


def test_tuning_separates_the_classes_of_unseen_texts_and_leaves_the_word_vectors(corpus):
    frozen, tuned = fitted(probe_config(corpus)), fitted(probe_config(corpus, TUNED))
    before, after = (
        silhouette_score(x.features(-1).astype(float), x.labels, metric="cosine")
        for x in (frozen.inputs.validation, tuned.inputs.validation)
    )
    assert after > before + 0.2
    old, new = (jax.device_get(x.model().params["encoder"]) for x in (frozen, tuned))
    assert same(old["embeddings"], new["embeddings"]) and not same(old, new)


def test_a_stopped_run_does_not_tune_twice_and_answers_as_it_would_have(
    corpus, tmp_path, monkeypatch
):
    config = probe_config(corpus, TUNED)
    dadee_jax.run(config, tmp_path / "whole")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(distil, "write_lesson", lambda *_: 1 / 0)
        dadee_jax.run(config, tmp_path / "stopped")
    dadee_jax.run(config, tmp_path / "stopped")
    assert same(weights(tmp_path / "whole"), weights(tmp_path / "stopped"))
    texts, labels = zip(*toy_rows(200, "the it for on my with", 9), strict=True)
    answers = dadee_jax.load(tmp_path / "stopped").predict(texts).labels
    assert np.mean(np.equal(answers, labels)) > 0.75


@pytest.mark.parametrize("kind", ["several labels", "domains", "long texts"])
def test_other_kinds_of_job_are_tuned_too(corpus, tmp_path, kind):
    logged = TUNED | {"log.every_steps": 10}
    if kind == "domains":
        write_teams(tmp_path)
        config = team_config(tmp_path, logged)
    elif kind == "several labels":
        rows = [(text, ";".join(labels)) for text, labels in tagged(200, "the it for on", 0)]
        source = write_csv(tmp_path / "tags.csv", rows)
        changes = {"source.path": source, "source.label_separator": ";", "target.path": ""}
        config = probe_config(corpus, logged | changes)
    else:
        config = probe_config(
            corpus, logged | {"model.max_length": 6, "model.truncation": "chunks"}
        )
    losses = [line["loss"] for line in fitted(config).store.log.records if "loss" in line]
    assert len(losses) == 3 and losses[-1] < 0.9 * losses[0]


def test_prototypes_start_at_their_classes_means():
    features = np.array([[1.0, 0], [3, 0], [2, 6]])  # Their mean is (2, 2).
    classes, ones = np.eye(3)[[0, 0, 1]], np.ones(3)
    start = _start(features, classes, ones, ONE_CLASS)
    assert start.prototypes.tolist() == [[0, -2], [0, 4], [0, 0]]
    start = _start(features, np.array([[1, 0], [1, 1], [1, 0]]), ones, SEVERAL_LABELS)
    assert start.prototypes.tolist() == [[0, 0], [1, -2]]
    assert start.priors == pytest.approx(np.array([[0.2, 0.8], [0.6, 0.4]]))
    weighted = _start(features, classes, np.array([2, 1, 1]), ONE_CLASS)
    repeated = _start(features[[0, 0, 1, 2]], classes[[0, 0, 1, 2]], np.ones(4), ONE_CLASS)
    assert all(map(np.allclose, weighted, repeated))


def last_loss(config, sample_weights=None):
    log = fitted(changed(config, {"log.every_steps": 1}), sample_weights).store.log
    return np.mean([line["loss"] for line in log.records if "loss" in line][-10:])


def test_wrong_labels_of_next_to_no_weight_leave_the_rest_learnable(corpus, tmp_path):
    texts, labels = map(np.array, zip(*toy_rows(400, "the it for on", 0), strict=True))
    is_flipped = np.arange(400) % 4 >= 2
    noisy = np.where(is_flipped, np.roll(labels, 1), labels)
    source = write_csv(tmp_path / "noisy.csv", zip(texts, noisy, strict=True))
    config = probe_config(corpus, TUNED | {"source.path": source})
    sample_weights = np.where(is_flipped, 1e-3, 2).astype(np.float32)
    assert last_loss(config, sample_weights) < 0.75 * np.log(2) < last_loss(config)


@pytest.mark.parametrize(("weighting", "rare_share"), [("none", 0.1), ("balanced", 0.5)])
def test_texts_that_tell_nothing_end_at_the_entropy_of_the_weighted_classes(
    corpus, tmp_path, weighting, rare_share
):
    texts = [text for text, _ in toy_rows(600, "the it for on my with", 0)]
    labels = np.random.default_rng(0).choice(["negative", "positive"], 600, p=[0.1, 0.9])
    source = write_csv(tmp_path / "rare.csv", zip(texts, labels, strict=True))
    changes = {"source.path": source, "train.class_weights": weighting}
    loss = last_loss(probe_config(corpus, TUNED | changes))
    assert loss == pytest.approx(entropy([rare_share, 1 - rare_share]), abs=0.15)


def test_a_method_that_would_ignore_it_refuses_it(corpus):
    with pytest.raises(InputError, match="is for probe"):
        read_data(validate(tiny_config(corpus, TUNED)))
