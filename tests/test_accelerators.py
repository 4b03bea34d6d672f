"""What a CPU can show of the programs that a GPU or a TPU would run."""

import dataclasses
import itertools
import os
import re
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache import compilation_cache

from dadee_jax.data.packing import Layout, cover
from dadee_jax.engine import compile_cache, frozen, full_pass, jax_engine
from dadee_jax.engine.devices import Devices
from dadee_jax.engine.early_exit import Tiling
from dadee_jax.exits.rules import FULL_DEPTH, ExitPolicy
from dadee_jax.hierarchy import gpt2
from dadee_jax.models import layers
from dadee_jax.models.precision import compute_dtype
from dadee_jax.training.cluster import joined_cluster
from tests.helpers import TINY_GPT2, table, tiny_model


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_every_float32_product_is_lowered_at_full_precision(platform):
    (classifier, params, tokenizer), devices = tiny_model("mean"), Devices.local()
    batch = next(cover(tokenizer.encode(["it is"]), Layout(8, 1), 1))[1]
    chunk = jax_engine.Batch(batch.ids, np.array([4]), np.array([4]), np.array([0]))

    def update(params, batch):
        return jax.grad(lambda p: classifier.features(p, batch).sum())(params), 0

    with jax.default_matmul_precision(None):
        traced = (
            devices.jit_update(update).trace(params["encoder"], batch),
            full_pass._forward(classifier, devices).trace(params, batch, np.zeros(1, np.int32)),
            jax_engine.compiled_loop(classifier, Tiling(8, 1, 1, 1), devices.mesh).trace(
                params, ExitPolicy.of(0.5), None, chunk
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


def test_gpt2_tells_cudnn_that_it_is_causal_and_gives_it_no_mask(monkeypatch):
    calls = []
    monkeypatch.setattr(layers, "_can_fuse", lambda query: True)
    monkeypatch.setattr(jax.nn, "dot_product_attention", lambda q, *_, **x: calls.append(x) or q)
    model = gpt2.Gpt2(gpt2.load_architecture(TINY_GPT2)[0])
    jax.eval_shape(model.init, jax.random.key(0), np.zeros((8, 6), np.int32))
    assert calls == [{"implementation": "cudnn", "is_causal": True}] * 2


def test_cudnn_serves_modernbert_and_never_forms_a_masks_gradient(monkeypatch):
    monkeypatch.setattr(layers, "cuda_capability", lambda: 9.0)
    monkeypatch.setattr("jax._src.cudnn.fused_attention_stablehlo.check_cudnn_version", lambda: 1e5)
    classifier, params, tokenizer = tiny_model("mean", "modernbert")
    classifier = dataclasses.replace(classifier, dtype="bfloat16")
    batch = next(cover(tokenizer.encode(["it is"]), Layout(12, 1), 1))[1]

    def total(encoder, key):
        return classifier.features(encoder, batch, key).sum()

    def cudnn_results(function, key):
        traced = jax.jit(function).trace(params["encoder"], key)
        text = traced.lower(lowering_platforms=("cuda",)).as_text()
        return re.findall(r"custom_call @.*cudnn\$fmha.*-> (.*)", text)

    assert cudnn_results(total, None)
    assert not any("x1x12x12x" in x for x in cudnn_results(jax.grad(total), jax.random.key(0)))


def test_the_compile_cache_leaves_a_partitioners_address_out_of_its_keys():
    compile_cache.enable_compile_cache()
    assert jax.config.values["jax_remove_custom_partitioning_ptr_from_cache_key"]


@pytest.fixture
def chosen_cache(tmp_path):
    """The folder of a cache that the user has chosen, and that keeps every program."""
    settings = {
        "jax_enable_compilation_cache": True,
        "jax_compilation_cache_dir": str(tmp_path),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    before = {x: jax.config.values[x] for x in (*settings, "jax_enable_preemption_service")}

    def apply(values):
        for name, value in values.items():
            jax.config.update(name, value)
        compilation_cache.reset_cache()

    apply(settings)
    yield tmp_path
    apply(before)


def pretend_to_join(monkeypatch, backend, processes):
    monkeypatch.setattr(jax.distributed, "initialize", lambda **_: None)
    monkeypatch.setattr(jax.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(jax, "process_count", lambda: processes)
    monkeypatch.setattr(jax, "default_backend", lambda: backend)


def compiles_anew():
    """Returns whether JAX compiles a fixed program without finding it in the cache."""
    events = []

    def listen(event, **_):
        events.append(event)

    jax.monitoring.register_event_listener(listen)
    jax.jit(lambda x: x + 1)(np.float32(1))
    jax.monitoring.unregister_event_listener(listen)
    return "/jax/compilation_cache/cache_hits" not in events


@pytest.mark.parametrize(
    ("backend", "processes", "flag", "is_off"),
    [
        ("gpu", 2, "", True),
        ("gpu", 2, "--xla_gpu_shard_autotuning=false", False),
        ("gpu", 1, "", False),
        ("tpu", 2, "", False),
    ],
)
def test_the_first_of_several_gpu_processes_compiles_again_with_the_others(
    chosen_cache, monkeypatch, caplog, backend, processes, flag, is_off
):
    monkeypatch.setenv("XLA_FLAGS", f"{os.environ.get('XLA_FLAGS', '')} {flag}")
    assert compiles_anew() and not compiles_anew()
    pretend_to_join(monkeypatch, backend, processes)
    with joined_cluster(f"127.0.0.1:1,{processes},0"):
        pass
    assert compiles_anew() == is_off
    assert (f"{chosen_cache} is off" in caplog.text) == is_off


def test_several_gpu_processes_get_no_cache_by_default(chosen_cache, monkeypatch, caplog):
    jax.config.update("jax_compilation_cache_dir", None)
    pretend_to_join(monkeypatch, "gpu", 2)
    compile_cache.enable_compile_cache()
    assert not jax.config.values["jax_compilation_cache_dir"] and not caplog.text
    assert not jax.config.values["jax_enable_compilation_cache"]


@pytest.fixture
def accelerator(monkeypatch):
    """An engine that plans as it would on one, and its tokenizer."""
    classifier, params, tokenizer = tiny_model(max_length=128)
    monkeypatch.setattr(Devices, "is_cpu", False)
    return jax_engine.JaxEngine(classifier, params, 128), tokenizer


def test_an_accelerator_warms_up_just_the_few_programs_that_it_uses(accelerator, monkeypatch):
    (engine, _), launched = accelerator, []

    def launch(shape, chunk):
        launched.append(shape)
        return np.zeros((len(chunk.ids), 3)), chunk.lengths

    monkeypatch.setattr(engine, "_launcher", lambda rule: launch)
    engine.warmup(ExitPolicy.of(0.9))
    warm = launched[:]
    launched.clear()
    for count, length in itertools.product((1, 4, 1100), (20, 50, 128)):
        assert set(engine.run(table(np.ones((count, length), int)), None)[1]) == {length}
        assert launched[-1].tile * launched[-1].width == {1: 128, 4: 2048, 1100: 16_384}[count]
    assert len(warm) == 7 and set(warm) == set(launched)


def test_an_accelerators_loop_has_one_condition_and_one_branch_a_turn(accelerator, monkeypatch):
    (engine, tokenizer), texts, compiled = accelerator, [], jax_engine.compiled_loop

    def lowering(*static):
        def run(*inputs):
            traced = compiled(*static).trace(*inputs)
            texts.append(traced.lower(lowering_platforms=("cuda",)).as_text())
            return compiled(*static)(*inputs)

        return run

    monkeypatch.setattr(jax_engine, "compiled_loop", lowering)
    tokens = tokenizer.encode(["it is", "not the " * 9, "and a " * 25, "my cable"])
    found = engine.run(tokens, FULL_DEPTH)[0]
    assert [(x.count("stablehlo.while"), x.count("stablehlo.case")) for x in texts] == [(1, 1)]
    classifier, params, _ = tiny_model()
    expected = full_pass.full_pass(classifier, params, tokens, Devices.local()).probabilities
    np.testing.assert_allclose(found, expected[:, -1], atol=1e-5)


def test_an_accelerators_frozen_pass_hashes_nothing_runs_ahead_and_fetches_little(monkeypatch):
    (classifier, params, _), fetched, leading = tiny_model(), [], frozen._leading_rows
    tokens = table(np.random.default_rng(0).integers(300, size=(1100, 64)))
    encoder = frozen.FrozenEncoder(classifier, params["encoder"], Devices.local())
    monkeypatch.setattr(Devices, "is_cpu", False)
    monkeypatch.setattr(Devices, "rows_in_a_pass", lambda *_: 64)
    monkeypatch.setattr(
        frozen, "_leading_rows", lambda *x: fetched.append(leading(*x)) or fetched[-1]
    )
    windows = encoder.windows(tokens)
    first = next(windows)
    assert len(first[0]) == 512 and sum(map(len, fetched)) == 1024
    found = np.concatenate([x.features for _, x in (first, *windows)])
    assert sum(map(len, fetched)) == 1120 and "_identity" not in vars(encoder)
    expected = full_pass.full_pass(classifier, params, tokens, Devices.local(), 1100).features
    np.testing.assert_allclose(found, expected, atol=4e-3)
