"""The parts of `probe`, on constructed features. test_probe_run.py has whole runs."""

import dataclasses
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.metrics import average_precision_score
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from dadee_jax import InputError
from dadee_jax.data.class_shares import parse_class_shares
from dadee_jax.data.feature_cache import FeatureCache
from dadee_jax.evaluation.sampling import unsure_and_varied
from dadee_jax.exits.calibration import calibrate
from dadee_jax.exits.heads import NgramExit, feature_logits
from dadee_jax.exits.ngrams import Counts, PrivacyRecipe, Vocabulary
from dadee_jax.exits.rules import ExitPolicy
from dadee_jax.settings import ExitSettings
from dadee_jax.students.ridge import RidgeRecipe, ridge_syllabus
from dadee_jax.teachers import self_training
from dadee_jax.teachers.logistic import Examples, Heads
from dadee_jax.training.lesson import Teacher, write_lesson
from dadee_jax.training.regression import dense_ridge
from dadee_jax.training.texts import Texts
from tests.helpers import answers_under, inputs_of, linear_teacher_of, table, without_network

LAYERS, SIZE = 4, 24


def domain(shares, is_target, count=900, bias=0):
    """Units 0 and up mark the class in both domains. Units 8 and up mark it in the target alone,
    which also lies far off along the last ones."""
    draw = np.random.default_rng([count, is_target])
    labels = draw.choice(len(shares), count, p=shares)
    x = draw.normal(size=(count, 1, SIZE)) + 0.3 * draw.normal(size=(count, LAYERS, SIZE))
    x[np.arange(count), :, labels] += 1.8
    if is_target:
        x[np.arange(count), :, 8 + labels] += 2.5
        x[..., 16:] += 2
    x[..., 0] += bias
    words = np.random.default_rng(1).integers(12, size=(count, 5)) + 3 * labels[:, None]

    def features(layer):
        return x[:, layer].astype(np.float16)

    return Texts(table(words), labels, features, first_features=features)


def job(priors, target, few=None, stated=None, classes=None, weighting="balanced"):
    """The source has those priors."""
    source, validation = domain(priors, False), domain(priors, False, 200)
    known = {"class_priors": stated, "class_weighting": weighting}
    return inputs_of(source, validation, target, classes or len(priors), LAYERS, few, **known)


def accuracies(source_shares, shares, bias=0, stated=None):
    """Before and after adaptation, on target texts that it never saw."""
    target, test = domain(shares, True, bias=bias), domain(shares, True, 2000, bias)
    both = target.take(np.arange(0)), target
    teachers = (linear_teacher_of(job(source_shares, x, stated=stated)) for x in both)
    return [np.mean(x.soft_labels(test).argmax(1) == test.labels) for x in teachers]


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ([0.5, 0.5], [0.5, 0.5]),
        ([0.9, 0.1], [0.5, 0.5]),
        ([0.5, 0.5], [0.9, 0.1]),
        ([0.5, 0.5], [0.1, 0.9]),
        ([0.4, 0.3, 0.2, 0.1], [0.1, 0.2, 0.3, 0.4]),
    ],
)
def test_adaptation_improves_accuracy_on_a_constructed_shift(source, target):
    before, after = accuracies(source, target)
    assert after > before + 0.01 and 1 - after < 0.9 * (1 - before)


def test_a_handful_of_target_texts_cannot_outvote_the_source():
    shares = [0.25] * 4
    target, test = domain(shares, True), domain(shares, True, 2000)

    def accuracy(rows):
        teacher = linear_teacher_of(job(shares, target.take(rows)))
        return np.mean(teacher.soft_labels(test).argmax(1) == test.labels)

    worst = min(map(accuracy, np.arange(80).reshape(8, 10)))
    assert worst > accuracy(np.arange(0)) - 0.02


def test_known_shares_mend_a_bias_that_self_training_cannot():
    even = np.array([0.5, 0.5])
    assert accuracies(even, even, 3)[1] < 0.75 and accuracies(even, even, 3, even)[1] > 0.93


@pytest.mark.parametrize("shares", [[0.2, 0.3, 0.5], [0, 0.9, 0.1]])
@pytest.mark.parametrize("scale", [0.01, 1, 30])
def test_a_head_is_moved_to_the_stated_shares(shares, scale):
    inputs = np.random.default_rng(0).normal(size=(4000, 3)) + np.array([2, 0, 0])
    target = Examples(inputs, None, None, domains := np.zeros(4000, int))
    heads = Heads(scale * np.stack([np.eye(3)] * 2), np.zeros((2, 3)))
    moved = self_training.with_priors(
        heads, target, np.array(shares), self_training.SelfTrainingRecipe()
    )
    found = np.bincount(moved(inputs, domains).argmax(1), minlength=3) / 4000
    assert found == pytest.approx(shares, abs=0.03) and not moved.biases[1].any()


def test_the_shift_that_is_removed_changes_no_answer_and_holds_no_change_of_shares():
    draw = np.random.default_rng(0)
    kernel, means = draw.normal(size=(9, 3)), draw.normal(size=(3, 9))
    source = Examples(means, np.arange(3), np.ones(3), np.zeros(3))
    skewed = means[[0, 0, 0, 1, 2, 2]]
    assert self_training.covariate_shift(kernel, source, skewed) == pytest.approx(0)
    shift = self_training.covariate_shift(kernel, source, skewed + draw.normal(size=9))
    assert np.ptp(shift @ kernel) < 1e-9 < 1 < np.linalg.norm(shift)


def with_few_labels(few, test, classes):
    """The teacher of an even source of two classes, and its answers."""
    target = test.take(np.arange(300))
    found = linear_teacher_of(job([0.5, 0.5], target, few, None, classes, "none"))
    return found, found.soft_labels(test).argmax(1)


def test_labels_that_contradict_the_source_outweigh_it_and_others_do_not():
    few, test = domain([0.5, 0.5], True, 50), domain([0.5, 0.5], True, 2000)
    assert np.mean(with_few_labels(few, test, 2)[1] == test.labels) > 0.95
    contrary, answers = with_few_labels(dataclasses.replace(few, labels=1 - few.labels), test, 2)
    assert np.mean(answers != test.labels) > 0.9 and contrary.facts["source_weight"] == 0.02


def test_labels_of_one_class_do_not_vote_the_other_away():
    few, test = domain([1, 0], True, 50), domain([0.5, 0.5], True, 2000)
    assert np.mean(with_few_labels(few, test, 2)[1] == test.labels) > 0.93


def test_labels_from_a_search_do_not_spoil_the_ranking():
    """Decoys look more like the rare class than its own texts do, and they fill the search."""
    draw = np.random.default_rng(0)
    kinds = draw.choice(3, 4000, p=[0.88, 0.06, 0.06])  # Plain, rare and decoy.
    x = draw.normal(size=(4000, 1, SIZE)).repeat(LAYERS, 1)
    x[..., :3] += np.array([[1.8, 0, 0], [0, 2.5, 0], [0, 3.5, 2]])[kinds, None]
    texts = Texts(table(np.ones((4000, 5), int)), kinds % 2, lambda layer: x[:, layer].astype("f2"))
    target, test = texts.take(np.arange(2000)), texts.take(np.arange(2000, 4000))

    def ranking(few, texts):
        teacher = linear_teacher_of(job([0.5, 0.5], target, few))
        return softmax(teacher.soft_labels(texts), 1)[:, 1]

    found = target.take(np.argsort(-ranking(None, target))[:100])
    before, after = (average_precision_score(test.labels, ranking(x, test)) for x in (None, found))
    assert after > before - 0.03


def test_labels_can_bring_a_class_that_the_source_lacks():
    few, test = domain([0.4, 0.3, 0.3], True, 50), domain([0.4, 0.3, 0.3], True, 2000)
    assert np.mean(with_few_labels(few, test, 3)[1] == test.labels) > 0.85


def test_suggestions_are_distinct_varied_and_mostly_unsure():
    draw = np.random.default_rng(0)
    features = np.repeat(draw.normal(size=(200, 4)), 2, axis=0)
    probabilities = softmax(np.c_[3 * features[:, 0], np.zeros(400)], 1)
    rows = unsure_and_varied(probabilities, features, 20)
    assert len(np.unique(features[rows], axis=0)) == 20
    assert probabilities[rows].max(1).mean() < probabilities.max(1).mean() - 0.05
    assert len(set(unsure_and_varied(probabilities, 0 * features, 20))) == 20


def test_left_out_predictions_are_scikit_learns():
    x, y = np.random.default_rng(0).normal(size=(2, 30, 4)).astype(np.float32)
    weights, model = np.linspace(0.5, 1, 30, dtype=np.float32), Ridge(5)
    head, left_out = dense_ridge(x + 5, y, weights, 5)
    expected = cross_val_predict(model, x, y, cv=LeaveOneOut(), params={"sample_weight": weights})
    np.testing.assert_allclose(left_out, expected, atol=1e-4)
    np.testing.assert_allclose(head(x + 5), model.fit(x, y, weights).predict(x), atol=1e-4)


def vocabulary_of(ids):
    """Of the n-grams that two texts hold, however alike those are."""
    return Vocabulary.of(Counts.of(table(ids), PrivacyRecipe(2, 1)), 100_000)


@given(st.integers(0, 999))
def test_ngram_vectors_are_scikit_learns_and_survive_a_checkpoint(seed):
    ids = np.random.default_rng(seed).choice([0, 1, 2, 3, 250_001], (30, 6))
    vocabulary = Vocabulary.from_arrays(vocabulary_of(ids[1:]).arrays())
    theirs = TfidfVectorizer(
        analyzer=lambda x: [*((-1, i) for i in x), *itertools.pairwise(x)],
        binary=True,
        lowercase=False,
        vocabulary=[*map(tuple, vocabulary.arrays()["tokens"].tolist())],
    )
    expected = theirs.fit(ids[1:].tolist()).transform(ids.tolist()).toarray()
    assert len(vocabulary.keys) > 10
    np.testing.assert_allclose(vocabulary.vectors(table(ids)).toarray(), expected, atol=1e-6)


@pytest.mark.parametrize("copies", [2, 5])
def test_no_phrase_of_near_duplicate_texts_can_be_chained_from_the_ngrams(copies):
    """Its pairs of tokens would occur in the same texts, and so have equal weights."""
    draw = np.random.default_rng(0)
    ids, secret = draw.integers(40, size=(600, 12)), draw.permutation(np.arange(100, 200))[:8]
    ids[:copies, 2:10] = secret
    listed = vocabulary_of(ids).arrays()["tokens"]
    links = dict(listed[np.isin(listed, secret).all(1)].tolist())
    assert len(listed) > 1000 and len(links) <= 2 and not links.keys() & set(links.values())


def learnt(inputs, teacher, test):
    """The student's logits for the test texts, and its inverse temperatures."""
    recipe = RidgeRecipe()
    lesson = write_lesson(inputs, ridge_syllabus(inputs, recipe), teacher)
    heads, left_out, _ = without_network(inputs, lesson, None, 100, 0, recipe=recipe)
    features = np.stack([*map(test.features, range(LAYERS))]).astype(np.float32)
    logits = NgramExit(heads["ngrams"]).logits(test.tokens)
    logits[:, 1:] += feature_logits(heads, features, features, test.domains).swapaxes(0, 1)
    return logits, left_out.inverse_temperatures[0]


def test_the_last_exit_is_the_teacher_and_the_others_know_when_they_agree_with_it():
    shares = [0.3, 0.3, 0.4]
    world, test = job(shares, domain(shares, True)), domain(shares, True, 3000)
    teacher = linear_teacher_of(world)
    logits, inverse_temperatures = learnt(world, teacher, test)
    expected = softmax(teacher.soft_labels(test), 1)
    np.testing.assert_allclose(softmax(logits[:, -1], 1), expected, atol=2e-3)
    agreement = (logits.argmax(-1) == logits[:, -1:].argmax(-1)).mean(0)[:-1]
    assert 0.6 < agreement[0] < 0.9 < agreement[1:].min()
    # Exit 0 is judged by fits on three quarters of the texts, so it errs on the modest side.
    overconfidence = (
        softmax(inverse_temperatures[:, None] * logits, -1).max(-1).mean(0)[:-1] - agreement
    )
    assert -0.08 < overconfidence[0] < 0.02 and np.abs(overconfidence[1:]).max() < 0.03


def test_every_exit_ranks_and_rates_texts_as_the_last_does():
    """Exit 0 learns from the source too, whose mean pulls it unless the target is larger."""
    shares = [0.8, 0.2]
    world, test = job(shares, domain(shares, True, 2500)), domain(shares, True, 3000)
    chances = softmax(learnt(world, linear_teacher_of(world), test)[0], -1)
    layers = answers_under(ExitPolicy.of(0.9), chances, 0)[1]
    early = chances[np.arange(len(layers)), layers]
    assert layers.mean() < 2 and abs(early.max(1).mean() - chances[:, -1].max(1).mean()) < 0.03
    assert np.abs(chances[:, :, 1].mean(0) - chances[:, -1, 1].mean()).max() < 0.03


def test_target_labels_calibrate_the_confidences():
    """A quarter of the target's labels are reversed, so the source's confidence is far too high."""

    def noisy(count):
        texts, draw = domain([0.5, 0.5], True, count), np.random.default_rng(count)
        return dataclasses.replace(texts, labels=texts.labels ^ (draw.random(count) < 0.25))

    test = noisy(2000)
    teacher, answers = with_few_labels(noisy(200), test, 2)
    confidence = softmax(teacher.soft_labels(test), 1).max(1).mean()
    assert confidence == pytest.approx(np.mean(answers == test.labels), abs=0.06)


def test_the_student_learns_from_any_teacher_and_averages_out_its_noise():
    def rule_of_thumb(texts):
        noise = np.random.default_rng(0).normal(size=(len(texts), 2))
        return texts.features(LAYERS - 1)[:, 8:10] + 3 * noise

    world, test = job([0.5, 0.5], domain([0.5, 0.5], True)), domain([0.5, 0.5], True, 3000)
    answers = learnt(world, Teacher(rule_of_thumb), test)[0][:, -1].argmax(1)
    assert np.mean(rule_of_thumb(test).argmax(1) == test.labels) < 0.75
    assert np.mean(answers == test.labels) > 0.9


def test_a_budget_counts_no_layer_for_exit_zero():
    confidences = np.tile([[0.9, 0.9, 0.9, 1], [0.6, 0.7, 0.8, 1]], (50, 1))
    probabilities = np.stack([confidences, 1 - confidences], -1)
    found = [
        calibrate(probabilities, "ab", ExitSettings(speedup=x), 0)[1]["speedup"] for x in (2, 3)
    ]
    assert found == [3 / 1.5, 3 / 1]


def test_a_full_cache_drops_its_oldest_and_stays_within_its_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("DADEE_FEATURE_CACHE_MB", "1")
    values = {bytes([n]): bytes([n]) * 9000 for n in range(250)}
    FeatureCache().put(values)
    kept = FeatureCache().get(values)
    assert len(kept) > 70 and [*kept.items()] == [*values.items()][-len(kept) :]
    assert sum(x.stat().st_size for x in (tmp_path / "dadee_jax/features").iterdir()) <= 2**20


def test_a_run_larger_than_the_cache_keeps_its_first_texts(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("DADEE_FEATURE_CACHE_MB", "2")
    values, cache = {bytes([n]): bytes([n]) * 40_000 for n in range(100)}, FeatureCache()
    for key, value in values.items():
        if cache.has_room:
            cache.put({key: value})
    kept = FeatureCache().get(values)
    assert 30 < len(kept) < 100 and [*kept] == [*values][: len(kept)]


@pytest.mark.parametrize(
    "damage",
    [
        lambda x: x.replace(b"first" * 400, b"first" * 399 + b"fXXXX"),
        lambda x: x[: len(x) // 2],
        lambda x: b"no database" * 99,
    ],
    ids=["four bytes", "truncated", "overwritten"],
)
def test_a_damaged_cache_gives_nothing_wrong_and_mends(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    FeatureCache().put(values := {b"a": b"first" * 400})
    file = tmp_path / "dadee_jax/features/cache.db"
    file.write_bytes(damage(file.read_bytes()))
    cache = FeatureCache()
    assert cache.get(values) == {}
    cache.put(values)
    assert FeatureCache().get(values) == values


NAMES, COUNTS = ["Spam", "a, b", "1"], np.array([10, 10, 30])


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("spam=0.2, a, b = 30%,1.0=.5", [0.2, 0.3, 0.5]),
        ("spam=0.6", [0.6, 0.1, 0.3]),
        ({1: 1}, [0, 0, 1]),
        ("spam=0.33,a, b=0.33,1=0.33", [1 / 3] * 3),
    ],
)
def test_class_shares_as_people_write_them(given, expected):
    assert parse_class_shares(given, NAMES, COUNTS) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("Spm=0.5", "Did you mean Spam"),
        ("spam=0.5,SPAM=0.5", "twice"),
        ("spam=50", "from 0 to 1"),
        ("spam=nan", "from 0 to 1"),
        ("spam=0,5", "must be like"),
        (0.5, "must be like"),
        ("spam=0.7,1=0.7", "adds up to 1.4"),
        ("spam=0.1,a, b=0.1,1=0.1", "adds up to 0.3"),
    ],
)
def test_wrong_class_shares(given, message):
    with pytest.raises(InputError, match=message):
        parse_class_shares(given, NAMES, COUNTS)


@given(st.text("spam1=,.%0 ", max_size=14))
def test_any_class_shares_add_up_to_one_or_are_refused(text):
    try:
        shares = parse_class_shares(text, NAMES, COUNTS)
    except InputError as error:
        assert str(error).startswith("target.class_shares")
    else:
        assert shares.sum() == pytest.approx(1) and shares.min() >= 0
