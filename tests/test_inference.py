import dataclasses
import functools
import itertools
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from dadee_jax import InputError
from dadee_jax.assembly.model import JaxModel
from dadee_jax.engine import early_exit
from dadee_jax.engine.devices import Devices
from dadee_jax.engine.full_pass import full_pass
from dadee_jax.engine.jax_engine import bucket_widths
from dadee_jax.exits.predictor import WINDOW, Predictor
from dadee_jax.exits.rules import ExitPolicy, exit_indices
from dadee_jax.run_folder.configs import ModelConfig
from tests.helpers import tiny_model

WORDS = ["the", "not", "it", "and", "for", "a", "my", "to"]
LONGEST = " ".join(["the"] * 40)
TEXTS = [" ".join(words) for words in itertools.product(WORDS, repeat=2)]


@functools.cache
def model(pooling):
    classifier, params, encoder = tiny_model(pooling, max_length=32)
    config = ModelConfig(
        "", classifier.architecture, [*"abc"], False, pooling, 32, "head", "float32"
    )
    predictor = Predictor(JaxModel(config, "source", encoder, ExitPolicy.of(0.8), None, params))

    def all_exits(texts):
        # Enough long texts keep the pass to one shape.
        tokens = encoder.encode([*texts, *[LONGEST] * 2 * (len(texts) + 1)])
        return full_pass(classifier, params, tokens, Devices.local()).probabilities[: len(texts)]

    return predictor, all_exits


@pytest.mark.parametrize("pooling", ["first", "mean"])
@given(
    texts=st.lists(
        st.lists(st.sampled_from(WORDS), min_size=1, max_size=40).map(" ".join), max_size=60
    ),
    threshold=st.floats(0, 1),
)
@example(texts=[], threshold=0.5)
@example(texts=TEXTS + [f"{text} {LONGEST}" for text in TEXTS], threshold=0.8)
def test_bulk_single_and_full_pass_agree(pooling, texts, threshold):
    predictor, all_exits = model(pooling)
    bulk, everything = predictor.predict(texts, exit=threshold), all_exits(texts)
    assert bulk.probabilities.shape == (len(texts), 3)
    for text, answer, layers in zip(texts, bulk, everything, strict=True):
        confidences = layers.max(-1)
        if np.abs(confidences - threshold).min() < 1e-5:
            continue
        expected = next((i for i, c in enumerate(confidences) if c >= threshold), 2)
        (alone,) = predictor.predict(text, exit=threshold)
        assert answer.exit_layer == alone.exit_layer == expected + 1
        assert answer.label == "abc"[layers[expected].argmax()]
        for found in (answer, alone):
            np.testing.assert_allclose(found.probabilities, layers[expected], atol=1e-5)


@pytest.mark.parametrize("pooling", ["first", "mean"])
def test_texts_that_left_do_no_further_work(pooling, monkeypatch):
    classifier, params, encoder = tiny_model(pooling)
    ran, stage = [], early_exit._advance

    def counted(classifier, params, index, *rest):
        jax.debug.callback(lambda: ran.append(index))
        return stage(classifier, params, index, *rest)

    monkeypatch.setattr(early_exit, "_advance", counted)
    tokens = encoder.encode(TEXTS)
    ids = np.stack([tokens[index] for index in range(64)])
    batch = early_exit.Batch(ids, tokens.lengths, tokens.second_starts, tokens.domains)
    confidences = model(pooling)[1](TEXTS).max(-1)
    rule = ExitPolicy.of(float(np.quantile(confidences[:, :2].max(-1), 0.3)))
    loop = jax.jit(
        functools.partial(
            early_exit.early_exit, classifier, early_exit.Tiling(ids.shape[1], 4, 12, 64)
        )
    )
    exits = np.asarray(loop(params, rule, True, batch)[1])
    jax.effects_barrier()
    needed = [-(-(exits > layer).sum() // 4) for layer in range(3)]
    assert np.bincount(ran).tolist() == needed and needed[2] < needed[0]


def test_more_texts_than_a_chunk_or_a_window_keep_their_order():
    predictor, _ = model("mean")
    once, repeats = predictor.predict(TEXTS), WINDOW // len(TEXTS) + 2
    many = predictor.predict(TEXTS * repeats)
    assert len(set(once.exit_layers)) > 1
    np.testing.assert_array_equal(many.exit_layers, np.tile(once.exit_layers, repeats))
    np.testing.assert_allclose(many.confidences, np.tile(once.confidences, repeats), atol=1e-6)


def test_predict_iter_reads_an_endless_stream_lazily():
    predictor, _ = model("mean")
    first = itertools.islice(predictor.predict_iter(itertools.cycle(TEXTS)), len(TEXTS))
    assert [answer.label for answer in first] == predictor.predict(TEXTS).labels


def test_threads_get_their_own_answers():
    predictor, _ = model("mean")
    jobs = [(TEXTS[start::8], start / 8) for start in range(8)]
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda job: predictor.predict(*job), jobs))
    for job, answer in zip(jobs, answers, strict=True):
        np.testing.assert_array_equal(answer.probabilities, predictor.predict(*job).probabilities)


def test_nothing_compiles_after_warmup():
    predictor, _ = model("first")
    predictor.warmup()
    with jax.no_tracing():
        for texts in ([""], TEXTS, [LONGEST] * 9, [LONGEST]):
            assert len(predictor.predict(texts, exit=0.37)) == len(
                predictor.predict(texts, exit=False)
            )


def test_a_threshold_of_one_never_leaves_early():
    certain = np.tile(np.float32([1, 0]), (2, 3, 1))
    assert exit_indices(ExitPolicy.of(1.0), certain).tolist() == [2, 2]
    assert exit_indices(ExitPolicy.of(0.999), certain).tolist() == [0, 0]


@dataclasses.dataclass(frozen=True)
class GrewBy:
    margin: float

    def should_exit(self, probabilities, layer):
        confidences = probabilities.max(-1)
        return (layer > 0) & (confidences[:, layer] - confidences[:, layer - 1] > self.margin)


def test_a_rule_that_looks_back_plugs_in():
    predictor, all_exits = model("mean")
    growth = np.diff(all_exits(TEXTS).max(-1))[:, 0]
    rule = GrewBy(float(np.median(growth)))
    exits = predictor.predict(TEXTS, exit=rule).exit_layers
    np.testing.assert_array_equal(exits, np.where(growth > rule.margin, 2, 3))


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (None, "Expected a text or a sequence of texts, not NoneType"),
        (b"bytes", "sequence of texts, not bytes"),
        ({"text": []}, "sequence of texts, not dict"),
        (["it", None], "Text 1 must be a string or a pair of strings, not None"),
        ([("a", "b", "c")], r"Text 0 must be .* not \('a', 'b', 'c'\)"),
        ([1.5], r"Text 0 must be .* not 1\.5"),
    ],
)
def test_what_is_not_text_is_refused(texts, message):
    with pytest.raises(InputError, match=message):
        model("mean")[0].predict(texts)


@pytest.mark.parametrize("rule", [1.5, -1, float("nan"), "0.9", GrewBy])
def test_what_is_not_a_rule_is_refused(rule):
    with pytest.raises(InputError, match="exit must be"):
        model("mean")[0].predict("it", exit=rule)


@given(st.integers(3, 512))
def test_buckets_are_few_and_end_at_the_limit(limit):
    widths = bucket_widths(limit)
    assert widths == sorted(set(widths)) and widths[-1] == limit and len(widths) <= 16
