"""The loop and its checkpoints, on a task that only counts."""

import os
import resource
import signal
import time
from contextlib import nullcontext

import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest
from gcsfs.retry import HttpError

from dadee_jax import InputError
from dadee_jax.base import lock, storage
from dadee_jax.engine.devices import Devices
from dadee_jax.settings import CheckpointSettings, Settings
from dadee_jax.training import checkpoints
from dadee_jax.training.loop import Loop, Task
from dadee_jax.training.metrics import MetricsLog
from dadee_jax.training.signals import Stopped
from tests.helpers import metrics

NOISE = np.random.default_rng(0).normal(size=50_000).astype(np.float32)  # Does not compress.


def count(folder, on_step=lambda number: 0.0, every_seconds=0, **task):
    """Runs up to 8 steps in epochs of 2. Gives the result and the steps that really ran."""
    ran, devices, root = [], Devices.local(), storage.resolve(folder)

    def step(state, number):
        ran.append(number)
        return state | {"count": state["count"] + 1}, {"loss": jnp.float32(on_step(number) or 0)}

    parts = {
        "start": lambda: devices.put_state({"count": np.float32(0), "noise": NOISE}),
        "step": step,
        "weights": lambda state: state,
        "validate": lambda state: {"count": float(state["count"])},
    }
    settings = Settings(checkpoint=CheckpointSettings(every_seconds))
    log = MetricsLog(root / "metrics.jsonl")
    whole = Task(**parts | task, steps_per_epoch=2, total_steps=8)
    state, _ = Loop("source", whole, root / "source/progress", log, devices, settings).run()
    return int(state["count"]), ran


def saved_steps(folder):
    return sorted(
        int(path.name) for path in (folder / "source/progress").iterdir() if path.name.isdigit()
    )


def test_early_stopping_returns_the_best_epoch(tmp_path):
    rank = {2: [0.5], 4: [0.9], 6: [0.8], 8: [1.0]}
    assert count(tmp_path, rank=lambda scores: rank[scores["count"]], patience=1) == (
        4,
        [*range(6)],
    )


@pytest.mark.parametrize(("last", "kept"), [(0.88, 8), (0.86, 4)])
def test_an_earlier_epoch_must_beat_the_last_by_its_head_start(tmp_path, last, kept):
    rank = {2: 0.5, 4: 0.9, 6: 0.89, 8: last}
    assert count(tmp_path, rank=lambda scores: [rank[scores["count"]]], head_start=0.03)[0] == kept


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_the_next_run_carries_on(tmp_path, number):
    with pytest.raises(Stopped) as stop:
        count(tmp_path, lambda step: step == 2 and os.kill(os.getpid(), number), every_seconds=999)
    assert stop.value.exit_status == 128 + number
    assert count(tmp_path) == (8, [3, 4, 5, 6, 7])
    assert [line["epoch"] for line in metrics(tmp_path) if "epoch" in line] == [1, 2, 3, 4]
    assert len(saved_steps(tmp_path)) == 2


def test_a_signal_does_not_wait_for_validation_and_the_next_run_makes_it_up(tmp_path):
    def signalled(_state):
        os.kill(os.getpid(), signal.SIGTERM)
        pytest.fail("The validation went on.")

    for _ in range(2):
        with pytest.raises(Stopped):
            count(tmp_path, validate=signalled, rank=lambda scores: [0])
    assert count(tmp_path, rank=lambda scores: [-scores["count"]]) == (2, [2, 3, 4, 5, 6, 7])
    assert [line["epoch"] for line in metrics(tmp_path) if "epoch" in line] == [1, 2, 3, 4]


def test_a_non_finite_loss_keeps_the_last_good_checkpoint(tmp_path):
    with pytest.raises(InputError, match=r"non-finite at step 5.*step 4 is kept"):
        count(tmp_path, lambda step: np.nan if step == 4 else 0)
    assert count(tmp_path) == (8, [4, 5, 6, 7])


def test_a_damaged_newest_checkpoint_falls_back_to_the_one_before(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(checkpoints, "RETRY_SECONDS", (0, 0))

    def damage(step):
        for path in (tmp_path / f"source/progress/{step}").rglob("d/*"):
            path.write_bytes(path.read_bytes()[:100])

    count(tmp_path)
    damage(7)
    assert count(tmp_path) == (8, [6, 7])
    assert "is damaged" in caplog.text and len([*tmp_path.glob("source/progress/unread-*-7")]) == 1
    for step in saved_steps(tmp_path):
        damage(step)
    with pytest.raises(InputError, match="--restart-from source"):
        count(tmp_path)


def test_a_full_disk_is_named_and_leaves_the_last_checkpoint(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        with pytest.raises(InputError, match="No space left"):
            count(
                tmp_path,
                lambda step: (
                    step == 3 and resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
                ),
            )
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert count(tmp_path) == (8, [3, 4, 5, 6, 7])


@pytest.mark.parametrize("hold", [lock.lock_workdir, lock.lease])
def test_a_live_run_keeps_others_out_and_a_dead_one_does_not(tmp_path, monkeypatch, hold):
    monkeypatch.setattr(lock, "RENEW_SECONDS", 0.05)
    monkeypatch.setattr(lock, "LEASE_SECONDS", 2)
    folder = storage.resolve(tmp_path)
    (folder / lock.LOCK_NAME).write_text("left by a dead run")
    with hold(folder), pytest.raises(InputError, match="Another run"), hold(folder):
        pass


OUTAGE = HttpError({"code": 503, "message": "Backend error"})


def failing(function, times):
    """`function`, after an outage that lasts for the first item of the list `times`."""

    def call(*args, **options):
        times[0] -= 1
        if times[0] >= 0:
            raise OUTAGE
        return function(*args, **options)

    return call


def test_an_outage_costs_no_checkpoint(tmp_path, monkeypatch):
    count(tmp_path)
    before, left = saved_steps(tmp_path), [99]
    monkeypatch.setattr(checkpoints, "RETRY_SECONDS", (0, 0))
    restore = failing(ocp.CheckpointManager.restore, left)
    monkeypatch.setattr(ocp.CheckpointManager, "restore", restore)
    with pytest.raises(InputError, match=r"503.*same command later"):
        count(tmp_path)
    left[0] = 1
    assert saved_steps(tmp_path) == before and count(tmp_path) == (8, [7])


@pytest.mark.parametrize("is_taken", [False, True])
def test_a_lease_outlives_an_outage_and_writes_nothing_once_lost(
    tmp_path, monkeypatch, caplog, is_taken
):
    monkeypatch.setattr(lock, "RENEW_SECONDS", 0.01)
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.03)
    folder, left = storage.resolve(tmp_path), [0]
    monkeypatch.setattr(lock._Lease, "_read", failing(lock._Lease._read, left))
    with lock.lease(folder):
        left[0] = 10**6
        while caplog.text.count("Could not renew") < 4:
            time.sleep(0.01)
        with pytest.raises(InputError, match=r"Cannot write.*503"):
            storage.write_text(folder / "run.json", "")
        if is_taken:
            (folder / lock.LOCK_NAME).write_text("another's")
        left[0] = 0
        while left[0] > -3:  # The thread is alive.
            time.sleep(0.01)
        with pytest.raises(InputError, match="Another run") if is_taken else nullcontext():
            storage.write_text(folder / "run.json", "")
    assert [x.name for x in folder.iterdir()] == [lock.LOCK_NAME if is_taken else "run.json"]
