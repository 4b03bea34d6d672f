"""`dadee calibrate`: an export whose threshold comes from new unlabelled text."""

import logging

import numpy as np

from dadee_jax.api import read_classifier
from dadee_jax.base import storage
from dadee_jax.base.errors import InputError
from dadee_jax.base.tables import draw_table
from dadee_jax.commands.export_run import empty_destination, write_export
from dadee_jax.commands.inputs import InputFile, all_rows, once_each
from dadee_jax.data import splits
from dadee_jax.data.parts import Part, listed
from dadee_jax.exits.calibration import calibrate_policy, check_exit_settings, texts_to_calibrate
from dadee_jax.exits.rules import FULL_DEPTH, ExitPolicy, rule_to_json
from dadee_jax.reports.summary import calibration_table, calibration_verdict, rule_name
from dadee_jax.run_folder.layout import RunFolder
from dadee_jax.run_folder.opening import opened
from dadee_jax.settings import ExitSettings

_log = logging.getLogger(__name__)


def calibrate_run(
    run: str, stage: str | None, file: InputFile, aim: ExitSettings, output: str
) -> str:
    """Returns what to tell the user."""
    out = empty_destination(output)
    with opened(run) as (folder, inside):
        part = once_each(all_rows(file.open(folder)))
        saved = read_classifier(folder, inside, stage)
        tokenizer_config = storage.read_json(folder.tokenizer_config)
        unseen, texts = _unseen(folder, part), part.inventory
    config, needed = saved.model_config, texts_to_calibrate(aim)
    check_exit_settings(aim, config, "--")
    limit = aim.max_calibration_examples
    rows = splits.sample_by_turns(unseen, texts.hashes, texts.domains, limit, seed=0)
    tokens = saved.tokenize(Part(texts, rows))
    counts = np.bincount(tokens.domains, minlength=len(config.paths))
    is_set = counts >= (needed if config.domains else 0)  # Any other domain keeps its threshold.
    if not is_set.any():
        raise InputError(f"No domain has the {needed} new texts that this tolerance needs.")
    if kept := [config.domains[index] for index in np.flatnonzero(~is_set)]:
        _log.warning("With too few texts here, these keep their thresholds: %s.", listed(kept))
    old = saved.rule if isinstance(saved.rule, ExitPolicy) else FULL_DEPTH
    policy, record = calibrate_policy(config, old, is_set.nonzero()[0], tokens, saved.outputs, aim)
    write_export(out, saved.with_rule(policy), tokenizer_config, None, record)
    saved_as = f"The model, which leaves at {rule_name(rule_to_json(policy))}, is in {output}"
    return f"{draw_table(calibration_table(record))}\n\n{calibration_verdict(record)}\n\n{saved_as}"


def _unseen(folder: RunFolder, part: Part) -> np.ndarray:
    """The rows that took no part in training. On the others, the exits agree too well."""
    texts = part.inventory
    if (hashes := folder.read_hashes(folder.seen_texts)) is None:
        _log.warning(
            "This model does not record which texts it trained on. The result holds only if "
            "%s has none of them.",
            texts.name,
        )
        return part.rows
    seen = np.isin(part.hashes, hashes)
    if seen.all():
        raise InputError(f"The model trained on every text of {texts.name}. Give it new ones.")
    if seen.any():
        _log.warning("Left out %d texts of %s that the model trained on.", seen.sum(), texts.name)
    return part.rows[~seen]
