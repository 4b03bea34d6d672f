"""`dadee calibrate`: an export whose threshold comes from new unlabelled text."""

import logging

import numpy as np

from dadee_jax.api import read_classifier
from dadee_jax.base import storage
from dadee_jax.base.errors import InputError
from dadee_jax.base.tables import draw_table
from dadee_jax.commands.export_run import empty_destination, with_rule, write_export
from dadee_jax.commands.inputs import InputFile, all_rows
from dadee_jax.data import splits
from dadee_jax.data.dataset import Inventory
from dadee_jax.data.parts import Part
from dadee_jax.exits.calibration import calibrate, check_exit_settings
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
    rows = splits.sample(unseen, texts.hashes, exit_settings.max_calibration_examples, seed=0)
    probabilities = saved.full_pass(Part(texts, rows)).probabilities
    rule, record = calibrate(probabilities, config.label_names, exit_settings, config.first_exit)
    write_export(out, with_rule(saved, rule), tokenizer_config, None, record)
    saved_as = f"The model, with threshold {rule.confidence:g}, is in {output}"
    return f"{draw_table(calibration_table(record))}\n\n{calibration_verdict(record)}\n\n{saved_as}"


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
