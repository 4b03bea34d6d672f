"""Simulated devices and real processes must reproduce a run on one device."""

import json
import os
import platform
import shutil
import socket
import subprocess
import sys

import chex
import jax
import numpy as np
import pytest

import dadee_jax
from dadee_jax.training.cluster import HEARTBEAT_SECONDS
from tests.helpers import (
    ROOT,
    metrics,
    probe_settings,
    start_main,
    succeed,
    tiny_flags,
    toy_rows,
    weights,
    write_csv,
)
from tests.test_kills import wait_for


def start_pair(flags, **of_the_first):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    first, second = ([*flags, f"--distributed=127.0.0.1:{port},2,{index}"] for index in (0, 1))
    return [start_main(first, **of_the_first), start_main(second)]


def assert_same_run(workdir, reference, devices):
    ours, theirs = (json.loads((run / "results.json").read_text()) for run in (workdir, reference))
    assert ours["devices"].startswith(f"{devices} x")
    assert ours["target"] == theirs["target"]
    for line, expected in zip(metrics(workdir), metrics(reference), strict=True):
        for key in (key for key in expected if "loss" in key):
            assert line[key] == pytest.approx(expected[key], abs=1e-4)

    def compare(path, x, y):
        # A key bias has no gradient but rounding, which Adam scales up to whole steps.
        if "['key']['bias']" not in (name := jax.tree_util.keystr(path)):
            np.testing.assert_allclose(x, y, atol=1e-4, err_msg=name)

    jax.tree.map_with_path(compare, weights(workdir), weights(reference))


@pytest.mark.thorough
@pytest.mark.parametrize("sharded", [False, True])
def test_four_devices(corpus, finished, tmp_path, sharded):
    flags = tiny_flags(corpus, tmp_path, {"sharding.parameters": sharded})
    succeed(start_main(flags, JAX_NUM_CPU_DEVICES="4"))
    assert_same_run(tmp_path, finished, devices=4)


def test_two_processes_with_sharded_weights(corpus, finished, tmp_path):
    succeed(*start_pair(tiny_flags(corpus, tmp_path, {"sharding.parameters": True})))
    assert_same_run(tmp_path, finished, devices=2)


@pytest.mark.parametrize("how", ["devices", pytest.param("hosts", marks=pytest.mark.thorough)])
def test_probe_on_two_devices_or_hosts(corpus, probed, tmp_path, how):
    settings = probe_settings(corpus, {"sharding.parameters": True})
    flags = [
        "--config=auto",
        f"--workdir={tmp_path}/run",
        *(f"--config.{k}={v}" for k, v in settings.items()),
    ]
    if how == "hosts":  # The second has every text in its cache, and the first has none.
        succeed(*start_pair(flags, XDG_CACHE_HOME=str(tmp_path)))
    else:
        succeed(start_main(flags, JAX_NUM_CPU_DEVICES="2", DADEE_FEATURE_CACHE_MB="0"))
    ours, theirs = (
        json.loads((x / "results.json").read_text()) for x in (tmp_path / "run", probed)
    )
    assert (
        ours["devices"].startswith("2 x")
        and ours["target"]["early_exit"] == theirs["target"]["early_exit"]
    )


@pytest.mark.thorough
def test_hosts_that_share_out_the_word_networks_get_one_hosts_result(tmp_path):
    write_csv(tmp_path / "source.csv", toy_rows(800, "the it is a to of in", 0))
    write_csv(tmp_path / "target.csv", toy_rows(900, "the it for on my with", 1))
    flags = ["--config=auto", *(f"--config.{k}={v}" for k, v in probe_settings(tmp_path).items())]
    succeed(start_main([*flags, f"--workdir={tmp_path}/one"]))
    succeed(*start_pair([*flags, f"--workdir={tmp_path}/two"]))
    one, two = (weights(tmp_path / name) for name in ("one", "two"))
    for part in ("network", "exits"):  # The exits learn from the networks that left texts out.
        chex.assert_trees_all_close(one[part], two[part], atol=1e-4)


@pytest.mark.thorough
@pytest.mark.parametrize("sharded", [False, True])
def test_two_processes_survive_a_kill_and_load_when_moved(corpus, finished, tmp_path, sharded):
    flags = tiny_flags(corpus, workdir := tmp_path / "run", {"sharding.parameters": sharded})
    first, second = start_pair(flags)
    try:
        wait_for(lambda: any(workdir.glob("checkpoints/source/progress/?")), first)
        second.kill()
        first.communicate(timeout=4 * HEARTBEAT_SECONDS)  # Against a hang, not a measure of speed.
    finally:
        first.kill()
        second.kill()
    assert first.returncode != 0

    outputs = succeed(*start_pair(flags))
    assert ["Resuming the source stage" in output for output in outputs] == [True, False]
    moved = shutil.move(workdir, tmp_path / "moved")
    assert_same_run(moved, finished, devices=2)
    ours, theirs = (dadee_jax.load(run).predict("it is not") for run in (moved, finished))
    np.testing.assert_allclose(ours.probabilities, theirs.probabilities, atol=1e-4)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="The flag is for x86.")
def test_the_frozen_pass_needs_no_instruction_for_float16():
    code = """
import numpy as np
from dadee_jax.engine.devices import Devices
from dadee_jax.engine.frozen import FrozenEncoder
from tests.helpers import tiny_model
classifier, params, tokenizer = tiny_model()
encoder = FrozenEncoder(classifier, params["encoder"], Devices.local())
encoded = encoder.encode(tokenizer.encode(["it is"]))
assert encoded.features.dtype == np.float16 and encoded.features.std() > 0.1
"""
    flags = f"{os.environ.get('XLA_FLAGS', '')} --xla_cpu_max_isa=SSE4_2".strip()
    changes = {"XLA_FLAGS": flags, "JAX_PLATFORMS": "cpu", "DADEE_FEATURE_CACHE_MB": "0"}
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, env=os.environ | changes, check=True)
