"""`dadee calibrate`: an export whose threshold comes from new unlabelled text."""

import logging
from typing import Any

import numpy as np

from dadee_jax.api import read_classifier
from dadee_jax.base import storage
from dadee_jax.base.errors import InputError
from dadee_jax.base.tables import draw_table
from dadee_jax.commands.export_run import empty_destination, with_rule, write_export
from dadee_jax.commands.inputs import InputFile, all_rows
from dadee_jax.data import splits
from dadee_jax.data.dataset import Inventory
from dadee_jax.data.parts import Part, listed
from dadee_jax.deploy.engine import OnnxModel
from dadee_jax.exits.calibration import (
    calibrate,
    calibrate_domain,
    check_exit_settings,
    texts_needed,
)
from dadee_jax.exits.outputs import ExitOutputs
from dadee_jax.exits.predictor import SavedClassifier
from dadee_jax.exits.rules import StoredRule, Threshold, Thresholds, thresholds_of
from dadee_jax.reports.summary import calibration_table, calibration_verdict
from dadee_jax.run_folder.layout import RunFolder
from dadee_jax.run_folder.opening import opened
from dadee_jax.settings import ExitSettings

_log = logging.getLogger(__name__)


def calibrate_run(
    run: str, stage: str | None, file: InputFile, exit_settings: ExitSettings, output: str
) -> str:
    """Returns what to tell the user."""
    out = empty_destination(output)
    with opened(run) as (folder, inside):
        texts = all_rows(file.open(folder)).inventory
        saved = read_classifier(folder, inside, stage)
        tokenizer_config = storage.read_json(folder.tokenizer_config)
        unseen = _unseen(folder, texts)
    config = saved.model_config
    check_exit_settings(exit_settings, config.num_layers, config.early_exits, "--")
    if exit_settings.per_layer and (config.domains or isinstance(saved, OnnxModel)):
        kind = "Each domain" if config.domains else "An ONNX export"
        raise InputError(f"{kind} has one threshold for all layers. Leave out --per-layer.")
    limit = exit_settings.max_calibration_examples
    rows = splits.sample_by_turns(unseen, texts.hashes, texts.domains, limit, seed=0)
    outputs = saved.full_pass(Part(texts, rows))
    rule: StoredRule
    if config.domains:
        rule, record = _by_domain(saved, outputs, exit_settings)
    else:
        names, first_exit = config.label_names, config.first_exit
        rule, record = calibrate(outputs.probabilities, names, exit_settings, first_exit)
    write_export(out, with_rule(saved, rule), tokenizer_config, None, record)
    which = f"threshold {rule.confidence:g}" if isinstance(rule, Threshold) else "those thresholds"
    saved_as = f"The model, with {which}, is in {output}"
    return f"{draw_table(calibration_table(record))}\n\n{calibration_verdict(record)}\n\n{saved_as}"


def _by_domain(
    saved: SavedClassifier, outputs: ExitOutputs, exit_settings: ExitSettings
) -> tuple[Thresholds, dict[str, Any]]:
    """A domain of which there are too few texts keeps its threshold."""
    config, probabilities, records = saved.model_config, outputs.probabilities, {}
    thresholds = thresholds_of(saved.rule, len(config.domains))
    needed = texts_needed(exit_settings.tolerance) if exit_settings.tolerance else 1
    for index, name in enumerate(config.domains):
        if len(own := probabilities[outputs.domains == index]) >= needed:
            found = calibrate_domain(own, 0, config.label_names, exit_settings)
            thresholds[index], records[name] = found
    if not records:
        raise InputError(f"No domain has the {needed} new texts that this tolerance needs.")
    if kept := [name for name in config.domains if name not in records]:
        _log.warning("With too few texts here, these keep their thresholds: %s.", listed(kept))
    return Thresholds(tuple(thresholds)), {"domains": records}


def _unseen(folder: RunFolder, texts: Inventory) -> np.ndarray:
    """The rows that took no part in training. On the others, the exits agree too well."""
    if (hashes := folder.read_hashes(folder.seen_texts)) is None:
        _log.warning(
            "This model does not record which texts it trained on. The result holds only if "
            "%s has none of them.",
            texts.name,
        )
        return np.arange(len(texts))
    seen = np.isin(texts.hashes, hashes)
    if seen.all():
        raise InputError(f"The model trained on every text of {texts.name}. Give it new ones.")
    if seen.any():
        _log.warning("Left out %d texts of %s that the model trained on.", seen.sum(), texts.name)
    return np.flatnonzero(~seen)
