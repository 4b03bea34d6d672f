"""`--tune` trains the encoder on the source's labels, and the default then runs on that encoder."""

import jax
import numpy as np
import pytest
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


def fitted(config):
    settings = validate(config)
    recipe = Recipe(tuning=TuningRecipe(learning_rate=3e-3))  # The tiny encoder knows nothing.
    return fit(settings, read_data(settings).corpus, recipe=recipe)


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
    start = _start(features, np.array([0, 0, 1]), 3, ONE_CLASS)
    assert start.prototypes.tolist() == [[0, -2], [0, 4], [0, 0]]
    start = _start(features, np.array([[1, 0], [1, 1], [1, 0]]), 2, SEVERAL_LABELS)
    assert start.prototypes.tolist() == [[0, 0], [1, -2]]
    assert np.exp(start.log_priors) == pytest.approx(np.array([[0.2, 0.8], [0.6, 0.4]]))


def test_a_method_that_would_ignore_it_refuses_it(corpus):
    with pytest.raises(InputError, match="is for probe"):
        read_data(validate(tiny_config(corpus, TUNED)))
