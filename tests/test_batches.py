import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from dadee_jax.data import splits
from dadee_jax.data.batches import Shuffle
from dadee_jax.data.examples import Example
from dadee_jax.data.packing import Layout, cover
from dadee_jax.data.tokens import TextTokenizer
from dadee_jax.evaluation.cost import layer_speedup
from dadee_jax.evaluation.intervals import paired_gain
from dadee_jax.evaluation.scores import label_scores
from dadee_jax.exits.rules import ExitPolicy
from dadee_jax.exits.selection import best_rule
from tests.helpers import tiny_model


@pytest.fixture(scope="module")
def tokenizer():
    return tiny_model()[2].backend


def hashes_of(texts):
    return np.array([splits.text_hash(Example(str(text))) for text in texts], np.uint64)


@given(st.lists(st.integers(0, 60), max_size=200), st.integers(0, 99))
def test_splits_cover_all_rows_and_keep_repeats_together(extra, seed):
    texts = np.array([*range(6), *extra])
    hashes, labels = hashes_of(texts), texts % 3
    by_class = splits.stratified_split(hashes, labels, 0.2, seed)
    for first, second in (by_class, splits.hash_split(hashes, 0.2, 1000, seed)):
        assert sorted([*first, *second]) == list(range(len(texts)))
        assert len(first) and len(second) and not set(texts[first]) & set(texts[second])
    assert all(set(labels[rows]) == {0, 1, 2} for rows in by_class)


def test_the_source_split_is_stratified_and_follows_the_seed():
    hashes, labels = hashes_of(range(1000)), (np.arange(1000) < 100).astype(int)
    held_out = [splits.stratified_split(hashes, labels, 0.2, seed)[1] for seed in (0, 1)]
    assert np.bincount(labels[held_out[0]]).tolist() == [180, 20]
    assert set(held_out[0]) != set(held_out[1])
    sample = splits.stratified_sample(np.arange(1000), hashes, labels, 50, 0)
    assert np.bincount(labels[sample]).tolist() == [45, 5]


@given(st.integers(1, 50), st.integers(1, 20))
def test_an_epoch_weighs_every_text_once(size, batch_size):
    shuffle = Shuffle(size, batch_size, (0,))
    batches = [shuffle.epoch_batch(step) for step in range(-(-size // batch_size))]
    assert sorted(i for indices, weights in batches for i in indices[weights > 0]) == [*range(size)]
    assert all(weights.sum() == pytest.approx(1) for _, weights in batches)


@given(lengths=st.lists(st.integers(0, 40), min_size=1, max_size=40))
def test_packing_holds_every_text_whole(tokenizer, lengths):
    tokens = TextTokenizer(tokenizer, 32, "head").encode(
        ["it is " * (n // 2) + "a" * (n % 2) for n in lengths]
    )
    layout, seen = Layout.fitting(tokens), []
    for indices, batch in cover(tokens, layout, 3):
        for index, place in zip(indices, batch.slots, strict=False):
            row, slot = divmod(place, layout.slots)
            assert batch.ids[row][batch.owners[row] == slot].tolist() == tokens[index].tolist()
            seen.append(index)
    assert sorted(seen) == list(range(len(lengths)))


@pytest.mark.parametrize(
    ("truncation", "text", "expected"),
    [
        ("head", "a b c d e f g h i j k", "[CLS] a b c d e f g h [SEP]"),
        ("head_tail", "a b c d e f g h i j k", "[CLS] a b c g h i j k [SEP]"),
        ("head", ("a b c d e f g h", "x y"), "[CLS] a b c d e [SEP] x y [SEP]"),
        ("head", ("", "a b c d e f g h"), "[CLS] [SEP] a b c d e f g [SEP]"),
        ("head", ("a b c d e f g h", ""), "[CLS] a b c d e f g [SEP] [SEP]"),
    ],
)
def test_truncation(tokenizer, truncation, text, expected):
    tokens = TextTokenizer(tokenizer, 10, truncation).encode([text])
    assert " ".join(map(tokenizer.id_to_token, tokens[0])) == expected and tokens.truncated[0]


def test_the_token_cache_is_read_instead_of_the_texts(tokenizer, tmp_path):
    encoder, texts = TextTokenizer(tokenizer, 10, "head"), ["it is", "a"]
    encoder.encode_cached(texts, tmp_path, "same")
    assert (
        encoder.encode_cached([], tmp_path, "same")[1].tolist() == encoder.encode(["a"])[0].tolist()
    )
    assert len(TextTokenizer(tokenizer, 11, "head").encode_cached([], tmp_path, "same")) == 0


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1))
def test_scores_match_scikit_learn(pairs):
    predicted, labels = np.array(pairs).T
    scores = label_scores(predicted, labels, "abcd")
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(labels, predicted))
    assert scores["macro_f1"] == pytest.approx(metrics.f1_score(labels, predicted, average="macro"))
    recalls = metrics.recall_score(
        labels, predicted, labels=range(4), average=None, zero_division=0
    )
    assert [row["recall"] or 0 for row in scores["per_class"].values()] == pytest.approx(recalls)


def test_the_speedup_is_layers_over_mean_exit():
    assert layer_speedup(np.array([3, 3, 6, 12]), 12) == 2


def test_the_gain_interval_covers_the_truth_95_times_in_100():
    random, covered = np.random.default_rng(0), 0
    for _ in range(1000):
        kind = random.choice(3, 300, p=[0.08, 0.05, 0.87])
        gain = paired_gain(before=kind != 0, after=kind != 1)
        covered += gain["low"] <= 0.03 <= gain["high"]
    assert 930 <= covered <= 970


def test_threshold_ties_go_to_the_faster():
    rows = [(0.8, 0.89, 3), (0.85, 0.9, 2), (0.9, 0.9, 1.5), (1.0, 0.9, 1)]
    scored = {ExitPolicy.of(t): {"accuracy": right, "speedup": fewer} for t, right, fewer in rows}
    assert best_rule(scored, "accuracy") == ExitPolicy.of(0.85)


@pytest.mark.parametrize("truncation", ["head", "head_tail"])
@pytest.mark.parametrize("gap", [" ", " " * 50, ","])
def test_a_long_text_is_tokenised_only_at_its_ends(monkeypatch, truncation, gap):
    backend = tiny_model()[2].backend
    text = gap.join(np.random.default_rng(0).choice(["the", "cable", "not", "of"], 9000))
    tokenizer = TextTokenizer(backend, 16, truncation, "a ")
    short = tokenizer.encode([text, (text, "it is")])
    assert len(tokenizer._ends(text)) < len(text) / 10 and short.truncated.all()
    monkeypatch.setattr(tokenizer, "_ends", lambda text: text)
    assert short.ids.tolist() == tokenizer.encode([text, (text, "it is")]).ids.tolist()
