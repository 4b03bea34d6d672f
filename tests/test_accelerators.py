"""What a CPU can show of the programs that a GPU or a TPU would run."""

import re
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from dadee_jax.data.packing import Layout, cover
from dadee_jax.engine import full_pass, jax_engine
from dadee_jax.engine.devices import Devices
from dadee_jax.exits.rules import ExitPolicy
from dadee_jax.hierarchy import gpt2
from dadee_jax.models import layers
from dadee_jax.models.classifier import compute_dtype
from tests.helpers import TINY_GPT2, tiny_model


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_every_float32_product_is_lowered_at_full_precision(platform):
    (classifier, params, tokenizer), devices = tiny_model("mean"), Devices.local()
    batch = next(cover(tokenizer.encode(["it is"]), Layout(8, 1), 1))[1]
    chunk = jax_engine.Chunk(batch.ids, np.array([4]), np.array([4]), np.array([0]))

    def update(params, batch):
        return jax.grad(lambda p: classifier.features(p, batch).sum())(params), 0

    with jax.default_matmul_precision(None):
        traced = (
            devices.jit_update(update).trace(params["encoder"], batch),
            full_pass._forward(classifier, devices).trace(params, batch),
            jax_engine.compiled_loop(classifier, 1, devices.mesh).trace(
                params, ExitPolicy.of(0.5), True, chunk
            ),
        )
    for program in traced:
        text = program.lower(lowering_platforms=(platform,)).as_text()
        products = re.findall(r"stablehlo\.dot_general.*", text)
        assert products and all("[HIGHEST, HIGHEST]" in line for line in products)


@pytest.mark.parametrize(
    ("backend", "capability", "dtype"),
    [
        ("cpu", "", "float32"),
        ("gpu", "7.5", "float32"),
        ("gpu", "9.0", "bfloat16"),
        ("gpu", "gfx942", "bfloat16"),
        ("tpu", "", "bfloat16"),
    ],
)
def test_auto_is_bfloat16_where_the_device_has_it(monkeypatch, backend, capability, dtype):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setattr(jax, "devices", lambda: [SimpleNamespace(compute_capability=capability)])
    assert compute_dtype("auto") == dtype


def test_gpt2_gives_cudnn_a_mask_that_fits_any_share_of_the_rows(monkeypatch):
    shapes = set()
    monkeypatch.setattr(layers, "_can_fuse", lambda query: True)
    monkeypatch.setattr(
        jax.nn, "dot_product_attention", lambda q, *_, mask, **__: shapes.add(mask.shape) or q
    )
    model = gpt2.Gpt2(gpt2.load_architecture(TINY_GPT2)[0])
    jax.eval_shape(model.init, jax.random.key(0), np.zeros((8, 6), np.int32))
    assert shapes == {(1, 1, 6, 6)}


def test_an_accelerator_warms_up_just_the_few_programs_that_it_uses(monkeypatch):
    (classifier, params, tokenizer), launched = tiny_model(max_length=128), []

    def launch(_, shape, rule, chunk):
        launched.append(shape)
        return np.zeros((len(chunk.ids), 3)), chunk.lengths

    monkeypatch.setattr(Devices, "is_cpu", False)
    monkeypatch.setattr(jax_engine.JaxEngine, "_launch", launch)
    engine = jax_engine.JaxEngine(classifier, params, 128)
    engine.warmup(ExitPolicy.of(0.9))
    warm, tokens = launched[:], tokenizer.encode("a " * n for n in range(130))
    launched.clear()
    for rows in (np.arange(130), [0], [50]):
        assert engine.run(part := tokens.subset(rows), None)[1].tolist() == part.lengths.tolist()
    assert len(warm) == 4 and set(warm) == set(launched)
