"""SIGKILL at seeded moments, then the same command again."""

import json
import random
import signal
import time

import pytest

from tests.helpers import metrics, same, start_main, succeed, tiny_flags, weights

EVERY_STEP = {"checkpoint.every_seconds": 0}


def milestones(workdir):
    """Conditions in the order that a run meets them. Waiting for one needs no clock."""

    def past(stage, step):
        names = (
            path.name.partition(".")[0] for path in workdir.glob(f"checkpoints/{stage}/progress/*")
        )
        # A folder is listed from the moment that its save begins.
        return any(int(name) >= step for name in names) or kept(stage)

    def kept(stage):
        return any(workdir.glob(f"checkpoints/{stage}/weights*"))

    return [
        (workdir / "run.json").exists,
        *(lambda step=step: past("source", step) for step in range(1, 21, 2)),
        lambda: kept("source"),
        lambda: "source" in json.loads((workdir / "run.json").read_text())["stages"],
        *(lambda step=step: past("adapt", step) for step in range(1, 14, 2)),
        lambda: kept("adapt"),
        (workdir / "exit_rule.json").exists,
    ]


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.002)


@pytest.mark.parametrize("kills", [2, pytest.param(20, marks=pytest.mark.thorough)])
def test_a_killed_run_ends_bit_identical(corpus, finished, tmp_path, kills):
    draw, flags = random.Random(kills), tiny_flags(corpus, workdir := tmp_path / "run", EVERY_STEP)
    moments = milestones(workdir)
    for part in range(kills):
        moment = draw.choice(
            moments[part * len(moments) // kills : (part + 1) * len(moments) // kills]
        )
        with start_main(flags) as process:
            try:
                wait_for(moment, process)
                time.sleep(draw.uniform(0, 0.05))
            finally:
                process.kill()
        assert process.returncode == -signal.SIGKILL
    succeed(start_main(tiny_flags(corpus, workdir)))  # Saving every step is only for the kills.
    assert all(
        same(weights(finished, stage), weights(workdir, stage)) for stage in ("source", "adapt")
    )
    assert metrics(workdir) == metrics(finished)
    assert (workdir / "exit_rule.json").read_text() == (finished / "exit_rule.json").read_text()
