"""Whole runs on ModernBERT. test_encoder.py compares its layers with PyTorch's."""

import numpy as np
import pytest

import dadee_jax
from tests.helpers import REFERENCE, dadee, probe_config, tiny_config
from tests.reference import make

CHANGES = {"model.name": REFERENCE / "tiny-modernbert", "model.pooling": "first"}
WITHOUT_ONNX = ("pabee", "udapter", "iatn")
FINE_TUNED = (
    *WITHOUT_ONNX,
    "source_only",
    "dadee",
    "dadee_plus",
    "aad",
    "ceebert",
    "daat",
    "dann",
    "dda",
)


@pytest.mark.usefixtures("no_charts")
@pytest.mark.parametrize(
    "method", ["probe", *(pytest.param(x, marks=pytest.mark.thorough) for x in FINE_TUNED)]
)
def test_every_method_trains_it_and_its_export_answers_alike(corpus, tmp_path, method):
    steps = {"method": method, "train.epochs": 1, "adapt.epochs": 1}
    is_probe, run, export = method == "probe", tmp_path / "run", tmp_path / "export"
    dadee_jax.run(
        probe_config(corpus, CHANGES) if is_probe else tiny_config(corpus, CHANGES | steps), run
    )
    flags = [] if method in WITHOUT_ONNX else ["--format=onnx", "--dtype=float32"]
    assert dadee("export", run, export, *flags) == 0
    ours, theirs = (dadee_jax.load(x).predict(make.RUN_TEXTS, False) for x in (run, export))
    np.testing.assert_allclose(ours.probabilities, theirs.probabilities, atol=1e-4)


@pytest.mark.pretrained
def test_the_cards_code_for_transformers_gives_a_probes_answers(corpus, tmp_path):
    pytest.importorskip("torch")
    dadee_jax.run(probe_config(corpus, CHANGES), tmp_path / "run")
    assert dadee("export", tmp_path / "run", tmp_path / "export") == 0
    ours = dadee_jax.load(tmp_path / "export").predict(make.RUN_TEXTS, False).probabilities
    theirs = make.torch_export_probabilities(tmp_path / "export", make.RUN_TEXTS)
    np.testing.assert_allclose(ours, theirs, atol=1e-4)
