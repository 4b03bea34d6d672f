"""bfloat16 inputs to float32 products, which training uses on a CPU that has them."""

import dataclasses
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dadee_jax.assembly.model import build_classifier
from dadee_jax.data.packing import Layout, cover
from dadee_jax.engine.devices import Devices
from dadee_jax.engine.frozen import FrozenEncoder
from dadee_jax.models import precision
from dadee_jax.models.layers import Linear
from dadee_jax.run_folder.configs import ModelConfig
from tests.helpers import tiny_model


def test_a_product_rounds_its_inputs_and_not_its_result():
    x, kernel = np.random.default_rng(0).normal(size=(2, 64, 64)).astype(np.float32)
    rounded_x, rounded_kernel = (a.astype(jnp.bfloat16) for a in (x, kernel))
    found = Linear(64, 64, has_bias=False).apply({"params": {"kernel": rounded_kernel}}, x)
    assert found.dtype == np.float32
    np.testing.assert_allclose(
        found, rounded_x.astype(float) @ rounded_kernel.astype(float), atol=1e-4
    )


def test_fine_tuning_rounds_every_dense_layer_and_keeps_its_gradient():
    exact, params, tokenizer = tiny_model("mean")
    rounding = dataclasses.replace(exact, rounds_products=True)
    batch = next(cover(tokenizer.encode(["it is not the cable", "and a"]), Layout(16, 2), 1))[1]

    def gradient(classifier):
        def loss(encoder):
            return classifier.logits(params["exits"], classifier.features(encoder, batch)).sum()

        return jax.jit(jax.grad(loss))

    program = gradient(rounding).lower(params["encoder"]).as_text()
    rounded = re.findall(r"dot_general.*xbf16>, tensor<\w+xbf16>\) -> tensor<\w+xf32>", program)
    assert len(rounded) == 2 * 6 * exact.architecture.num_layers  # Forward and backward.
    ours, theirs = (
        np.concatenate([*map(np.ravel, jax.tree.leaves(gradient(x)(params["encoder"])))])
        for x in (rounding, exact)
    )
    assert ours.dtype == np.float32
    assert 0 < np.linalg.norm(ours - theirs) < 0.05 * np.linalg.norm(theirs)


def test_the_cache_never_mixes_rounded_and_exact_features(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("DADEE_FEATURE_CACHE_MB", "9")
    classifier, params, tokenizer = tiny_model("mean")

    def features(rounds):
        own = dataclasses.replace(classifier, rounds_products=rounds)
        encoder = FrozenEncoder(own, params["encoder"], Devices.local())
        return encoder.encode(tokenizer.encode(["it is not the cable"])).features

    exact, rounded = features(False), features(True)
    assert 0 < np.abs(exact - rounded).max() < 0.1 * exact.std()
    assert np.array_equal(features(False), exact) and np.array_equal(features(True), rounded)


@pytest.mark.parametrize(
    ("dtype", "has_instructions", "in_training", "expected"),
    [
        ("auto", True, True, True),
        ("float32", True, True, False),
        ("auto", False, True, False),
        ("auto", True, False, False),
    ],
)
def test_only_training_rounds_and_only_by_default_on_a_cpu_that_can(
    monkeypatch, dtype, has_instructions, in_training, expected
):
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    monkeypatch.setattr(precision, "cpu_has_bfloat16", lambda: has_instructions)
    wide = dataclasses.replace(tiny_model()[0].architecture, hidden_size=384)
    config = ModelConfig("", wide, [*"ab"], False, "mean", 16, "head", dtype)
    classifier = build_classifier(config, in_training=in_training)
    assert (classifier.rounds_products, classifier.dtype) == (expected, "float32")
