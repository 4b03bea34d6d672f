"""Loading and exporting, on the stored run of format version 1. Never regenerate that run."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file

import dadee_jax
from dadee_jax import InputError
from dadee_jax.base import storage
from dadee_jax.cli import main
from tests.helpers import REFERENCE, ROOT, TINY, notebook_code, same, tiny_config
from tests.reference import make

STORED = REFERENCE / "run-v1.zip"


@pytest.fixture
def run(tmp_path):
    shutil.unpack_archive(STORED, tmp_path / "run")
    return tmp_path / "run"


def last_layer(path, stage=None):
    return dadee_jax.load(path, stage).predict(make.RUN_TEXTS, exit=False).probabilities


@pytest.mark.parametrize("stage", ["source", "adapt"])
def test_the_stored_run_gives_pytorchs_probabilities(run, stage):
    expected = np.load(REFERENCE / "run-v1.npz")[stage]
    for path, named in (
        (STORED, stage),
        (run, stage),
        (run / "checkpoints" / stage / "weights", None),
    ):
        np.testing.assert_allclose(last_layer(path, named), expected, atol=1e-4)


def test_the_stored_run_can_be_described_and_taken_further(run, corpus, capsys):
    assert main(["info", str(run)]) == 0
    assert re.search(
        r"finished run.*'negative', 'positive'.*early exit", capsys.readouterr().out, re.S
    )
    config = tiny_config(corpus, {"model.name": "tests/reference/tiny-bert"})
    before = json.loads((run / "results.json").read_text())
    now = dadee_jax.run(config, run, restart_from="exit")["target"]
    for way in ("unadapted", "final_layer", "early_exit"):
        del now[way]["estimated_speedup"]  # Format version 4 added it.
    assert {field: now[field] for field in before["target"]} == before["target"]


def test_an_export_opens_with_early_exit_and_holds_no_text_or_path(run, tmp_path, corpus):
    model_config = json.loads((run / "model.json").read_text())
    (run / "model.json").write_text(json.dumps(model_config | {"backbone": "/home/someone/tiny"}))
    out = tmp_path / "out"
    assert main(["export", str(run), str(out)]) == 0
    original, exported = (dadee_jax.load(path).predict(make.RUN_TEXTS) for path in (run, out))
    assert original.exit_layers.tolist() == exported.exit_layers.tolist() != [3] * len(original)
    np.testing.assert_array_equal(original.probabilities, exported.probabilities)
    everything = b"".join(path.read_bytes() for path in out.iterdir())
    private = [*(corpus / "source.csv").read_bytes().splitlines()[1:], b"source.csv", b"someone"]
    assert not any(line.partition(b",")[0] in everything for line in private)
    shapes = [
        {k: x.shape for k, x in load_file(f"{f}/model.safetensors").items()} for f in (out, TINY)
    ]
    assert shapes[0] == shapes[1], "the names and shapes that transformers itself writes"
    assert main(["export", str(run), str(out)]) == 2


@pytest.mark.parametrize("stage", ["source", "adapt"])
def test_an_export_holds_what_transformers_was_given(run, tmp_path, stage):
    """So run-v1.npz vouches for today's exports, where there is no PyTorch to ask again."""
    assert main(["export", str(run), str(tmp_path / "out"), "--stage", stage]) == 0
    assert (
        make.export_digest(tmp_path / "out") == np.load(REFERENCE / "run-v1.npz")[f"{stage}/export"]
    )


def test_an_export_of_probe_gives_in_transformers_what_it_gives_here(tmp_path):
    expected = np.load(REFERENCE / "run-v3-probe.npz")
    assert main(["export", str(REFERENCE / "run-v3-probe.zip"), str(tmp_path)]) == 0
    assert make.export_digest(tmp_path) == expected["export"]
    found = dadee_jax.load(tmp_path).predict(make.RUN_TEXTS, exit=False).probabilities
    np.testing.assert_allclose(found, expected["adapt"], atol=1e-4)


def test_info_imports_no_jax():
    code = "import sys; from dadee_jax.cli import main; "
    for stored in (STORED, REFERENCE / "run-v2-hierarchy.zip"):
        code += f"assert main(['info', {str(stored)!r}]) == 0; "
    subprocess.run([sys.executable, "-c", code + "assert 'jax' not in sys.modules"], check=True)


@pytest.mark.pretrained
def test_transformers_reproduces_an_export(run, tmp_path):
    pytest.importorskip(
        "torch", reason="run-v1.npz holds what it gave. This needs the peers extra."
    )
    assert main(["export", str(run), str(tmp_path / "out")]) == 0
    theirs = make.torch_export_probabilities(tmp_path / "out", make.RUN_TEXTS)
    np.testing.assert_allclose(last_layer(run), theirs, atol=1e-4)


def test_an_unfinished_run_gives_what_it_has(run, caplog):
    manifest = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(manifest | {"stages": {"source": {}}}))
    out = dadee_jax.load(run).predict(make.RUN_TEXTS)
    np.testing.assert_allclose(
        out.probabilities, np.load(REFERENCE / "run-v1.npz")["source"], atol=1e-4
    )
    assert "unfinished" in caplog.text
    with pytest.raises(InputError, match="not finished its adapt stage"):
        dadee_jax.load(run, "adapt")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("run.json", '{"format_version": 99}', "Upgrade dadee_jax"),
        ("run.json", "{", "damaged"),
        ("model.json", "{}", "model.json is damaged"),
        ("tokenizer.json", "", "tokenizer.json is missing or damaged"),
        ("checkpoints/adapt/weights/manifest.ocdbt", "x", "weights .* are damaged"),
    ],
)
def test_damage_is_named(run, name, content, message):
    (run / name).write_text(content)
    with pytest.raises(InputError, match=message):
        dadee_jax.load(run)


@pytest.mark.parametrize("kind", ["probed", "quantized"])
@pytest.mark.parametrize("harm", ["changed", "removed", "exit_rule.json", "model.json"])
def test_info_and_load_say_what_is_no_longer_whole(request, tmp_path, capsys, kind, harm):
    copy = shutil.copytree(request.getfixturevalue(kind), tmp_path / "copy")
    files = [*copy.glob("checkpoints/adapt/weights/**/d/*"), *copy.glob("*.onnx")]
    largest = max(files, key=lambda path: path.stat().st_size)
    content, message = bytearray(largest.read_bytes()), harm
    if harm == "changed":
        content[len(content) // 2] ^= 1
        largest.write_bytes(content)
        message = f"{largest.name} differs from its checksum"
    elif harm == "removed":
        shutil.rmtree(copy / "checkpoints") if kind == "probed" else largest.unlink()
        message = "(weights/|onnx) is missing"
    else:
        (copy / harm).write_text("{}")
    assert main(["info", str(copy)]) == 2 and re.search(message, capsys.readouterr().err)
    with pytest.raises(InputError, match=message):
        dadee_jax.load(copy)


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_failed_export_can_be_run_again(run, tmp_path, monkeypatch, is_killed):
    command, write = ["export", str(run), str(out := tmp_path / "out")], storage.write_bytes

    def fill_up(path, content):
        if path.name == "tokenizer.json":
            raise OSError("full")
        write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(storage, "write_bytes", fill_up)
        if is_killed:  # It has no chance to tidy up.
            patch.setattr(storage, "remove", lambda path: None)
        assert main(command) == 2 and any(out.iterdir()) == is_killed
    (out / "mine.txt").touch()
    assert main(command) == 2
    (out / "mine.txt").unlink()
    assert main(command) == 0 and same(last_layer(out), last_layer(run))


def test_a_bare_checkpoint_says_what_is_missing(run, tmp_path):
    bare = shutil.move(run / "checkpoints/adapt/weights", tmp_path / "100")
    with pytest.raises(InputError, match=r"bare Orbax checkpoint.*tokenizer\.json"):
        dadee_jax.load(bare)


def test_the_docs_restore_weights_with_orbax_alone(run):
    code = (ROOT / "docs/run-folder.md").read_text().split("```python\n")[1].partition("```")[0]
    code = code.replace("runs/demo", str(run)) + "import sys; assert 'dadee_jax' not in sys.modules"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "(16, 2)"


def test_the_notebook_restores_a_run(run, capsys, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    exec(notebook_code(PACKAGE=str(ROOT), RUN=str(run)), names := {})
    out = capsys.readouterr().out
    assert len(re.findall(r"tive +\d\.\d\d +layer", out)) == 4 and "Orbax restored" in out
    assert sum(bar.get_height() for bar in names["axes"].patches) == 3 * 4
