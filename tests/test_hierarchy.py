"""The parts of the hierarchical adapters, each against something independent."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from dadee_jax.data.tokens import Tokens, uncut
from dadee_jax.engine.devices import Devices
from dadee_jax.hierarchy import gpt2, tree_adapters
from dadee_jax.hierarchy.blocks import Blocks, Stream
from dadee_jax.hierarchy.decoder import Decoder, as_paths, perplexity
from dadee_jax.hierarchy.domains import split_documents
from dadee_jax.hierarchy.next_token import token_losses
from dadee_jax.hierarchy.node_adapters import init_adapters, mix_adapters
from dadee_jax.hierarchy.path_search import descend
from dadee_jax.hierarchy.sites import domain_name, site_name
from dadee_jax.models import pretrained
from dadee_jax.tree import clustering
from dadee_jax.tree.routing import best_leaves, domain_votes
from dadee_jax.tree.tree import from_nested
from tests.helpers import REFERENCE, TINY_GPT2, same
from tests.reference import make

RANDOM = np.random.default_rng(0)
SLIDES = from_nested({"science": ["frontiers", "journals"], "reviews": ["booking", "yelp"]})


def ours(name, texts, width):
    a, separator = gpt2.load_architecture(name)
    decoder, backbone = Decoder(a, Devices.local()), jax.device_put(gpt2.load_backbone(name, a))
    stream = Stream(uncut(pretrained.load_tokenizer(name, a)[0]).encode(texts), separator, width)
    blocks = stream.take(np.arange(len(stream)))
    hidden = jax.jit(decoder.hidden)(backbone, None, blocks.ids[:1], None)[0]
    score = perplexity(decoder.all_losses(backbone, None, blocks, None), blocks)
    return {"ids": blocks.ids[0], "logits": hidden @ backbone["words"].T, "perplexity": score}


def test_gpt2_matches_pytorch():
    expected = np.load(REFERENCE / "tiny-gpt2.npz")
    for key, value in ours(TINY_GPT2, make.SINGLES, 16).items():
        np.testing.assert_allclose(value, expected[key], rtol=1e-5, atol=1e-5)


@pytest.mark.pretrained
@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "openai-community/gpt2"])
def test_pretrained_gpt2_matches_pytorch(name):
    torch = pytest.importorskip("torch")
    from pydoc_data.topics import topics  # Python's own reference manual: real English prose.

    from transformers import AutoModelForCausalLM

    texts = [topics["objects"], topics["naming"][:2000]]
    theirs, found = make.torch_gpt2(name, texts, 256), ours(name, texts, 256)
    assert np.array_equal(found["ids"], theirs["ids"])
    with torch.no_grad(), jax.enable_x64():
        model, a = AutoModelForCausalLM.from_pretrained(name), gpt2.load_architecture(name)[0]
        exact = model.double().eval()(torch.tensor(theirs["ids"])[None]).logits[0].numpy()
        backbone = jax.tree.map(lambda x: x.astype(np.float64), gpt2.load_backbone(name, a))
        decoder = Decoder(a, Devices.local(), "float64")
        hidden = np.asarray(jax.jit(decoder.hidden)(backbone, None, found["ids"][None], None))
    by_token = np.abs(found["logits"] - theirs["logits"]).max(-1)
    gaps = {
        "float32": by_token.max(),
        "tokens over 1e-3": (by_token > 1e-3).sum(),
        "float64": np.abs(hidden[0] @ backbone["words"].T - exact).max(),
        "our rounding": np.abs(found["logits"] - exact).max(),
        "their rounding": np.abs(theirs["logits"] - exact).max(),
        "perplexity": abs(found["perplexity"] - theirs["perplexity"]),
    }
    print(name, {key: f"{gap:.2g}" for key, gap in gaps.items()}, theirs["perplexity"])
    assert gaps["float64"] < 1e-9 and gaps["perplexity"] < 1e-3
    # A token may pass 1e-3 only where PyTorch's own rounding makes up the excess.
    assert (by_token < 1e-3 + np.abs(theirs["logits"] - exact).max(-1)).all()


@pytest.mark.parametrize("columns", [3, 100])
def test_token_losses_and_their_gradient_are_optaxs(columns):
    hidden, words = RANDOM.normal(size=(2, 7, 5)), jnp.array(RANDOM.normal(size=(11, 5)))
    targets, upstream = RANDOM.integers(11, size=(2, 7)), RANDOM.normal(size=(2, 7))

    def plain(x):
        return optax.softmax_cross_entropy_with_integer_labels(x @ words.T, targets)

    found, expected = (
        jax.jit(jax.value_and_grad(lambda x, f=f: (f(x) * upstream).sum()))(hidden)
        for f in (lambda x: token_losses(columns, x, words, targets), plain)
    )
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-5), found, expected)


def test_no_array_holds_the_logits_of_a_whole_batch():
    def loss(hidden, words):
        return token_losses(4, hidden, words, jnp.zeros((2, 512), int)).sum()

    program = jax.jit(jax.grad(loss)).lower(jnp.zeros((2, 512, 8)), jnp.zeros((5000, 8))).compile()
    assert program.memory_analysis().temp_size_in_bytes < 2 * 512 * 5000 * 4 / 10


def test_adapters_are_averaged_along_each_rows_path():
    shapes = init_adapters(jax.random.key(0), 1, 7, 6, 3)
    adapters = jax.tree.map(lambda x: jnp.array(RANDOM.normal(size=x.shape)), shapes)
    x, own = RANDOM.normal(size=(2, 4, 6)), jax.device_get(adapters["layers_0"])

    def along(leaf, row):
        z = stats.zscore(x[row], axis=-1)
        outputs = [
            np.maximum(z @ own["down"][n] + own["down_bias"][n], 0) @ own["up"][n]
            + own["up_bias"][n]
            for n in SLIDES.path(SLIDES.leaf_of(leaf))
        ]
        assert len(outputs) == 3
        return np.mean(outputs, 0)

    routes = [[SLIDES.leaf_of(x) for x in names] for names in (["yelp"], ["booking", "journals"])]
    found = mix_adapters(adapters, as_paths([*map(SLIDES.mixture, routes)], 6), 0, jnp.array(x))
    expected = along("yelp", 0), (along("booking", 1) + along("journals", 1)) / 2
    np.testing.assert_allclose(found, expected, atol=2e-4)


def test_one_program_serves_every_domain_and_nodes_off_the_paths_stand_still():
    a, _ = gpt2.load_architecture(TINY_GPT2)
    decoder, backbone = Decoder(a, Devices.local()), gpt2.load_backbone(TINY_GPT2, a)
    layout = tree_adapters.adapter_layouts(SLIDES, ["booking", "yelp", "journals"], 2)["tree"]
    ids = RANDOM.integers(300, size=(2, 9)).astype(np.int32)
    blocks = Blocks(ids[:, :-1], ids[:, 1:], np.ones((2, 8), np.float32))
    update = jax.jit(partial(tree_adapters.train_step, decoder))
    learner = tree_adapters.start_learner(jax.random.key(0), layout, a.num_layers, a.hidden_size)
    for names in (["booking", "journals"], ["yelp", "yelp"], ["journals", "journals"]):
        mixtures = [layout.mixtures[name] for name in names]
        batches, active = tree_adapters.step_inputs(blocks, mixtures, layout, 1, 1)
        step = tree_adapters.Step(active, np.float32(0.1), np.zeros(3, np.uint32))
        before, (learner, _) = learner, update(learner, backbone, batches, step)
        rows = [jax.device_get(x) for x in (before, learner)]
        moved = {
            n for n in range(7) if not same(*(jax.tree.map(lambda x, n=n: x[n], r) for r in rows))
        }
        assert moved == set().union(*mixtures)
    assert update._cache_size() == 1
    assert {len(x) for x in jax.tree.leaves(learner)} == {7}, "GPT-2 has no optimiser state"
    assert sorted(learner.optimizer_state.count.tolist()) == [0, 1, 1, 2, 2, 2, 3]


def test_symmetric_kl_matches_sampling_with_scipy():
    means, roots = RANDOM.normal(size=(3, 4)), RANDOM.normal(size=(3, 4, 9)) / 3
    covariances = roots @ roots.swapaxes(1, 2)
    normals = [stats.multivariate_normal(*x, seed=0) for x in zip(means, covariances, strict=True)]
    drawn = [normal.rvs(200_000) for normal in normals]
    kl = np.array(
        [
            [(p.logpdf(x) - q.logpdf(x)).mean() for q in normals]
            for p, x in zip(normals, drawn, strict=True)
        ]
    )
    found = clustering.symmetric_kl(means, covariances)
    np.testing.assert_allclose(found, (kl + kl.T) / 2, rtol=0.02, atol=1e-9)


def planted(sizes, seed=0):
    """Eight domains, named by three choices of which the first matters most."""
    draw, domains = np.random.default_rng(seed), {}
    mixing = np.linalg.qr(np.random.default_rng(0).normal(size=(30, 30)))[0]
    for bits, size in zip(itertools.product("01", repeat=3), itertools.cycle(sizes)):
        centre = np.zeros(30)
        for depth, distance in enumerate((90, 35, 12)):
            centre[int("1" + "".join(bits[:depth]), 2)] = distance * (int(bits[depth]) - 0.5)
        domains["".join(bits)] = (centre + draw.normal(size=(size, 30))) @ mixing
    return domains


def test_a_planted_hierarchy_is_recovered_and_new_samples_find_their_leaves():
    tree, router, _ = clustering.find_tree(domains := planted([40, 75, 60]), 100, seed=0)
    below = {
        frozenset(name for name in domains if node in tree.path(tree.leaf_of(name)))
        for node in range(len(tree.parents))
    }
    prefixes = {name[:depth] for name in domains for depth in range(4)}
    assert below == {frozenset(x for x in domains if x.startswith(prefix)) for prefix in prefixes}
    fresh = planted([5], seed=1)
    for name, points in fresh.items():
        assert best_leaves(tree, domain_votes(router, [*domains], points), 2) == [
            tree.leaf_of(name)
        ]
    votes = domain_votes(router, [*domains], np.concatenate([fresh["110"][:2], fresh["001"]]))
    assert best_leaves(tree, votes, 2) == [tree.leaf_of("001"), tree.leaf_of("110")]


def test_shared_and_empty_components_and_very_few_sequences():
    point, other = RANDOM.normal(size=(2, 1, 9))
    domains = dict.fromkeys("abcd", point.repeat(4, 0)) | {"e": other.repeat(4, 0)}
    tree, router, counts = clustering.find_tree(domains, 100, seed=0)
    assert sorted(filter(None, tree.domains)) == [list("abcd"), ["e"]] and counts.shape == (5, 2)
    assert domain_votes(router, "abcde", other) == {"e": 1}
    alone = clustering.find_tree({name: domains[name] for name in "ab"}, 100, seed=0).tree
    assert (alone.parents, alone.domains) == ([-1], [["a", "b"]])


def test_a_domain_keeps_its_largest_component_and_no_vote_is_lost():
    counts = np.array([[9, 0, 3, 0], [0, 2, 1, 8], [0, 1, 0, 0]])
    homes, owners = clustering.homes_and_owners(counts)
    assert (homes.tolist(), owners.tolist()) == ([0, 3, 1], [0, 2, 0, 1])


NESTED = st.recursive(
    st.uuids().map(str),
    lambda x: (
        st.lists(x, min_size=1, max_size=3)
        | st.dictionaries(st.text("ab", min_size=1), x, min_size=1)
    ),
)


@given(NESTED, st.data())
def test_any_nesting_gives_paths_whose_weights_sum_to_one(nested, data):
    names = [name for names in from_nested([nested]).domains for name in names]
    kept = data.draw(st.sets(st.sampled_from(names), min_size=1))
    tree = from_nested([nested], kept)
    assert {tree.names[leaf] for leaf in tree.leaves} == kept
    weights = tree.mixture(tree.leaves)
    assert sum(weights.values()) == pytest.approx(1) and len(weights) == len(tree.parents)


@given(st.lists(st.lists(st.integers(1, 9), max_size=7), min_size=1, max_size=6), st.integers(1, 5))
def test_blocks_are_the_documents_joined(documents, width):
    lengths = np.array([len(x) for x in documents])
    ids = np.array([*itertools.chain(*documents)], np.int32)
    table = Tokens(ids, np.cumsum(lengths) - lengths, lengths, lengths, lengths < 0, 0 * lengths)
    stream = Stream(table.subset(np.arange(len(table))[::-1]), 0, width)
    inputs, targets, real = (x.ravel() for x in stream.take(np.arange(len(stream))))
    expected = [token for x in documents[::-1] for token in (*x, 0)]
    assert targets[real > 0].tolist() == expected and inputs[real > 0].tolist() == [
        0,
        *expected[:-1],
    ]


@given(
    st.lists(st.integers(0, 40), max_size=60).filter(lambda x: len(set(x)) > 2),
    st.floats(0.01, 0.99),
)
def test_every_distinct_document_is_in_one_split_and_none_is_empty(hashes, share):
    hashes = np.array(hashes, np.uint64)
    parts = split_documents(hashes, share, seed=0)
    assert all(map(len, parts)) and sorted(hashes[np.concatenate(parts)]) == sorted(set(hashes))


def test_names():
    files = ["a/ign.com.jsonl.gz", "notes.TXT", "v1.2", "si.com"]
    assert [*map(domain_name, files)] == ["ign.com", "notes", "v1.2", "si.com"]
    urls = ["https://WWW.ign.com/a?b", "ign.com/a", "http://u:p@ign.com:80", "", "http://["]
    assert [*map(site_name, urls)] == ["ign.com"] * 3 + [""] * 2


def test_the_descent_nears_least_squares_in_few_passes_on_uneven_axes():
    random, passes = np.random.default_rng(1), []
    inputs = (random.normal(size=(2000, 12)) + random.normal(size=(2000, 1))) * np.logspace(
        -2, 2, 12
    )
    targets = inputs @ (0.2 * random.normal(size=12) / inputs.std(0)) + random.normal(size=2000)

    def measure(move):
        passes.append(errors := inputs @ move - targets)
        return np.mean(errors**2) / 2, errors[:, None] * inputs

    move, _ = descend(measure, 12)
    assert len(passes) <= 8
    start, found, best = (
        measure(x)[0] for x in (0 * move, move, np.linalg.lstsq(inputs, targets, None)[0])
    )
    assert start - found > 0.95 * (start - best)
