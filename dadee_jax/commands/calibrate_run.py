"""`dadee calibrate`: an export whose threshold comes from new unlabelled text."""

import dataclasses
import logging

import numpy as np

from dadee_jax import storage
from dadee_jax.analysis.summary import aligned, calibration_table, calibration_verdict
from dadee_jax.data import splits
from dadee_jax.data.columns import Request
from dadee_jax.data.dataset import Inventory, take_inventory
from dadee_jax.data.reader import open_dataset
from dadee_jax.errors import InputError
from dadee_jax.experiments.backbone import check_aims
from dadee_jax.experiments.export import empty_destination, write_export
from dadee_jax.experiments.folder import RunFolder
from dadee_jax.experiments.loading import opened, read_saved
from dadee_jax.inference.calibration import calibrate
from dadee_jax.inference.compile_cache import enable_compile_cache
from dadee_jax.inference.full_pass import all_logits, softmax
from dadee_jax.settings import ExitSettings, Reading
from dadee_jax.training.devices import Devices

_log = logging.getLogger(__name__)


def calibrate_run(
    run: str, stage: str | None, file: tuple[str, Reading, str], aims: ExitSettings, output: str
) -> str:
    """`file` is a path, how to read it, and the data_dir. Returns what to tell the user."""
    out, (path, reading, data_dir) = empty_destination(output), file
    dataset = open_dataset(path, Request(reading, labels="ignored"), data_dir)
    texts = take_inventory(dataset, need_labels=False)
    for line in texts.skipped.lines():
        _log.warning("%s: %s.", texts.name, line)
    with opened(run) as (folder, inside):
        saved = read_saved(folder, inside, stage)
        tokenizer_config, unseen = (
            storage.read_json(folder.tokenizer_config),
            _unseen(folder, texts),
        )
    card, devices = saved.card, Devices.local()
    check_aims(aims, card.architecture.num_layers, card.early_exits, "--")
    if card.pairs != (dataset.columns.text_pair is not None):
        kind = "pairs" if card.pairs else "single texts"
        raise InputError(f"The model reads {kind}, and {texts.name} holds the other kind.")
    rows = splits.sample(unseen, texts.hashes, aims.max_calibration_examples, seed=0)
    tokens = saved.text_encoder.encode(example.texts for example in texts.select(rows))
    enable_compile_cache()
    logits = all_logits(card.classifier(), devices.put_state(saved.params), tokens, devices)
    rule, record = calibrate(softmax(logits), card.label_names, aims)
    write_export(out, dataclasses.replace(saved, rule=rule), tokenizer_config, None, record)
    saved_as = f"The model, with threshold {rule.confidence:g}, is in {output}"
    return "\n\n".join([aligned(calibration_table(record)), calibration_verdict(record), saved_as])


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
