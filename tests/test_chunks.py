"""Long texts, read whole in chunks: the cuts, and that every engine gives one answer."""

import dataclasses
import json
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dadee_jax
from dadee_jax import InputError
from dadee_jax.api import read_classifier
from dadee_jax.data.chunking import MOST_TOKENS, Chunking
from dadee_jax.data.chunks import Chunks, windows_of
from dadee_jax.data.tokens import TextTokenizer
from dadee_jax.engine.jax_engine import JaxEngine
from dadee_jax.evaluation.cost import Work, layer_work
from dadee_jax.run_folder.layout import RunFolder
from tests.helpers import dadee, probe_config, table, tiny_config, tiny_model, write_csv
from tests.test_server import call, serving


def buried(count, seed):
    """The label shows only in the middle, which a head and tail of 16 tokens never reach."""
    draw, fillers = random.Random(seed), ["the", "it", "is", "to", "of", "in"]
    for number in range(count):
        cue, label = [("not", "negative"), ("and", "positive")][number % 2]
        before, after = (draw.choices(fillers, k=draw.randint(12, 20)) for _ in range(2))
        yield " ".join([*before, *[cue] * 8, *after]), label


TEXTS = [text for text, _ in buried(20, 9)] + ["it is not " * n for n in range(1, 11)]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("buried")
    write_csv(folder / "source.csv", buried(80, 0))
    write_csv(folder / "target.csv", buried(90, 1))
    dadee_jax.run(probe_config(folder), folder / "run")
    return folder / "run"


@pytest.fixture(scope="module")
def export(run):
    folder = run.with_name("onnx")
    assert dadee("export", run, folder, "--format", "onnx", "--dtype", "float32") == 0
    return folder


def test_the_cuts_of_one_text():
    tokens = dataclasses.replace(table(np.arange(17)[None]), chunking=Chunking(8, 3, 2, 1))
    chunks = Chunks.of(tokens)
    assert [chunks.tokens[index].tolist() for index in range(3)] == [
        [0, 1, 2, 12, 13, 14, 15, 16],
        [0, 1, 3, 4, 5, 6, 7, 16],
        [0, 1, 8, 9, 10, 11, 16],
    ]
    assert chunks.shares == pytest.approx(np.array([8, 5, 4]) / 17)


@given(st.lists(st.integers(0, 70), min_size=1, max_size=6), st.integers(6, 20), st.booleans())
def test_every_token_is_read_once_and_the_first_chunk_is_the_head_and_tail(counts, size, prefixed):
    backend, prefix = BACKEND, "a " * prefixed
    texts = [" ".join(random.Random(n).choices(["it", "is", "not", "and"], k=n)) for n in counts]
    tokens = TextTokenizer(backend, size, "chunks", prefix).encode(texts)
    ends = TextTokenizer(backend, size, "head_tail", prefix).encode(texts)
    chunks = Chunks.of(tokens)
    pieces = [chunks.tokens[index] for index in range(len(chunks.tokens))]
    frame = backend.encode(prefix).ids
    assert all(len(x) <= size and [*x[: len(frame) - 1], x[-1]] == frame for x in pieces)
    assert [x.tolist() for x in chunks.by_token(pieces)] == [
        backend.encode(prefix + text).ids for text in texts
    ]
    assert [pieces[x].tolist() for x in chunks.firsts] == [
        x.tolist() for x in map(ends.__getitem__, range(len(ends)))
    ]
    assert chunks.mean(np.ones(len(pieces))) == pytest.approx(1)
    windows = [*windows_of(tokens, 4)]
    assert np.concatenate(windows).tolist() == [*range(len(texts))]
    assert all(len(x) == 1 or np.isin(chunks.texts, x).sum() <= 4 for x in windows)


BACKEND = tiny_model()[2].backend


def test_the_default_finds_a_label_that_shows_only_in_the_middle(run):
    texts, labels = zip(*buried(100, 5), strict=True)
    model = dadee_jax.load(run)
    assert np.mean(np.equal(model.predict(texts, exit=False).labels, labels)) > 0.9
    assert np.mean(np.equal(model.predict(texts).labels, labels)) > 0.9
    assert max(model.explain(texts[0], exit=False)[0], key=lambda pair: pair[1])[0] == "not"
    results = json.loads((run / "results.json").read_text())
    assert results["reading"] == {"max_length": 16, "truncation": "chunks"}
    assert results["data"]["source_train"]["truncated_share"] == 0


def test_a_long_texts_embedding_is_the_mean_of_its_parts_embedded_alone(run):
    words = TEXTS[0].split()[:30]  # With the prefix and two special tokens, 33 tokens.
    parts = [words[:4] + words[-9:], words[4:17], words[17:21]]
    whole, *alone = dadee_jax.load(run).embed([" ".join(x) for x in (words, *parts)])
    np.testing.assert_allclose(whole, np.average(alone, 0, [16, 13, 4]), atol=1e-5)


def test_the_loop_the_pure_function_the_full_pass_and_onnx_agree(run, export):
    model, exported, saved = (
        *map(dadee_jax.load, (run, export)),
        read_classifier(RunFolder(run), (), None),
    )
    by_exit, seen = model.exit_probabilities(TEXTS), set()
    np.testing.assert_allclose(exported.exit_probabilities(TEXTS), by_exit, atol=1e-4)
    outputs = saved.outputs(saved.text_tokenizer.encode(TEXTS))
    np.testing.assert_allclose(outputs.probabilities, by_exit, atol=0.01)  # It rounds to float16.
    # Some texts share a first chunk, and so a confidence. A threshold must not fall on such a tie.
    distinct = np.unique(by_exit[:, 1].max(1).round(4))
    between = np.quantile(distinct, [0.21, 0.52, 0.83], method="midpoint")
    for rule in (None, 0, *between, False):
        ours, theirs = model.predict(TEXTS, rule), exported.predict(TEXTS, rule)
        assert ours.exit_layers.tolist() == theirs.exit_layers.tolist()
        for found in (ours, theirs):
            expected = by_exit[np.arange(len(TEXTS)), found.exit_layers]
            np.testing.assert_allclose(found.probabilities, expected, atol=1e-4)
        seen |= set(ours.exit_layers)
    assert seen >= {0, 1, 3}


def test_apply_puts_each_chunks_states_and_attention_in_the_texts_own_columns(run):
    model, words = dadee_jax.load(run), TEXTS[0].split()[:30]
    whole = model.apply(model.params, model.tokenize([" ".join(words)] * 2), attentions=True)
    middle = model.apply(model.params, model.tokenize([" ".join(words[4:17])]), attentions=True)
    np.testing.assert_allclose(
        whole.hidden_states[:, 0, 6:19], middle.hidden_states[:, 0, 2:15], atol=1e-5
    )
    np.testing.assert_allclose(
        whole.attentions[:, 1, :, 6:19][..., [0, 1, *range(6, 19), 32]],
        middle.attentions[:, 0, :, 2:15],
        atol=1e-5,
    )
    assert not whole.hidden_states[:, :, 33:].any()


def test_a_text_that_leaves_early_runs_only_its_first_chunk(run, monkeypatch):
    counts, run_chunks = [], JaxEngine._run_chunks

    def counted(engine, tokens, *more):
        counts.append(len(tokens))
        return run_chunks(engine, tokens, *more)

    monkeypatch.setattr(JaxEngine, "_run_chunks", counted)
    for rule in (0, False):
        dadee_jax.load(run).predict("it " * 39, rule)  # 16 tokens, and then two chunks of 13.
    assert counts == [1, 0, 1, 2]


def test_only_the_last_exit_pays_for_later_chunks():
    a = tiny_model()[0].architecture
    work = Work.of(a, np.array([8, 48, 48]), 16).through(np.array([3, 2, 3]), num_layers=3)
    assert work == pytest.approx(layer_work(a, np.array([8, 16, 16])) * [3, 2, 3 * 3])


def test_the_server_reads_a_long_text_whole_and_can_refuse_one_past_the_limit(export):
    too_long = {"inputs": "it " * MOST_TOKENS, "truncate": False}
    with serving(export, "--threshold=1") as (_, url):
        best, refusal = (
            call(url, "/predict", {"inputs": TEXTS[0]}).json()[0],
            call(url, "/predict", too_long),
        )
    assert best["score"] == pytest.approx(
        dadee_jax.load(export).predict(TEXTS[0], 1).confidences[0]
    )
    assert refusal.status_code == 422 and str(MOST_TOKENS) in refusal.text


def test_the_user_is_told_of_a_text_past_the_limit(caplog):
    tokenizer = TextTokenizer(BACKEND, 16, "chunks")
    assert tokenizer.encode(["it " * (MOST_TOKENS - 2)]).lengths == [MOST_TOKENS]
    assert not caplog.text
    tokens = tokenizer.encode(["it " * MOST_TOKENS, "it"])
    assert tokens.lengths.tolist() == [MOST_TOKENS, 3] and "32,768 tokens" in caplog.text


def test_a_fine_tuned_method_refuses_chunks(corpus, tmp_path):
    with pytest.raises(InputError, match="needs the method probe"):
        dadee_jax.run(tiny_config(corpus, {"model.truncation": "chunks"}), tmp_path)
