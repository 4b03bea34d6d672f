"""`register_method`, used as from outside the package: only public names and the docs' code."""

import dataclasses
import json
import re
import shutil

import pytest

import dadee_jax
from dadee_jax import InputError
from dadee_jax.main import main
from tests.helpers import ROOT, metrics, same, tiny_config, tiny_flags, weights

WITH_DADEE, WITH_OWN_HEAD = re.findall(
    r"```python\n(.*?)```", (ROOT / "docs/methods.md").read_text(), re.S
)


def test_the_docs_config_file_adds_a_loss_to_dadee(corpus, finished, tmp_path, monkeypatch):
    (file := tmp_path / "confident.py").write_text(WITH_DADEE)
    changes = {"source.run": finished, "method_options.weight": 5, "method_options.temperature": 1}
    with monkeypatch.context() as patch:
        patch.setattr("dadee_jax.fitting.registry._registered", {})  # Forgotten before loading.
        assert main([*tiny_flags(corpus, tmp_path / "run", changes), "--config", str(file)]) == 0
    line = metrics(tmp_path / "run")[0]
    parts = [line[f"{name}_loss"] for name in ("generator", "distillation", "added")]
    assert min(parts) > 0 and line["loss"] == pytest.approx(sum(parts))
    assert not same(weights(tmp_path / "run"), weights(finished))
    assert json.loads((tmp_path / "run/config.json").read_text())["method_options"]["weight"] == 5
    assert len(dadee_jax.load(tmp_path / "run").predict("it")) == 1, "loading needs no registration"


def test_a_method_with_its_own_parameters_resumes_and_its_steps_load(corpus, finished, tmp_path):
    exec(WITH_OWN_HEAD, {})
    changes = {
        "method": "linear_critic",
        "source.run": finished,
        "adapt.micro_batches": 2,
        "checkpoint.keep_optimizer_state": True,
    }
    config = tiny_config(corpus, changes)
    dadee_jax.run(config, tmp_path)
    line, whole = metrics(tmp_path)[0], weights(tmp_path)
    assert line["loss"] == pytest.approx(line["label_loss"] + line["added_loss"])
    at_step = dadee_jax.load(tmp_path / "checkpoints/adapt/progress/14")
    assert same(
        *(m.predict("it", False).probabilities for m in (at_step, dadee_jax.load(tmp_path)))
    )

    manifest = json.loads((tmp_path / "run.json").read_text())
    manifest["stages"] = {"source": manifest["stages"]["source"]}
    (tmp_path / "run.json").write_text(json.dumps(manifest))
    shutil.rmtree(tmp_path / "checkpoints/adapt/progress/14")
    dadee_jax.run(config, tmp_path)
    assert same(weights(tmp_path), whole)


@dataclasses.dataclass(frozen=True)
class Undeclared:
    layers: list = None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "dadee"}, "of its own"),
        ({"loss": 3}, "must be a function"),
        ({"options": dict}, "frozen dataclass"),
        ({"options": Undeclared}, "Use bool, int"),
        ({"added_to": "dann"}, "added_to must be"),
        ({"init": min}, "needs added_to='labels'"),
    ],
)
def test_mistakes_in_registering(arguments, message):
    with pytest.raises(InputError, match=message):
        dadee_jax.register_method(**{"name": "mine", "loss": max} | arguments)


def test_a_loss_must_be_one_number(corpus, finished, tmp_path):
    dadee_jax.register_method("wide", lambda outputs, _: outputs.target_logits[-1, :, 0])
    with pytest.raises(InputError, match=r"one number, not the shape \(8,\)"):
        dadee_jax.run(tiny_config(corpus, {"method": "wide", "source.run": finished}), tmp_path)
