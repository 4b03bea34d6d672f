import gzip
import itertools
import json
import re
import shutil

import numpy as np
import pytest
from scipy.spatial.distance import mahalanobis

import dadee_jax
from dadee_jax import InputError, cli
from dadee_jax.base.schema import flatten
from dadee_jax.hierarchy import gpt2
from dadee_jax.hierarchy.path_search import path_matrix, search_weights
from dadee_jax.main import main
from dadee_jax.reports.clusters import outline
from dadee_jax.settings import validate_hierarchy
from dadee_jax.training import loop
from tests.helpers import (
    REFERENCE,
    ROOT,
    TINY,
    TINY_GPT2,
    changed,
    documents,
    hierarchy_config,
    hierarchy_settings,
    same,
    start_main,
    succeed,
    weights,
    write_domains,
)
from tests.reference import make

TREE_ALONE = {"hierarchy.baselines": False}


@pytest.fixture(scope="module")
def domains(tmp_path_factory):
    folder = write_domains(tmp_path_factory.mktemp("domains"))
    (folder / "digits/two.txt").write_text("1 2\n3 4\n1 2\n")
    (folder / "digits/short.txt").write_text("1\n2\n3\n4\n")
    return folder


@pytest.fixture(scope="module")
def trained(domains, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("hierarchy") / "run"
    dadee_jax.run(hierarchy_config(domains), workdir)
    return workdir


@pytest.fixture(scope="module")
def results(trained):
    return json.loads((trained / "results.json").read_text())


def test_every_model_learns_on_equal_tokens_and_active_parameters(results):
    for row in results["in_domain"].values():
        scores = row["perplexity"]
        # These domains have nothing in common, so sharing everything helps least.
        assert max(scores["tree"], scores["per_domain"]) < scores["shared"] < scores["plain"]
    models = results["training"].values()
    assert {model["tokens"] for model in models} == {30 * 8 * 16}
    # Seven nodes of width 4 in paths of three, against one and four adapters of width 12.
    each = {width: 2 * (2 * 16 * width + width + 16) for width in (4, 12)}
    assert [model["parameters"] for model in models] == [
        {"total": 7 * each[4], "active": 3 * each[4]},
        {"total": each[12], "active": each[12]},
        {"total": 4 * each[12], "active": each[12]},
    ]


def test_folders_are_the_tree_and_small_domains_are_named(trained, results):
    assert results["tree"]["names"] == ["", "letters", "early", "digits", "high", "late", "low"]
    assert results["tree"]["parents"] == [-1, 0, 1, 0, 3, 1, 3]
    assert "2 distinct documents" in results["too_small"]["two"]
    assert "4 training tokens" in results["too_small"]["short"]
    assert "two was too small" in (trained / "report.html").read_text()


def test_gpt2_stays_frozen_and_no_tokens_are_kept(trained):
    pretrained = gpt2.load_backbone(TINY_GPT2, gpt2.load_architecture(TINY_GPT2)[0])
    assert same(weights(trained, "tree"), pretrained) and not (trained / "cache").exists()


def test_an_unseen_domain_goes_to_a_related_one(trained, results):
    row = results["unseen"]["new.example.org"]
    assert row["paths"][0] == ["low"] == [min(row["by_path"], key=row["by_path"].get)]
    assert row["perplexity"]["one_path"] == row["by_path"]["low"]
    model, texts = dadee_jax.load(trained), documents("wxyz ", seed=9)
    assert model.task == "hierarchy" and model.route(texts, paths=1) == [["late"]]
    by_name = {name: model.perplexity(texts, [[name]]) for name in model.domains}
    assert model.perplexity(iter(texts), paths=1) == by_name["late"] == min(by_name.values())
    mixed = texts + documents("0123 ", 12)
    assert model.route(mixed) == [["late"], ["low"]]
    assert by_name["late"] < model.perplexity(texts, model.route(mixed)) < by_name["low"]


def test_every_two_paths_are_scored_and_the_clusters_drawn(trained, results):
    row = results["unseen"]["new.example.org"]
    pairs = {frozenset(x["paths"]): x["perplexity"] for x in row["by_two_paths"]}
    assert len(pairs) == 6 and "low" in min(pairs, key=pairs.get)
    centres = {name: np.mean(x, 0) for name, x in results["map"]["blocks"].items()}
    distances = np.linalg.norm(results["map"]["means"] - centres["new.example.org"], axis=1)
    assert results["map"]["owners"][distances.argmin()] == "low"
    assert 'alt="the clusters"' in (trained / "report.html").read_text()
    covariance, points = [[2, 1], [1, 3]], outline([5, 7], [[2, 1], [1, 3]]).T
    assert [mahalanobis(x, [5, 7], np.linalg.inv(covariance)) for x in points] == pytest.approx(
        [2] * 60
    )


def test_routing_by_loss_beats_every_path_and_the_shared_adapter(trained, results):
    row = results["unseen"]["new.example.org"]
    assert next(iter(row["weights"]["tree"])) == "low" and [*row["weights"]["shared"]] == ["shared"]
    assert row["perplexity"]["tree_by_loss"] < row["perplexity"]["shared_by_loss"]
    model, texts = dadee_jax.load(trained), documents("wxyz ", 2, 9) + documents("wx01 ", 1)
    weights = model.route_by_loss(texts)
    assert next(iter(weights)) == ("late",) and len(set(weights["late",])) == 2
    best, others = model.perplexity(texts, weights), [0, 1, 2, *([[x]] for x in model.domains)]
    assert best < min(model.perplexity(texts, x) for x in others)
    for path, change in itertools.product(weights, (-0.15, 0.15)):
        nearby = weights | {path: np.add(weights[path], change)}
        assert model.perplexity(texts, nearby) > 0.99 * best
    assert model.perplexity(texts, {"low": 0.5, "late": [0.5, 0.5]}) == pytest.approx(
        model.perplexity(texts, [["low"], ["late"]])
    )


def test_too_little_text_to_route_by_loss_is_warned_of(trained, caplog):
    model = dadee_jax.load(trained)
    model.route_by_loss(documents("wxyz ", 9))
    assert "too few" not in caplog.text
    model.route_by_loss("wxyz")
    assert "too few to choose 8 weights" in caplog.text


def test_the_gradients_are_the_losses_differences(trained):
    model = dadee_jax.load(trained)
    blocks = model._stream(documents("wxyz ", 3, 9)).take(np.arange(3))
    blocks.real[-1, 5:] = 0
    inputs = model._backbone, model._adapters, blocks
    weights, direction = np.random.default_rng(0).uniform(0, 0.2, (2, 2, 7))
    loss, gradients = model._decoder.loss_and_gradients(*inputs, weights)
    below, at, above = (
        model._decoder.losses_by_layer(*inputs, weights + x * direction).sum() / blocks.real.sum()
        for x in (-0.01, 0, 0.01)
    )
    assert loss == pytest.approx(at) and gradients.shape == (2 * 16 + 5, 2, 7)
    assert (gradients.mean(0) * direction).sum() == pytest.approx((above - below) / 0.02, rel=1e-2)


def test_a_search_that_does_not_beat_the_plain_model_leaves_it(trained, monkeypatch):
    model, texts = dadee_jax.load(trained), documents("wxyz ", 3, 9)
    tree, blocks = model._config.tree, model._stream(texts).sample(4)
    own = path_matrix([tree.mixture([tree.leaf_of("late")])], model._adapters)
    inputs = model._decoder, model._backbone, model._adapters, blocks
    monkeypatch.setattr(  # A search that stays where it starts.
        "dadee_jax.hierarchy.path_search.descend", lambda f, n: (np.zeros(n), f(np.zeros(n))[0])
    )
    assert search_weights(*inputs, own).all() and not search_weights(*inputs, -own).any()
    assert model.perplexity(texts, {"late": 0}) == model.perplexity(texts, 0)


def test_plain_perplexity_is_pytorchs(trained):
    expected = np.load(REFERENCE / "tiny-gpt2.npz")["perplexity"]
    assert dadee_jax.load(trained).perplexity(make.SINGLES, 0) == pytest.approx(expected, rel=1e-5)


def test_the_commands(trained, finished, tmp_path, capsys):
    (file := tmp_path / "new.txt").write_text("\n".join(texts := documents("abcd ", seed=9)))
    assert cli.main(["perplexity", str(trained), str(file), "--json", "--paths", "1"]) == 0
    model = dadee_jax.load(trained)
    assert json.loads(capsys.readouterr().out) == {
        "paths": [["early"]],
        "perplexity": model.perplexity(texts, 1),
        "base_perplexity": model.perplexity(texts, 0),
    }
    assert cli.main(["perplexity", str(trained), str(file), "--json", "--route", "loss"]) == 0
    found, weights = json.loads(capsys.readouterr().out), model.route_by_loss(texts)
    assert dict(zip(map(tuple, found["paths"]), found["weights"], strict=True)) == weights
    assert found["perplexity"] == model.perplexity(texts, weights)
    assert cli.main(["info", str(trained)]) == 0
    assert "7 nodes" in capsys.readouterr().out
    assert cli.main(["predict", str(trained), str(file)]) == 2
    assert "not a classifier" in capsys.readouterr().err
    assert cli.main(["perplexity", str(finished), str(file)]) == 2
    assert "not a hierarchy run" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("texts", "paths"),
    [([], 2), ([""], 2), (None, 2), ([("a", "b")], 2), ("a", -1), ("a", 1.5), ("a", ["low"])]
    + [("a", x) for x in ({"low": [1, 1, 1]}, {"low": np.nan}, {"lows": 1}, {"low": "1"})],
)
def test_bad_arguments_are_refused(trained, texts, paths):
    with pytest.raises(InputError):
        dadee_jax.load(trained).perplexity(texts, paths)


def test_a_resumed_run_is_bit_identical(domains, trained, tmp_path, monkeypatch):
    save = loop.Loop._save

    def save_and_stop(self):
        save(self)
        raise KeyboardInterrupt

    config = hierarchy_config(domains, TREE_ALONE | {"checkpoint.every_seconds": 0})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop.Loop, "_save", save_and_stop)
        dadee_jax.run(config, tmp_path)
    with pytest.raises(InputError, match="not finished training"):
        dadee_jax.load(tmp_path)
    assert [*dadee_jax.run(hierarchy_config(domains, TREE_ALONE), tmp_path)["training"]] == ["tree"]
    assert same(weights(tmp_path, "train"), weights(trained, "train"))


def test_other_settings_are_refused_by_name(domains, trained, finished, tmp_path):
    copy = shutil.copytree(trained, tmp_path / "copy")
    assert dadee_jax.run(hierarchy_config(domains), copy)["task"] == "hierarchy"
    with pytest.raises(InputError, match=r"train.max_steps was 30.*--restart-from train"):
        dadee_jax.run(hierarchy_config(domains, {"train.max_steps": 2}), copy)
    with pytest.raises(InputError, match="holds a classification run"):
        dadee_jax.run(hierarchy_config(domains), shutil.copytree(finished, tmp_path / "other"))


def test_web_pages_an_automatic_tree_and_sharded_devices(tmp_path):
    sites = {
        "www.a.com": "abcd ",
        "b.org:80": "abce ",
        "C.net": "0123 ",
        "new.example.org": "0124 ",
    }
    pages = [
        {"text": text, "url": f"https://{site}/<b>", "timestamp": "2019-04-25T12:57:54Z"}
        for site, alphabet in sites.items()
        for text in documents(alphabet)
    ] + [{"text": "a small site", "url": "http://small.com"}, {"text": "lost", "url": ""}]
    for shard in range(2):
        lines = "".join(json.dumps(page) + "\n" for page in pages[shard::2])
        (tmp_path / "c4").mkdir(exist_ok=True)
        (tmp_path / f"c4/c4-train.0000{shard}-of-00002.json.gz").write_bytes(
            gzip.compress(lines.encode())
        )
    changes = TREE_ALONE | {
        "corpus.max_sites": 3,
        "train.batch_size": 6,
        "train.micro_batches": 2,
        "train.max_steps": 8,
    }
    settings = hierarchy_settings(
        tmp_path / "c4", changes | {"sharding.parameters": True, "model.remat": True}
    )
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    flags += ["--config", "hierarchy", "--workdir", str(tmp_path / "run")]
    (output,) = succeed(start_main(flags, JAX_NUM_CPU_DEVICES="2"))
    assert "1 skipped, no site in its url" in output and "3 largest of 5 sites" in output
    found = json.loads((tmp_path / "run/results.json").read_text())
    assert [*found["in_domain"]] == ["a.com", "b.org", "c.net"] and not found["tree"]["given"]
    assert found["unseen"]["new.example.org"]["paths"][0] == ["c.net"]
    assert found["comparisons"][0]["ratio"] < 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"corpus.path": ""}, "corpus.path is not set"),
        ({"corpus.path": "missing"}, "no file or folder missing"),
        ({"corpus.unseen": "lows"}, "Did you mean low"),
        ({"corpus.domains": "low,high", "corpus.unseen": "low"}, "in both"),
        ({"corpus.domains": "low,two"}, "needs two domains.*2 distinct documents"),
        ({"corpus.group_by": "site"}, "no url column"),
        ({"hierarchy.tree": "automatic"}, "must be auto, folders"),
        ({"hierarchy.tree": "[['low', 'high'], 'low']"}, "'low' twice"),
        (
            {"hierarchy.tree": "['low', 'high']", "corpus.domains": "low,late"},
            "no place for 'late'",
        ),
        ({"hierarchy.tree": "{'a.b': ['low']}"}, "hierarchy.tree cannot be"),
        ({"model.name": TINY}, "Supported architectures: gpt2"),
        ({"model.max_length": 33}, "from 2 to 32"),
        ({"adapt.epochs": 1}, "Unknown config key adapt"),
    ],
)
def test_mistakes_are_named_before_training(domains, tmp_path, capsys, changes, message):
    flags = [f"--config.{key}={x}" for key, x in hierarchy_settings(domains, changes).items()]
    assert main(["--config", "hierarchy", "--workdir", str(tmp_path), *flags]) == 2
    assert re.search(message, capsys.readouterr().err.splitlines()[-1])
    assert not (tmp_path / "run.json").exists()


def test_addresses_alone_are_not_taken_for_texts(tmp_path):
    (file := tmp_path / "pages.csv").write_text("url\nhttps://a.com/x\nhttps://b.org/y\n")
    with pytest.raises(InputError, match="no column of texts"):
        dadee_jax.run(hierarchy_config(file), tmp_path / "run")


@pytest.mark.parametrize(
    ("preset", "seen", "unseen"), [("four_sites", 4, 7), ("thirty_sites", 30, 38)]
)
def test_the_slides_settings(preset, seen, unseen):
    corpus = validate_hierarchy(dadee_jax.load_config(f"hierarchy:{preset}")).corpus
    assert (len(set(corpus.domains)), len(set(corpus.unseen) - set(corpus.domains))) == (
        seen,
        unseen,
    )


@pytest.mark.parametrize(
    "preset", ["four_sites", pytest.param("thirty_sites", marks=pytest.mark.thorough)]
)
def test_the_slides_settings_run_to_the_end(preset, tmp_path):
    config = dadee_jax.load_config(f"hierarchy:{preset}")
    sites = [*config.corpus.domains, *config.corpus.unseen]
    pages = (
        json.dumps({"text": text, "url": f"https://{site}/"})
        for site in sites
        for text in documents(site, 6)
    )
    (file := tmp_path / "pages.jsonl").write_text("\n".join(pages))
    tiny = hierarchy_settings(file, TREE_ALONE | {"train.max_steps": 2})
    changes = {k: x for k, x in tiny.items() if k not in ("corpus.unseen", "train.batch_size")}
    found = dadee_jax.run(changed(config, changes), tmp_path / "run")
    assert sorted([*found["in_domain"], *found["unseen"]]) == sorted(sites)


def test_the_reference_lists_every_key_and_field(trained, results):
    quoted = " ".join(re.findall("`(.+?)`", (ROOT / "docs/reference.md").read_text()))
    keys = flatten(json.loads((trained / "config.json").read_text()))
    assert keys.keys() - set(re.findall(r"[\w.]+", quoted)) == set()
    names = flatten(results | results["comparisons"][0])
    fields = {part for key in names for part in key.split(".")}
    domains = {"low", "high", "early", "late", "two", "short", "new", "example", "org"}
    assert fields - set(re.findall(r"\w+", quoted)) <= domains
