"""`dadee calibrate`: an export whose threshold comes from new unlabelled text."""

import dataclasses
import logging

import numpy as np

from dadee_jax.base import storage
from dadee_jax.base.errors import InputError
from dadee_jax.base.tables import draw_table
from dadee_jax.commands.export_run import empty_destination, write_export
from dadee_jax.commands.inputs import InputFile
from dadee_jax.data import splits
from dadee_jax.data.dataset import Inventory
from dadee_jax.engine.compile_cache import enable_compile_cache
from dadee_jax.engine.devices import Devices
from dadee_jax.engine.full_pass import full_pass
from dadee_jax.engine.loading import read_saved
from dadee_jax.exits.calibration import calibrate, check_exit_settings
from dadee_jax.models.classifier import build_classifier
from dadee_jax.reports.summary import calibration_table, calibration_verdict
from dadee_jax.run_folder.layout import RunFolder
from dadee_jax.run_folder.opening import opened
from dadee_jax.settings import ExitSettings

_log = logging.getLogger(__name__)


def calibrate_run(
    run: str, stage: str | None, file: InputFile, exit_settings: ExitSettings, output: str
) -> str:
    """Returns what to tell the user."""
    out, texts = empty_destination(output), file.unlabelled()
    with opened(run) as (folder, inside):
        saved = read_saved(folder, inside, stage)
        tokenizer_config = storage.read_json(folder.tokenizer_config)
        unseen = _unseen(folder, texts)
    model_config, devices = saved.model_config, Devices.local()
    check_exit_settings(exit_settings, model_config.num_layers, model_config.early_exits, "--")
    if model_config.pairs != (texts.dataset.columns.text_pair is not None):
        kind = "pairs" if model_config.pairs else "single texts"
        raise InputError(f"The model reads {kind}, and {texts.name} holds the other kind.")
    rows = splits.sample(unseen, texts.hashes, exit_settings.max_calibration_examples, seed=0)
    tokens = saved.text_tokenizer.encode(example.texts for example in texts.select(rows))
    enable_compile_cache()
    classifier, params = build_classifier(model_config), devices.put_state(saved.params)
    outputs = full_pass(classifier, params, tokens, devices)
    names, first_exit = model_config.label_names, model_config.first_exit
    rule, record = calibrate(outputs.probabilities, names, exit_settings, first_exit)
    write_export(out, dataclasses.replace(saved, rule=rule), tokenizer_config, None, record)
    saved_as = f"The model, with threshold {rule.confidence:g}, is in {output}"
    return f"{draw_table(calibration_table(record))}\n\n{calibration_verdict(record)}\n\n{saved_as}"


def _unseen(folder: RunFolder, texts: Inventory) -> np.ndarray:
    """The rows that took no part in training. On the others, the exits agree too well."""
    if not folder.seen_texts.exists():
        _log.warning(
            "This model does not record which texts it trained on. The result holds only if "
            "%s has none of them.",
            texts.name,
        )
        return np.arange(len(texts))
    content = folder.seen_texts.read_bytes()
    if len(content) % 8 or not content:
        raise InputError(f"{folder.seen_texts} is damaged.")
    seen = np.isin(texts.hashes, np.frombuffer(content, "<u8"))
    if seen.all():
        raise InputError(f"The model trained on every text of {texts.name}. Give it new ones.")
    if seen.any():
        _log.warning("Left out %d texts of %s that the model trained on.", seen.sum(), texts.name)
    return np.flatnonzero(~seen)
