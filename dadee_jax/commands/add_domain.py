"""`dadee add-domain`: an export with one more domain, from that domain's unlabelled text."""

import dataclasses
from collections import Counter
from typing import Any

import numpy as np

from dadee_jax.api import read_classifier
from dadee_jax.base import storage
from dadee_jax.base.errors import InputError
from dadee_jax.commands.export_run import empty_destination, write_export
from dadee_jax.commands.inputs import InputFile, all_rows
from dadee_jax.data import splits
from dadee_jax.data.labels import label_key, tidy_label
from dadee_jax.data.tokens import Tokens
from dadee_jax.engine.loading import SavedModel
from dadee_jax.exits.calibration import calibrate_domain
from dadee_jax.exits.rules import Thresholds, thresholds_of
from dadee_jax.fitting.pairings import DEFAULTS
from dadee_jax.fitting.probe_domains import with_mixture
from dadee_jax.run_folder.layout import RunFolder
from dadee_jax.run_folder.opening import opened
from dadee_jax.settings import ExitSettings

_EXIT = ExitSettings(tolerance=DEFAULTS.tolerance, saving_kept=DEFAULTS.saving_kept)
_KIN_NAMED = 3


def add_domain(run: str, file: InputFile, name: str, output: str) -> str:
    """Returns what to tell the user."""
    out, name = empty_destination(output), tidy_label(name)
    with opened(run) as (folder, inside):
        _check(folder, name)
        dataset = dataclasses.replace(file.open(folder), domain_column=None)
        found, rows = all_rows(dataset)
        saved = read_classifier(folder, inside, None)
        tokenizer_config, records = storage.read_json(folder.tokenizer_config), _records(folder)
    assert isinstance(saved, SavedModel)
    earlier = next(iter(records.values()), None)
    aim = (
        {"tolerance": earlier["tolerance"], "speedup": earlier["speedup_wanted"]} if earlier else {}
    )
    rows = splits.sample(rows, found.hashes, _EXIT.max_calibration_examples, 0)
    tokens = saved.text_tokenizer.encode(x.texts for x in found.select(rows))
    grown, votes, record = attached(saved, name, tokens, dataclasses.replace(_EXIT, **aim))
    write_export(out, grown, tokenizer_config, None, {"domains": records | {name: record}})
    kin = ", ".join(f"{x!r} {n / len(tokens):.0%}" for x, n in votes.most_common(_KIN_NAMED))
    speed = (
        f"Its threshold of {record['threshold']:g} changed {record['disagreement']:.1%} of the "
        f"full model's answers in {record['speedup']:.2f}x fewer layers."
    )
    if record["tolerance"] and len(tokens) < (needed := record["texts_needed"]):
        speed = f"A threshold needs {needed} texts, so none of this domain will leave early."
    return (
        f"{name!r} takes its exits from the domains that its {len(tokens):,} texts resemble: "
        f"{kin}.\n{speed}\nWithout labels, its accuracy is unknown. The model is in {output}"
    )


def attached(
    saved: SavedModel, name: str, tokens: Tokens, exit_settings: ExitSettings
) -> tuple[SavedModel, Counter[str], dict[str, Any]]:
    """The new model, the texts' votes for the older domains, and the new threshold's record.

    No exit trains on the texts, so all of them can calibrate.
    """
    config, router, count = saved.model_config, saved.router, len(saved.model_config.domains)
    assert config.tree is not None and router is not None
    votes = np.bincount(router.route(tokens), minlength=count)
    tree = config.tree.with_leaf(name, config.tree.leaf_of(config.domains[votes.argmax()]))
    grown = dataclasses.replace(
        saved,
        model_config=dataclasses.replace(config, domains=[*config.domains, name], tree=tree),
        params=with_mixture(saved.params, votes / votes.sum()),
        router=router.with_domain(tokens),
    )
    probabilities = grown.outputs(tokens.in_domains(np.full(len(tokens), count))).probabilities
    threshold, record = calibrate_domain(probabilities, 0, config.label_names, exit_settings)
    rule = Thresholds((*thresholds_of(saved.rule, count), threshold))
    by_name = +Counter(dict(zip(config.domains, votes.tolist(), strict=True)))
    return dataclasses.replace(grown, rule=rule), by_name, record


def _check(folder: RunFolder, name: str) -> None:
    if not (domains := folder.read_model_config().domains):
        raise InputError(f"{folder.path} has no domains. Train a run with --domain-column.")
    if "onnx" in folder.read_manifest():
        raise InputError(f"{folder.path} is an ONNX export. Add to its run, and export that.")
    if not name or label_key(name) in map(label_key, domains):
        raise InputError(f"--name must be a new name, and {name!r} is not.")


def _records(folder: RunFolder) -> dict[str, Any]:
    """Of the older domains' thresholds, which stay as they are."""
    if folder.calibration.exists():
        return dict(storage.read_json(folder.calibration)["domains"])
    stage = folder.read_manifest().get("stages", {}).get("exit")
    return dict(stage["calibration"]["domains"]) if stage else {}
