"""Exit 0's network, what teaches it, and the policy that counts tokens."""

import dataclasses
import itertools
import json
import pickle

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit, softmax

import dadee_jax
from dadee_jax.assembly.loading import read_saved
from dadee_jax.commands import quantize_run
from dadee_jax.data.label_space import ONE_CLASS, SEVERAL_LABELS
from dadee_jax.data.packing import Layout, cover
from dadee_jax.engine.devices import Devices
from dadee_jax.engine.first_exit import network_logits
from dadee_jax.engine.frozen import FrozenEncoder
from dadee_jax.evaluation.cost import Work, estimated_speedup
from dadee_jax.exits.calibration import calibrate
from dadee_jax.exits.ngrams import Counts, PrivacyRecipe, Vocabulary
from dadee_jax.exits.outputs import ExitOutputs
from dadee_jax.exits.rules import ExitPolicy, for_texts, rule_from_json, rule_to_json
from dadee_jax.fitting.evidence import Evidence
from dadee_jax.models.classifier import apply
from dadee_jax.models.word_network import streams
from dadee_jax.reports.outlook import more_texts
from dadee_jax.run_folder.layout import RunFolder
from dadee_jax.settings import ExitSettings
from dadee_jax.students import word_network
from dadee_jax.students.linear_exits import Examples, ExitsRecipe, blank_exits, fit_exits
from dadee_jax.training.regression import Views
from dadee_jax.training.texts import Texts
from tests.helpers import (
    dadee,
    table,
    team_rows,
    tiny_model,
    undocumented_fields,
    write_csv,
)
from tests.reference import store_runs

TEXTS = [text for team in ("billing", "sales") for text, *_ in team_rows(team, 40, 7)]
TEXTS += ["it", *map(" ".join, itertools.permutations(["not", "and", "the", "for", "on"], 2))]


def ragged(lengths, words=300):
    ids = np.random.default_rng(0).integers(words, size=(len(lengths), max(lengths)))
    return dataclasses.replace(table(ids), lengths=np.array(lengths))


def without_saving(rule):
    return ExitPolicy.of(rule.thresholds, rule.inverse_temperatures)


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    """A run of several domains, with enough texts for a network."""
    folder = tmp_path_factory.mktemp("taught")
    store_runs.write_inputs(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr("dadee_jax.reports.classifier_report.images", lambda charts: "")
        dadee_jax.run(store_runs.config_of("network"), "run")
    return folder / "run"


@given(st.lists(st.integers(1, 32), min_size=1, max_size=40))
def test_streams_hold_every_text_once_and_in_order(lengths):
    tokens, order = ragged(lengths), np.arange(len(lengths))[::-1]
    found = [
        (row, stream.ids[stream.owners == slot].tolist())
        for rows, stream in streams(tokens, order, 32)
        for slot, row in enumerate(rows[: stream.slots])
    ]
    assert found == [(row, tokens[row].tolist()) for row in order]


@pytest.mark.parametrize("lengths", [[1, 2, 9, 30, 3], [512], [600, 5], [40] * 300])
def test_the_network_reads_each_text_alone_as_its_equations_say(taught, lengths):
    network = jax.device_get(read_saved(RunFolder(taught), (), None).params["network"])

    def alone(ids):
        x = network["words"][ids]
        for index, step in enumerate((1, 2, 4)):
            wide, gates = np.pad(x, ((step, step), (0, 0))), network[f"gates_{index}"]
            window = np.hstack([wide[: -2 * step], x, wide[2 * step :]])
            value, gate = np.split(window @ gates["kernel"] + gates["bias"], 2, 1)
            x = x + value * expit(gate)
        pooled = softmax(x @ network["attention"]["kernel"][:, 0]) @ x
        return pooled @ network["output"]["kernel"] + network["output"]["bias"]

    tokens = ragged(lengths)
    expected = [alone(tokens[row]) for row in range(len(tokens))]
    np.testing.assert_allclose(network_logits(network, tokens), expected, atol=1e-3)


@pytest.mark.parametrize(("pooling", "family"), [("first", "bert"), ("mean", "modernbert")])
def test_signs_say_which_tokens_are_above_their_texts_mean(pooling, family):
    (classifier, params, _), tokens = tiny_model(pooling, family), ragged([5, 20, 9])
    encoder = FrozenEncoder(classifier, params["encoder"], Devices.local())
    computed, cached = encoder.encode(tokens), encoder.encode(tokens)
    ((_, batch),) = cover(tokens.subset(np.array([2])), Layout(9, 1), 1)
    last = jax.jit(lambda x: apply(classifier.encoder, params["encoder"], x, method="states")[-1])(
        batch
    )[0]
    pooled = last[0] if pooling == "first" else last.mean(0)
    for features, _, signs in (computed, cached):
        assert [len(x) for x in signs] == [5, 20, 9]
        assert np.mean(np.unpackbits(signs[2], 1, len(pooled)) == (last > last.mean(0))) > 0.99
        np.testing.assert_allclose(features[2, -1], pooled, atol=5e-3)


def negated(count, classes):
    """Word k is for class k, or against it two places after word 9. No pair of words shows that."""
    draw = np.random.default_rng(count)
    ids = draw.choice(np.r_[:10, [9] * 8], (count, 12))
    is_turned = np.pad(ids[:, :-2] == 9, ((0, 0), (2, 0)))
    states = np.eye(10)[ids][..., :8] * (1 - 2 * is_turned[..., None])
    states += 0.01 * draw.normal(size=states.shape)
    signs = np.packbits(np.tile(states > states.mean(1, keepdims=True), 2), -1)

    def features(_):
        return states.mean(1)

    texts = Texts(table(ids), None, features, lambda: np.fromiter(signs, object), features)
    return texts, states.mean(1)[:, :classes].astype("f4")


def test_it_learns_what_ngrams_cannot_and_is_dropped_where_it_learns_nothing():
    (texts, logits), (new, truth) = negated(800, 3), negated(500, 3)
    views, ones = Views.of(texts, 2), np.ones(800, "f4")
    vectors = np.random.default_rng(0).normal(size=(10, 16)).astype("f4")

    counts = Counts.of(texts.tokens, PrivacyRecipe())
    blank = blank_exits(Vocabulary.of(counts, 1000), 2, 8, 3)

    def exits(logits):
        recipe = word_network.NetworkRecipe()
        learnt = word_network.learn_network(texts, logits, ones, views, vectors, counts, 0, recipe)
        both, ngrams = (
            fit_exits(
                Examples(
                    texts, logits, ones, is_own=ones > 0, is_held_out=ones < 0, network_logits=x
                ),
                blank,
                views,
                SEVERAL_LABELS,
                ExitsRecipe(),
            )
            for x in (learnt.left_out, None)
        )
        return learnt, both, ngrams

    def likeness(found, wanted):
        return np.corrcoef(found.ravel(), wanted.ravel())[0, 1]

    learnt, both, ngrams = exits(logits)
    assert (
        likeness(ngrams.left_out[:, 0], logits) < 0.5 < 0.85 < likeness(both.left_out[:, 0], logits)
    )
    assert likeness(network_logits(learnt.params, new.tokens), truth) > 0.85
    # Noise can be memorised, but never foretold by a network that did not see the text.
    learnt, both, ngrams = exits(noise := np.random.default_rng(0).permutation(logits))
    assert abs(likeness(learnt.left_out, noise)) < 0.07 and learnt.overfitting > 1
    assert both.params["ngrams"]["network_weight"] == 0 and np.array_equal(
        both.left_out, ngrams.left_out
    )


@pytest.mark.parametrize("flags", [None, [], ["--format=onnx", "--dtype=float32"]])
def test_every_engine_answers_as_the_full_pass(taught, tmp_path, flags):
    saved, path = read_saved(RunFolder(taught), (), None), taught
    assert "network" in saved.params and saved.rule.savings[0] > 0
    if flags is not None:
        path = tmp_path / "out"
        assert dadee("export", taught, path, *flags) == 0
    model, domains = pickle.loads(pickle.dumps(dadee_jax.load(path))), np.arange(len(TEXTS)) % 4
    model.warmup()
    outputs = saved.outputs(saved.text_tokenizer.encode(TEXTS).in_domains(domains))
    names = [model.domains[x] for x in domains]
    at_once, out = (model.predict(TEXTS, rule, names) for rule in (0, None))
    np.testing.assert_allclose(at_once.probabilities, outputs.probabilities[:, 0], atol=1e-4)
    exits, plain = (outputs.under(x)[1] for x in (saved.rule, without_saving(saved.rule)))
    assert np.mean(out.exit_layers == exits) > 0.98 > np.mean(plain == exits)


def test_a_run_reports_its_network_and_a_new_domain_keeps_it(taught, tmp_path):
    results = json.loads((taught / "results.json").read_text())
    assert results["training"]["adapt"]["word_network"]["is_used"]
    assert "word_network" not in results["training"]["source"] and not undocumented_fields(results)
    file = write_csv(tmp_path / "new.csv", (x[:2] for x in team_rows("sales", 300, 8)))
    out = tmp_path / "out"
    assert dadee("add-domain", taught, file, "--name=new", "-o", out) == 0
    before, after = (dadee_jax.load(x).predict(TEXTS, domain="sales") for x in (taught, out))
    np.testing.assert_allclose(after.probabilities, before.probabilities, atol=1e-4)
    early, full = (dadee_jax.load(out).predict(TEXTS[40:80], x, "new").labels for x in (0, 1))
    assert np.equal(early, full).mean() > 0.8
    (out / "network.safetensors").unlink()
    with pytest.raises(dadee_jax.InputError, match=r"network\.safetensors"):
        dadee_jax.load(out)


def test_the_summary_asks_for_texts_only_where_they_would_help():
    def advice(overfitting, speedup, sampled=()):
        training = {"source": {}, "adapt": {"word_network": {"overfitting": overfitting}}}
        target = {"early_exit": {"speedup": speedup}}
        return more_texts(
            {"training": training, "target": target, "sampled": sampled, "num_layers": 12}
        )

    assert "2.5 times as much" in advice(2.5, 6)[0]
    assert advice(1.1, 6) == advice(2.5, 30) == advice(2.5, 6, ["target"]) == []


@given(st.sampled_from([0, 0.3, 0.9, 0.9999, 1]), st.integers(1, 500))
def test_a_threshold_falls_by_the_log_odds_of_what_leaving_saves(threshold, length):
    rule = rule_from_json(rule_to_json(ExitPolicy.of(threshold, 1, [0.02, 0.01, 0])))
    found = for_texts(rule, np.zeros(1, int), np.array([length])).thresholds.ravel()
    expected = expit(logit(threshold) - np.log([0.02 * length, 0.01 * length, 1]))
    assert found == pytest.approx(expected) and (found == 1).all() == (threshold == 1)


def test_counting_tokens_saves_work_under_the_same_guarantee():
    draw = np.random.default_rng(0)
    total = np.cumsum(draw.normal(size=(24_000, 4)) * [3, 1, 0.7, 0.5], 1)
    logits = np.stack([0 * total, 1.7 * total / [1.32, 0.86, 0.5, 0.1]], -1).astype("f4")
    lengths, work = draw.choice([10, 20, 200], 24_000), []
    outputs, aim = ExitOutputs(logits, None, 0 * lengths, lengths), ExitSettings(tolerance=0.05)
    seen, new = outputs.take(np.arange(4000)), outputs.take(np.arange(4000, 24_000))
    for saving in (np.zeros(4), np.array([3, 2, 1, 0]) / 3 / 77):
        costs = np.outer(seen.lengths, saving), Work(seen.lengths)
        bars, record = calibrate(seen.probabilities, "ab", aim, 0, ONE_CLASS, *costs)
        found, exits = new.under(rule := ExitPolicy.of(bars, 1, saving))
        assert record["speedup"] == pytest.approx(3 / seen.under(rule)[1].mean())
        assert all(np.mean(found[new.answers == x].argmax(1) != x) < 0.05 for x in (0, 1))
        work.append(exits @ new.lengths)
    assert work[1] < 0.7 * work[0]


def test_the_estimated_speedup_counts_tokens_and_what_precedes_the_layers():
    sizes = {"hidden_size": 384, "mlp_size": 1536, "num_layers": 12}
    small, lengths = dataclasses.replace(tiny_model()[0].architecture, **sizes), np.array([10, 200])
    short, long, before = 35.54304, 769.2288, 2 * 7 + 210 * 0.4  # Millions of FLOPs.
    whole = before + 12 * (short + long)
    found = [estimated_speedup(small, lengths, np.array(x)) for x in ([0, 0], [12, 0], [0, 12])]
    assert found == pytest.approx([whole / (before + 12 * x) for x in (0, short, long)])


def test_int8_reruns_the_texts_that_pass_exit_zero_or_are_near_a_tie(taught):
    saved = read_saved(RunFolder(taught), (), None).with_rule(ExitPolicy.of(0.9), None)
    first_and_last = np.float32([[5, 5], [1, 5], [5, 0.2], [5, -5]])
    logits = np.stack([np.zeros((4, 4)), first_and_last.repeat(2, 1)], -1)
    evidence = Evidence(None, ragged([3] * 4), logits, None, "target")
    assert quantize_run._in_doubt(saved, evidence, 0.1).tolist() == [1, 2]
