"""Runs that earlier code wrote, from format version 2 on. Never regenerate them."""

import json
import shutil

import pytest

import dadee_jax
from dadee_jax.cli import main
from tests.helpers import REFERENCE, metrics
from tests.reference import store_runs


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    """Puts a stored run at `run`, in a working directory that has its inputs."""
    monkeypatch.chdir(tmp_path)
    store_runs.write_inputs(tmp_path)
    return lambda name: shutil.unpack_archive(REFERENCE / name, "run")


@pytest.mark.parametrize(
    ("version", "name"), [(v, x) for v, names in store_runs.STORED.items() for x in names]
)
def test_a_stored_run_answers_as_it_did_and_is_known_as_finished(version, name, tmp_path, unpack):
    stored = REFERENCE / f"run-v{version}-{name}.zip"
    expected = json.loads(stored.with_suffix(".json").read_text())
    assert store_runs.answers(stored) == pytest.approx(expected, rel=1e-4, abs=1e-4)
    assert main(["info", str(stored)]) == 0
    unpack(stored.name)
    results = json.loads((tmp_path / "run/results.json").read_text())
    assert dadee_jax.run(store_runs.config_of(name), "run") == results


def test_a_run_that_an_earlier_release_left_in_mid_adaptation_resumes(tmp_path, unpack, caplog):
    unpack("run-v2-interrupted.zip")
    with caplog.at_level("INFO", "dadee_jax"):
        dadee_jax.run(store_runs.config_of("dadee_plus"), "run")
    assert (
        "Resuming the adapt stage after step 7" in caplog.text and "other code" not in caplog.text
    )
    # The last validation of the same run, which that release made without an interruption.
    expected = json.loads((REFERENCE / "run-v2-interrupted.json").read_text())
    last = metrics(tmp_path / "run")[-1]
    assert last == expected | {"validation_loss": pytest.approx(expected["validation_loss"], 1e-3)}


def test_the_modules_that_shipped_configs_import_keep_their_names():
    from dadee_jax.config import apply_preset, default_config, domain_pair, shrink_pairs
    from dadee_jax.settings import HierarchyRun

    shrink_pairs(config := apply_preset(default_config(), domain_pair("a,a,cpu", ["a"])[2]))
    assert (config.source.max_examples, HierarchyRun().train.epochs) == (4000, 20)


def test_custom_guards_new_runs_and_lets_an_unguarded_one_go_on(unpack):
    unpack("run-v2-dadee.zip")
    config = store_runs.config_of("dadee")
    config.adapt.default_guard = dadee_jax.load_config("custom").adapt.default_guard
    assert "guard" not in dadee_jax.run(config, "run")["training"]["adapt"]
    config.source.run, config.adapt.max_steps = "run", 1
    assert "guard" in dadee_jax.run(config, "new")["training"]["adapt"]


def test_a_run_older_than_a_presets_schedule_keeps_its_constant_rate(unpack):
    unpack("run-v2-dadee.zip")
    config = store_runs.config_of("dadee")
    config.train.schedule = dadee_jax.load_config("demo").train.schedule
    results = dadee_jax.run(config, "run", "evaluate")
    assert config.train.schedule != "constant" and dadee_jax.run(config, "run") == results
