"""Every teacher with every student, and what their scores may rest on."""

import dataclasses
import json
import random

import numpy as np
import pytest

import dadee_jax
from dadee_jax.data.label_space import ONE_CLASS, SEVERAL_LABELS
from dadee_jax.exits.outputs import ExitOutputs
from dadee_jax.fitting.fit import fit
from dadee_jax.fitting.inputs import read_data
from dadee_jax.fitting.recipe import RECIPE, Recipe
from dadee_jax.fitting.results import results_of
from dadee_jax.settings import validate
from dadee_jax.teachers.linear import LinearRecipe
from dadee_jax.teachers.unadapted import HeadRecipe
from tests.helpers import (
    dadee,
    probe_config,
    table,
    tagged,
    team_rows,
    tiny_config,
    toy_rows,
    undocumented_fields,
    write_csv,
    write_teams,
)

pytestmark = pytest.mark.usefixtures("no_charts", "one_batch_shape")
PLUS = {"method": "dadee_plus", "adapt.learning_rate": 2e-4, "exit.tolerance": 0.3}


def fitted(config, recipe=RECIPE):
    settings = validate(config)
    corpus, test = read_data(settings)
    job = fit(settings, corpus, recipe=recipe)
    return job, results_of(job, test)


@pytest.mark.parametrize("teacher", ["probe", "corrected", "plain"])
@pytest.mark.parametrize("method", ["probe", "dadee_plus"])
def test_every_teacher_teaches_every_student(corpus, finished, tmp_path, method, teacher):
    changes = {"method_options.teacher": teacher}
    source = write_csv(tmp_path / "source.csv", toy_rows(300, "the it is a to of in", 0))
    config = probe_config(corpus, changes | {"source.path": source})
    if method == "dadee_plus":
        config = tiny_config(corpus, PLUS | changes | {"source.run": finished, "adapt.epochs": 1})
    job, _ = fitted(config)
    texts, labels = zip(*toy_rows(200, "the it for on my with", 9), strict=True)
    answers = job.model().outputs(job.backbone.text_tokenizer.encode(texts)).answers
    assert np.mean(np.take(job.config.label_names, answers) == labels) > 0.75


def test_the_finetuned_student_takes_several_labels(tmp_path):
    for seed, side in enumerate(("source", "target")):
        rows = tagged(300, "the it for on", seed)
        write_csv(tmp_path / f"{side}.csv", ((text, json.dumps(tags)) for text, tags in rows))
    results = dadee_jax.run(tiny_config(tmp_path, PLUS | {"adapt.guard": True}), tmp_path / "run")
    assert results["target"]["early_exit"]["micro_f1"] > 0.85 and not undocumented_fields(results)
    assert dadee("export", tmp_path / "run", tmp_path / "out", "--format=onnx") == 0
    labels = dadee_jax.load(tmp_path / "out").predict("not not cable cable the it on for it").labels
    assert labels == [["billing", "urgent"]]


def test_the_finetuned_student_takes_domains_that_label_otherwise(tmp_path):
    columns = {f"{side}.domain_column": "team" for side in ("source", "target")}
    config = tiny_config(write_teams(tmp_path), PLUS | columns | {"train.epochs": 4})
    dadee_jax.run(config, tmp_path / "run")
    assert dadee("export", tmp_path / "run", tmp_path / "out") == 0
    for path in ("run", "out"):
        model = dadee_jax.load(tmp_path / path)
        for team in ("refunds", "sales"):  # The first has no labels of its own.
            texts, labels, _ = zip(*team_rows(team, 100, 9), strict=True)
            assert np.equal(model.predict(texts, domain=team).labels, labels).mean() > 0.8


def test_the_finetuned_student_needs_no_source(tmp_path):
    target = write_csv(tmp_path / "target.csv", toy_rows(200, "the it for on my with", 1))
    changes = {"source.path": "", "teacher.weak_labels": target, "method_options.teacher": "probe"}
    results = dadee_jax.run(tiny_config(tmp_path, PLUS | changes), tmp_path / "run")
    assert results["target"]["early_exit"]["accuracy"] > 0.85 and results["source"] is None


def test_without_a_target_every_label_is_learnt_and_no_score_flatters(tmp_path):
    """The labels are noise, which a head with few texts can learn and never foretell."""
    draw, letters = random.Random(0), "abcdefghijklmnop"
    rows = [(" ".join(draw.choices(letters, k=8)), f"class {n % 12}") for n in range(60)]
    write_csv(tmp_path / "source.csv", rows)
    # Validation would raise the penalty against such noise, and the head would then learn less.
    head = HeadRecipe(penalty_times=(1,), texts_for_both_views=1)
    recipe = Recipe(linear_teacher=LinearRecipe(head=head))
    job, results = fitted(probe_config(tmp_path, {"target.path": ""}), recipe)
    validation, labels = job.corpus.source_validation, job.inputs.validation.labels
    for stage in ("source", "adapt"):
        assert np.mean(job.outputs(stage, validation).answers == labels) > 0.8
    ways = [
        results["source"],
        *(results["target"][x] for x in ("unadapted", "final_layer", "early_exit")),
    ]
    assert all(scores["accuracy"] < 0.35 for scores in ways)
    assert (
        results["target"]["adaptation_gain"]["mean"] == 0
        and not results["source_validation"]["adapt"]
    )


def test_the_unadapted_model_knows_the_target_labels_too(corpus, tmp_path):
    flip = {"negative": "positive", "positive": "negative"}
    rows = [(text, flip[label]) for text, label in toy_rows(200, "the it for on my with", 1)]
    files = {"target.path": rows[60:], "target.labelled_path": rows[:60]}
    paths = {key: write_csv(tmp_path / f"{key}.csv", x) for key, x in files.items()}
    assert fitted(probe_config(corpus, paths))[1]["target"]["unadapted"]["accuracy"] > 0.7


def test_nothing_that_a_fit_is_given_has_the_targets_labels(corpus):
    given, test = read_data(validate(probe_config(corpus, {"exit.tolerance": 0.5})))
    assert test.labels is not None and given.target_calibration is not None
    for part in (given.target_train, given.target_calibration):
        assert (part.inventory.labels == -1).all() and not part.inventory.label_names
        assert {example.label for example in part.examples()} == {None}
    assert not any("test" in field.name for field in dataclasses.fields(given))


@pytest.mark.parametrize("space", [ONE_CLASS, SEVERAL_LABELS])
def test_scores_as_if_unseen_keep_early_exits_changes_and_confidences(space):
    draw = np.random.default_rng(0)
    logits, held_out = draw.normal(size=(200, 2, 3)), draw.normal(size=(200, 3))
    seen = ExitOutputs.of(logits, table(np.ones((200, 1))), space)
    unseen = seen.as_if_unseen(held_out)
    assert np.array_equal(unseen.answers, space.answers_of_logits(held_out))
    agreed = seen.answers_at(0) == seen.answers
    assert np.array_equal(
        unseen.answers_at(0), np.where(agreed, unseen.answers, seen.answers_at(0))
    )
    np.testing.assert_allclose(*(space.confidence(x.probabilities) for x in (seen, unseen)))
