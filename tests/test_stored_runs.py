"""Runs that earlier code wrote in format version 2. Never regenerate them."""

import json
import shutil

import pytest

import dadee_jax
from dadee_jax.cli import main
from tests.helpers import REFERENCE
from tests.reference import store_runs


@pytest.mark.parametrize("name", [*store_runs.CLASSIFIERS, "hierarchy"])
def test_a_stored_run_answers_as_it_did_and_is_known_as_finished(name, tmp_path, monkeypatch):
    stored = REFERENCE / f"run-v2-{name}.zip"
    expected = json.loads(stored.with_suffix(".json").read_text())
    assert store_runs.answers(stored) == pytest.approx(expected, rel=1e-4, abs=1e-4)
    assert main(["info", str(stored)]) == 0
    monkeypatch.chdir(tmp_path)
    store_runs.write_inputs(tmp_path)
    shutil.unpack_archive(stored, "run")
    results = json.loads((tmp_path / "run/results.json").read_text())
    assert dadee_jax.run(store_runs.config_of(name), "run") == results
