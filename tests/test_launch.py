"""The launch scripts, against a gcloud that records its calls and runs remote commands here."""

import fcntl
import json
import os
import subprocess
import sys
import time

import pytest

from tests.helpers import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The fake VMs need Linux's tools.")

GCLOUD = """
import json, os, pathlib, shutil, subprocess, sys
words, home = sys.argv[1:], pathlib.Path(os.environ["FAKE_HOME"])
with open(home / "calls", "a") as log:
    print(json.dumps(words), file=log)
flags = dict(word.split("=", 1) for word in words if "=" in word)
state = home / "state"  # Of a slice's request, while there is one.
if "queued-resources" in words:
    if "describe" in words:
        print(state.read_text())
    elif "delete" in words:
        state.unlink()
    elif state.exists() or "FAKE_NO_QUOTA" in os.environ:
        sys.exit("ERROR: the request was refused.")
    else:
        state.write_text("ACTIVE")
if "--metadata-from-file" in flags:
    shutil.copy(flags["--metadata-from-file"].partition("=")[2], home / "startup.sh")
for worker in range(2 if flags.get("--worker") == "all" else 1):
    (folder := home / f"worker{worker}").mkdir(exist_ok=True)
    if "scp" in words:
        local, remote = words[words.index("scp") + 1 :][:2]
        shutil.copy(local, folder / remote.partition(":")[2])
    if "ssh" in words and subprocess.call(["bash", "-c", flags["--command"]], cwd=folder):
        sys.exit(1)
"""
SSH_ADD = """
import os, sys
print(held := os.environ.get("FAKE_AGENT", ""))
sys.exit(0 if held else 2)
"""
# Stands in for a Python with JAX. It runs the check of the accelerator, and no training.
PYTHON_WITH_JAX = """
import os, runpy, sys, types
if sys.argv[1] == "-m":
    print("trains with", *map(os.environ.get, ("DADEE_ACCELERATOR", "JAX_PLATFORMS")))
    sys.exit()
def default_backend():
    if os.environ["FAKE_BACKEND"] == "broken":
        raise RuntimeError("Unable to initialize backend")
    return os.environ["FAKE_BACKEND"]
config = types.SimpleNamespace(update=lambda *setting: print(*setting, file=sys.stderr))
sys.modules["jax"] = types.SimpleNamespace(default_backend=default_backend, config=config)
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""
AWKWARD = [
    "--config",
    "custom",
    '--config.source.path=it\'s a "file" $HOME; `id` *.csv',
    "--config.exit.thresholds=(0.9, 1)",
]


@pytest.fixture
def launch(tmp_path):
    programs = {
        "gcloud": GCLOUD,
        "ssh-add": SSH_ADD,
        "ssh-keygen": "print('3072 SHA256:gcloud me (RSA)')",
        "nvidia-smi": "import os, sys; sys.exit('FAKE_DRIVER' not in os.environ)",
        "jax-python": PYTHON_WITH_JAX,
        "echo-python": "import json, sys; print(json.dumps(sys.argv[1:]))",
        "srun": "import os, sys; assert sys.argv[2] == '--cpus-per-task=6'; "
        "os.execv(sys.argv[3], sys.argv[3:])",
        "sleep": "import sys; open(sys.argv[0] + '.seconds', 'w').write(sys.argv[1])",
    }
    for name, code in programs.items():
        (tmp_path / name).write_text(f"#!{sys.executable}\n{code}")
        (tmp_path / name).chmod(0o755)
    fakes = {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "FAKE_HOME": str(tmp_path),
        "DADEE_ACCELERATOR": "",
        "DADEE_PYTHON": str(tmp_path / "echo-python"),
    }

    def run(*words, script=ROOT / "launch/cloud.sh", status=0, **environment):
        env = os.environ | fakes | environment
        done = subprocess.run(
            ["bash", script, *words], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    return run


def calls(home):
    return [json.loads(line) for line in (home / "calls").read_text().splitlines()]


def eventually(path, ending):
    for _ in range(3000):
        if path.exists() and path.read_text().endswith(ending):
            return path.read_text()
        time.sleep(0.02)
    pytest.fail(f"{path} was not written.")


@pytest.mark.parametrize("kind", ["gpu", "tpu"])
def test_a_vm_is_capped_and_can_be_deleted(launch, tmp_path, kind):
    launch("create", kind, "vm", "--zone", "z", "--spot", "--max-hours=2", "--image", "mine")
    launch("delete", kind, "vm", "--zone", "z")
    created, deleted = calls(tmp_path)
    wanted = {
        "--max-run-duration=2h",
        "--instance-termination-action=DELETE",
        "--provisioning-model=SPOT",
        "--image-family=mine",
    }
    assert wanted <= set(created)
    assert deleted == ["compute", "instances", "delete", "vm", "--quiet", "--zone=z"]


def test_a_slice_deletes_itself_at_the_cap(launch, tmp_path):
    launch("create", "slice", "vm", "--zone=z", "--project=p", "--max-hours=2")
    assert [call[3] for call in calls(tmp_path)] == ["create", "describe"]
    launch(script=tmp_path / "startup.sh")
    eventually(
        tmp_path / "calls", '"delete", "vm", "--force", "--quiet", "--zone=z", "--project=p"]\n'
    )
    assert (tmp_path / "sleep.seconds").read_text() == "7200"


@pytest.mark.parametrize(("kind", "workers"), [("gpu", 1), ("slice", 2)])
def test_every_worker_gets_the_code_the_data_and_the_very_arguments(
    launch, tmp_path, kind, workers
):
    (tmp_path / "my data.csv").write_text("text")
    machine = [kind, "vm", "--zone=z"]
    launch(
        "start",
        *machine,
        "--workdir=/mnt/a b",
        "--mounted",
        "--upload",
        "my data.csv",
        "--",
        *AWKWARD,
    )
    cluster = ["--distributed", "auto"] * (kind == "slice")
    for worker in range(workers):
        folder = tmp_path / f"worker{worker}/dadee"
        received = json.loads(eventually(folder / "run.log", "\n"))
        assert received == ["-m", "dadee_jax.main", *AWKWARD, *cluster, "--workdir", "/mnt/a b"]
        assert (folder / "my data.csv").exists() and (folder / "dadee_jax/main.py").exists()
    assert launch("logs", *machine).count("dadee_jax.main") == workers


def test_a_running_job_is_not_overwritten(launch, tmp_path):
    (folder := tmp_path / "worker0/dadee").mkdir(parents=True)
    with (folder / "run.lock").open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        output = launch(
            "start",
            "gpu",
            "vm",
            "--zone=z",
            "--workdir=/mnt",
            "--mounted",
            "--",
            *AWKWARD,
            status=1,
        )
    assert "still going" in output and not (folder / "dadee_jax").exists()


def test_a_dry_run_and_a_mistake_call_nothing(launch, tmp_path):
    assert "queued-resources create vm" in launch("create", "slice", "vm", "--zone=z", "--dry-run")
    start = ["start", "gpu", "vm", "--zone=z"]
    assert "gcloud compute ssh" in launch(*start, "--workdir=gs://b/r", "--dry-run", "--", *AWKWARD)
    assert "deleted with the machine" in launch(*start, "--workdir=runs/a", "--", "-h", status=2)
    assert "--max-hours" in launch("create", "gpu", "vm", "--zone=z", "--max-hours=0", status=2)
    assert not (tmp_path / "calls").exists()


@pytest.mark.parametrize(
    ("flags", "refusal"),
    [
        ("-- --config sentiment:books,dvd", None),
        ("-- --config=configs/demo.py", None),
        ("--upload mine -- --config ./mine/job.py:a,b", None),
        ("--upload ./mine/ -- --config mine/config.json", None),
        ("--upload . -- --config demo.py", None),
        ("--mounted -- --config /mnt/job.py", None),
        ("-- --config gs://b/r/config.json", None),
        ("-- --config sentimnet:books,dvd", "no config sentimnet"),
        ("--upload mine -- --config=mine/absent.py", "no config mine/absent.py"),
        ("-- --config mine/job.py", "--upload"),
        ("--upload mine/config.json -- --config mine/job.py", "--upload"),
        ("-- --config demo.py", "--upload"),  # The shipped one would run in its place.
        ("--upload mine -- --config HERE/mine/job.py", "under the current folder"),
        ("-- --config.seed=1", "need a --config"),
    ],
)
def test_start_takes_only_a_config_that_the_machine_will_have(launch, tmp_path, flags, refusal):
    (tmp_path / "mine").mkdir()
    for name in ("mine/job.py", "mine/config.json", "demo.py"):
        (tmp_path / name).touch()
    words = [word.replace("HERE", str(tmp_path)) for word in flags.split()]
    start = ["start", "gpu", "vm", "--zone=z", "--workdir=gs://b/r", "--dry-run"]
    output = launch(*start, *words, status=2 if refusal else 0)
    assert (refusal or "gcloud compute scp") in output
    assert ("gcloud compute" in output) == (refusal is None)


@pytest.mark.parametrize(("tasks", "cluster"), [("1", []), ("8", ["--distributed", "auto"])])
def test_slurm_asks_for_a_cluster_only_with_several_tasks(launch, tasks, cluster):
    output = launch(
        *AWKWARD,
        script=ROOT / "launch/slurm.sh",
        SLURM_SUBMIT_DIR=str(ROOT),
        SLURM_NTASKS=tasks,
        SLURM_CPUS_PER_TASK="6",
    )
    assert json.loads(output) == ["-m", "dadee_jax.main", *cluster, *AWKWARD]


@pytest.fixture
def on_backend(launch, tmp_path):
    """Launches where JAX would start on that backend."""

    def run(backend, *words, **options):
        python = str(tmp_path / "jax-python")
        fakes = {"DADEE_PYTHON": python, "FAKE_BACKEND": backend, "JAX_PLATFORMS": ""}
        return launch(*words, **fakes | options)

    return run


@pytest.mark.parametrize(
    ("backend", "environment", "status", "message"),
    [
        ("cpu", {}, 0, "trains"),
        ("gpu", {"FAKE_DRIVER": "1"}, 0, "trains"),
        ("tpu", {"DADEE_ACCELERATOR": "tpu"}, 0, "trains"),
        ("cpu", {"FAKE_DRIVER": "1", "JAX_PLATFORMS": "cpu"}, 0, "trains"),
        ("broken", {"FAKE_DRIVER": "1", "DADEE_ACCELERATOR": "cpu"}, 0, "trains with cpu cpu"),
        ("cpu", {"FAKE_DRIVER": "1", "LD_LIBRARY_PATH": "/cuda"}, 2, "LD_LIBRARY_PATH=/cuda"),
        ("cpu", {"DADEE_ACCELERATOR": "tpu"}, 2, "fallen back to the CPU"),
        ("broken", {"DADEE_ACCELERATOR": "cuda13"}, 2, "could not start: Unable to initialize"),
        ("gpu", {"DADEE_ACCELERATOR": "gpu"}, 2, "must be cpu, cuda12"),
    ],
)
def test_a_run_takes_the_cpu_only_if_meant_to(on_backend, backend, environment, status, message):
    output = on_backend(backend, script=ROOT / "launch/run.sh", status=status, **environment)
    assert message in output and ("trains" in output) == (status == 0)


def test_the_real_jax_on_a_cpu_stops_a_job_for_a_gpu(launch):
    real = {"DADEE_PYTHON": sys.executable, "JAX_PLATFORMS": "cpu", "DADEE_ACCELERATOR": "cuda12"}
    output = launch("--help", script=ROOT / "launch/run.sh", status=2, **real)
    assert "fallen back to the CPU" in output and "JAX_PLATFORMS=cpu" in output


@pytest.mark.parametrize(
    ("device", "found"), [("8086:46A6", "cpu"), ("10DE:27B8", "cuda12"), ("1AE0:0063", "tpu")]
)
def test_an_accelerator_is_found_while_its_driver_fails(launch, tmp_path, device, found):
    (tmp_path / "pci/0").mkdir(parents=True)
    (tmp_path / "pci/0/uevent").write_text(f"PCI_ID={device}\n")
    (script := tmp_path / "find.sh").write_text('source "$1"; find_accelerator pci')
    assert launch(ROOT / "launch/accelerator.sh", script=script) == f"{found}\n"


def test_each_of_slurms_tasks_checks_its_own_gpu_though_no_driver_answers(on_backend):
    job = {"SLURM_NTASKS": "8", "SLURM_LOCALID": "3", "SLURM_CPUS_PER_TASK": "6"}
    output = on_backend(
        "cpu", script=ROOT / "launch/slurm.sh", status=2, SLURM_SUBMIT_DIR=str(ROOT), **job
    )
    assert "fallen back to the CPU" in output and "trains" not in output
    assert "jax_cuda_visible_devices 3" in output


@pytest.mark.parametrize(("kind", "build"), [("gpu", "cuda12"), ("slice", "tpu")])
def test_start_says_at_once_that_a_machine_is_on_its_cpu(on_backend, tmp_path, kind, build):
    start = ["start", kind, "vm", "--zone=z", "--workdir=/mnt", "--mounted", "--", *AWKWARD]
    output = on_backend("cpu", *start, status=2, LD_LIBRARY_PATH="/cuda")
    assert "fallen back to the CPU" in output and "vm is still billed" in output
    assert "LD_LIBRARY_PATH" not in output and "run.sh" not in (tmp_path / "calls").read_text()
    on_backend("gpu" if kind == "gpu" else "tpu", *start)
    assert f"trains with {build}" in eventually(tmp_path / "worker0/dadee/run.log", "\n")


@pytest.mark.parametrize(
    ("state", "status", "then"),
    [("SUSPENDED", 0, ["delete", "create", "describe"]), ("ACTIVE", 2, []), ("SUSPENDING", 2, [])],
)
def test_create_replaces_a_preempted_slice_and_no_other(launch, tmp_path, state, status, then):
    (tmp_path / "state").write_text(state)
    assert f"is {state}" in launch("create", "slice", "vm", "--zone=z", status=status)
    assert [call[3] for call in calls(tmp_path)] == ["create", "describe", *then]


def test_a_slice_that_is_refused_for_another_reason_is_not_tried_again(launch, tmp_path):
    output = launch("create", "slice", "vm", "--zone=z", status=2, FAKE_NO_QUOTA="1")
    assert "the request was refused" in output and "not created" in output
    assert [call[3] for call in calls(tmp_path)] == ["create", "describe"]


def test_a_slice_is_not_paid_for_until_the_ssh_agent_has_gclouds_key(launch, tmp_path):
    create = ["create", "slice", "vm", "--zone=z"]
    start = ["start", *create[1:], "--workdir=/mnt", "--mounted", "--", *AWKWARD]
    other = {"HOME": str(tmp_path), "FAKE_AGENT": "256 SHA256:other me (ED25519)"}
    assert "Run: ssh-keygen" in launch(*create, status=2, **other)
    (key := tmp_path / ".ssh/google_compute_engine").parent.mkdir()
    key.touch()
    for words in (create, start):
        assert f"Run: ssh-add {key}" in launch(*words, status=2, **other)
    assert not (tmp_path / "calls").exists()
    launch("create", "gpu", "vm", "--zone=z", **other)
    launch(*create, **other | {"FAKE_AGENT": "3072 SHA256:gcloud me (RSA)"})
