import contextlib
import gc
import importlib.metadata
import os
import socket
import tempfile
from pathlib import Path

# Set before anything imports JAX or Google's libraries, and inherited by subprocesses.
_CACHE = tempfile.TemporaryDirectory()
_USERS_CACHE = os.path.expanduser(os.environ.get("XDG_CACHE_HOME", "~/.cache"))
os.environ.setdefault("HF_HOME", f"{_USERS_CACHE}/huggingface")
if "PYTEST_XDIST_WORKER" not in os.environ:  # Workers share their parent's compiled programs.
    os.environ["XDG_CACHE_HOME"] = _CACHE.name
    # Features start empty each time, and compiled programs are kept for the next run of the tests.
    _PROGRAMS = Path(_USERS_CACHE, "dadee_jax/xla-tests")
    with contextlib.suppress(OSError):  # A read-only home only makes the tests slower.
        _PROGRAMS.mkdir(mode=0o700, parents=True, exist_ok=True)
        Path(_CACHE.name, "dadee_jax").mkdir()
        Path(_CACHE.name, "dadee_jax/xla").symlink_to(_PROGRAMS)
os.environ["TFDS_DATA_DIR"] = f"{_CACHE.name}/tfds"
os.environ["OMP_NUM_THREADS"] = "1"  # The workers already fill the cores.
os.environ["NO_GCE_CHECK"] = "true"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["JAX_PLATFORMS"] = os.environ.get("DADEE_TEST_PLATFORM", "cpu")
if os.environ["JAX_PLATFORMS"] != "cpu":  # For the tests' own products. Ours set it themselves.
    os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"
# Tiny models spend their time compiling. XLA aborts on a flag that its version lacks.
if os.environ["JAX_PLATFORMS"] == "cpu" and importlib.metadata.version("jaxlib") == "0.10.2":
    _QUICK = (
        "--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false "
        "--xla_cpu_parallel_codegen_split_count=1"
    )
    if _QUICK not in (_GIVEN := os.environ.get("XLA_FLAGS", "")):
        os.environ["XLA_FLAGS"] = f"{_QUICK} {_GIVEN}".strip()

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402

import dadee_jax  # noqa: E402
from dadee_jax.cli import main  # noqa: E402
from tests.helpers import probe_config, tiny_config, write_corpus  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
gc.set_threshold(100_000)  # Tracing makes millions of small objects, and collections walk them all.


_SLOWEST_FIRST = [
    "sweeps",
    "devices",
    "kills",
    "hierarchy_run",
    "run",
    "probe_run",
    "methods",
    "stored_runs",
]


def pytest_collection_modifyitems(items):
    """So that neither worker is left alone with a slow file at the end."""
    places = {f"test_{name}": place for place, name in enumerate(_SLOWEST_FIRST)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))


@pytest.fixture(autouse=True)
def loopback_only(request, monkeypatch):
    if request.node.get_closest_marker("pretrained"):
        return
    resolve = socket.getaddrinfo

    def guarded(host, *args, **kwargs):
        if host not in ("127.0.0.1", "localhost"):
            pytest.fail(f"A test reached for {host}.")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="session")
def finished(corpus, tmp_path_factory):
    """A finished run, which tests must copy before they change it."""
    workdir = tmp_path_factory.mktemp("finished") / "run"
    dadee_jax.run(tiny_config(corpus, {"log.tensorboard": True}), workdir)
    return workdir


@pytest.fixture(scope="session")
def probed(corpus, tmp_path_factory):
    """A finished run of `probe`."""
    workdir = tmp_path_factory.mktemp("probed") / "run"
    dadee_jax.run(probe_config(corpus), workdir)
    return workdir


@pytest.fixture(scope="session")
def quantized(probed, tmp_path_factory):
    """Its ONNX export."""
    folder = tmp_path_factory.mktemp("quantized")
    assert main(["export", str(probed), str(folder), "--format", "onnx"]) == 0
    return folder


@pytest.fixture
def no_charts(probed, finished, monkeypatch):
    """Drawing takes most of a tiny run of `probe`. The shared runs come first, with theirs."""
    monkeypatch.setattr("dadee_jax.reports.classifier_report.images", lambda charts: "")


@pytest.fixture
def one_batch_shape(monkeypatch):
    """A long schedule gets up to three shapes of batch, and each costs a compilation."""
    monkeypatch.setattr("dadee_jax.training.context._STEPS_WORTH_A_SHAPE", 10**6)
