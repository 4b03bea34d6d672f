"""A run's model in int8, with its thresholds calibrated on the quantised model itself."""

import contextlib
import dataclasses
import logging

import jax
import numpy as np

from dadee_jax.base import storage
from dadee_jax.base.errors import InputError
from dadee_jax.data.corpus import Corpus
from dadee_jax.data.splits import evenly_spaced
from dadee_jax.deploy.conversion import to_onnx
from dadee_jax.deploy.engine import OnnxModel
from dadee_jax.engine.model import JaxModel
from dadee_jax.evaluation.answers import choice_logits
from dadee_jax.exits.outputs import ExitOutputs
from dadee_jax.exits.rules import ExitPolicy
from dadee_jax.fitting.exit_policy import Evidence
from dadee_jax.fitting.inputs import corpus_for
from dadee_jax.run_folder.layout import RunFolder
from dadee_jax.settings import Settings, validate

_log = logging.getLogger(__name__)
_TEXTS_FOR_BIASES = 200
_SAFE_LEAD = 3  # A lead of so many times the largest error that those texts show will hold.


def read_again(folder: RunFolder) -> tuple[Settings, Corpus] | None:
    """The run's settings and texts, if its files are still where they were, and unchanged."""
    manifest = folder.read_manifest()
    settings, started_in = validate(manifest["config"]), manifest.get("started_in")
    places = ["."] if storage.is_remote(folder.path) else [folder.path / (started_in or "."), "."]
    for place in places:
        with contextlib.suppress(InputError, OSError), contextlib.chdir(place):
            corpus = corpus_for(settings)
            if corpus.fingerprints == manifest["data"]:
                return settings, corpus
    return None


def quantized(model: JaxModel, settings: Settings, corpus: Corpus) -> OnnxModel:
    _log.info("Quantising, and checking the result on the run's texts.")
    rounded = to_onnx(model, "int8")
    some = corpus.target_train if len(corpus.target_train.rows) else corpus.source_train
    rows = some.rows[evenly_spaced(len(some.rows), _TEXTS_FOR_BIASES)]
    tokens = model.tokenize(some._replace(rows=rows))
    errors = rounded.outputs(tokens).logits - model.outputs(tokens).logits
    rounded = to_onnx(_less_biases(model, errors.mean(0)), "int8")
    if not settings.exit.calibrates:
        return rounded
    assert isinstance(model.rule, ExitPolicy)
    evidence = Evidence.of(model, corpus, model.tokenize, settings.exit)
    rows = _in_doubt(model, evidence, np.abs(errors - errors.mean(0))[:, -1].max())
    if len(texts := evidence.trained_on.subset(rows)):  # Rounding moves left-out logits too.
        evidence.left_out[rows] += rounded.outputs(texts).logits - model.outputs(texts).logits
    return rounded.with_rule(*evidence.calibrate(rounded, model.rule, settings.exit))


def _in_doubt(model: JaxModel, evidence: Evidence, largest_error: float) -> np.ndarray:
    """The training texts that rounding could affect. Only they need to run in int8.

    The others leave at exit 0, which is not rounded, and the full model is far from a tie on them.
    """
    is_multi = model.model_config.multi_label
    exits = ExitOutputs.of(evidence.left_out, evidence.trained_on, is_multi).under(model.rule)[1]
    best = np.sort(choice_logits(evidence.left_out[:, -1], is_multi))
    leads = (best[..., -1] - best[..., -2]).min(-1)
    return np.flatnonzero((exits > 0) | (leads < _SAFE_LEAD * largest_error))


def _less_biases(model: JaxModel, errors: np.ndarray) -> JaxModel:
    """Rounding moves each layer's logits [exits, classes] to one side, and its bias undoes that."""
    exits = jax.device_get(model.params["exits"])
    for index, error in enumerate(errors[-len(exits) :]):
        head = exits[f"layers_{index}"]
        exits[f"layers_{index}"] = head | {"bias": head["bias"] - error}
    return dataclasses.replace(model, params=model.params | {"exits": exits})
