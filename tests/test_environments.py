"""Other versions of our dependencies: `launch/test.sh -m environments`. It downloads them."""

import os
import re
import subprocess
import sys

import pytest

import dadee_jax
from tests.helpers import ROOT, notebook_code
from tests.test_server import call, serving

pytestmark = pytest.mark.environments

# From googlecolab/backend-info at 003ff57, whose Python is 3.13.
COLAB = (
    "jax==0.11.1 flax==0.11.2 optax==0.2.8 orbax-checkpoint==0.12.8 numpy==2.1.3 scipy==1.16.3 "
    "transformers==5.21.0 scikit-learn==1.6.1 pyarrow==23.0.1 tensorflow-datasets==4.9.10"
)
CORE = "run probe_run loop hub readers saved_forms saved_models stored_runs onnx server"


def output_of(*command, cwd=ROOT):
    environment = {k: x for k, x in os.environ.items() if not k.startswith(("XLA_", "PYTEST_"))}
    environment["MPLBACKEND"] = "agg"
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-3000:]
    return done.stdout


def python_with(folder, version, *requirements):
    output_of(sys.executable, "-m", "pip", "install", "--target", folder / "uv", "uv")
    uv, python = folder / "uv/bin/uv", folder / "env/bin/python"
    output_of(uv, "venv", "--seed", "--python", version, folder / "env")
    output_of(uv, "pip", "install", "--python", python, *requirements)
    return python


def test_the_notebook_runs_from_top_to_bottom_on_colabs_versions(tmp_path):
    python = python_with(tmp_path, "3.13", *COLAB.split())
    code = notebook_code(PACKAGE=str(ROOT)) + "\nassert jax.__version__ == '0.11.1'"
    out = output_of(python, "-c", code, cwd=tmp_path)
    assert out.count("The model and report.html are in") == 2 and "Orbax restored" in out
    assert re.findall(r"(\w+tive) +\d\.\d\d +layer", out)[:2] == ["positive", "negative"]


def test_the_containers_installs_serve_an_export(quantized, tmp_path, monkeypatch):
    output_of(sys.executable, "-m", "venv", tmp_path)
    python, recipe = tmp_path / "bin/python", (ROOT / "docs/deploying.md").read_text()
    for step in re.findall("^RUN (.*)", recipe.replace("\\\n", ""), re.MULTILINE):
        output_of(python, "-m", *step.replace("/source", str(ROOT)).split())
    installed = output_of(python, "-m", "pip", "freeze")
    assert not re.search(r"^(jax|flax|transformers|scikit-learn)==", installed, re.MULTILINE)
    monkeypatch.chdir(tmp_path)
    with serving(quantized, python=python, PYTHONPATH="") as (_, url):
        best = call(url, "/predict", {"inputs": "it is not"}).json()[0]
    assert best["label"] == dadee_jax.load(quantized).predict("it is not").labels[0]


def test_the_core_passes_at_the_lowest_versions_allowed(tmp_path):
    python = python_with(tmp_path, "3.11", "--resolution=lowest-direct", "-e", f"{ROOT}[test]")
    files = (f"tests/test_{name}.py" for name in CORE.split())
    output_of(python, "-m", "pytest", "-q", "--tb=short", "-n2", "--dist=loadfile", *files)
