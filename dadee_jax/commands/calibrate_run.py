"""`dadee calibrate`: an export whose threshold comes from new unlabelled text."""

import logging

import numpy as np

from dadee_jax.api import read_classifier
from dadee_jax.base import storage
from dadee_jax.base.errors import InputError
from dadee_jax.base.tables import draw_table, listed
from dadee_jax.commands.export_run import empty_destination, write_export
from dadee_jax.commands.inputs import InputFile, all_rows, once_each, unseen
from dadee_jax.data import splits
from dadee_jax.data.families import is_first_of_family
from dadee_jax.data.parts import Part
from dadee_jax.exits.calibration import calibrate_policy, check_exit_settings, texts_to_calibrate
from dadee_jax.exits.rules import FULL_DEPTH, ExitPolicy, rule_to_json
from dadee_jax.exits.scores import find_score
from dadee_jax.reports.summary import calibration_table, calibration_verdict, rule_name
from dadee_jax.run_folder.opening import opened
from dadee_jax.settings import ExitSettings

_log = logging.getLogger(__name__)


def calibrate_run(
    run: str, stage: str | None, file: InputFile, aim: ExitSettings, output: str
) -> str:
    """Returns what to tell the user."""
    out = empty_destination(output)
    with opened(run) as (folder, inside):
        if folder.promise.exists():
            raise InputError(
                f"{folder.path} has a promise, which another threshold would break. Calibrate the "
                "model that it came from, and then promise again."
            )
        part = once_each(all_rows(file.open(folder)))
        saved = read_classifier(folder, inside, stage)
        tokenizer_config = storage.read_json(folder.tokenizer_config)
        new, texts = unseen(folder, part).rows, part.inventory
    config, needed = saved.model_config, texts_to_calibrate(aim)
    check_exit_settings(aim, config, "--")
    limit = aim.max_calibration_examples
    rows = splits.sample_by_turns(new, texts.hashes, texts.domains, limit, seed=0)
    tokens = saved.tokenize(Part(texts, rows))
    tokens = tokens.subset(is_first_of_family(tokens))
    counts = np.bincount(tokens.domains, minlength=len(config.paths))
    is_set = counts >= (needed if config.domains else 0)  # Any other domain keeps its threshold.
    if not is_set.any():
        raise InputError(f"No domain has the {needed} new texts that this tolerance needs.")
    old = saved.rule if isinstance(saved.rule, ExitPolicy) else FULL_DEPTH
    if aim.rule and (score := find_score(aim.rule)) != old.score:
        old = ExitPolicy.of(
            1, score=score
        )  # Thresholds on another score mean nothing for this one.
    if kept := [config.domains[index] for index in np.flatnonzero(~is_set)]:
        outcome = "keep their thresholds" if old == saved.rule else "run at full depth"
        _log.warning("With too few texts here, these %s: %s.", outcome, listed(kept))
    policy, record = calibrate_policy(config, old, is_set.nonzero()[0], tokens, saved.outputs, aim)
    write_export(out, saved.with_rule(policy, record), tokenizer_config)
    saved_as = f"The model, which leaves at {rule_name(rule_to_json(policy))}, is in {output}"
    return f"{draw_table(calibration_table(record))}\n\n{calibration_verdict(record)}\n\n{saved_as}"
