"""From a classifier's settings to a finished run's folder."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator
from typing import Any

from dadee_jax.base import storage
from dadee_jax.data.corpus import Corpus, read_corpus
from dadee_jax.engine.compile_cache import enable_compile_cache
from dadee_jax.engine.devices import Devices
from dadee_jax.exits.calibration import texts_to_calibrate
from dadee_jax.fitting.backbone import prepare_backbone
from dadee_jax.fitting.fit import Stages
from dadee_jax.fitting.passes import Passes
from dadee_jax.fitting.registry import (
    check_supported,
    find_method,
    model_spec,
    resolved_config,
    stage_versions,
    with_method_defaults,
)
from dadee_jax.run_folder.layout import STAGES, RunFolder
from dadee_jax.run_folder.provenance import classification_changes
from dadee_jax.run_folder.tensors import tensor_bytes
from dadee_jax.settings import Settings, validate
from dadee_jax.training import tensorboard
from dadee_jax.training.workdir import RunSpec, claimed, stages_from

_log = logging.getLogger(__name__)


def run_classification(
    settings: Settings, folder: RunFolder, restart_from: str | None, passes: Passes | None = None
) -> dict[str, Any]:
    with _opened(settings, folder, restart_from, passes or Passes()) as stages:
        return dict(storage.read_json(folder.results)) if stages is None else stages.run()


def train_source(settings: Settings, folder: RunFolder) -> None:
    """A run that stops after its source stage, for others to name in `source.run`."""
    # Restarting from "adapt" means that only the source's keys must match.
    with _opened(settings, folder, "adapt", Passes()) as stages:
        assert stages is not None
        stages.train_source()


def corpus_for(settings: Settings) -> Corpus:
    """The run's data, split as its method needs."""
    check_supported(settings := with_method_defaults(settings))
    if find_method(settings.method).fit is None:
        return read_corpus(settings)
    return read_corpus(settings, texts_to_calibrate(settings.exit))


@contextlib.contextmanager
def _opened(
    settings: Settings, folder: RunFolder, restart_from: str | None, passes: Passes
) -> Iterator[Stages | None]:
    """Checks everything and locks the folder. None: the run is already finished."""
    began = folder.read_manifest().get("config") if folder.manifest.exists() else None
    settings = with_method_defaults(_as_it_began(settings, began, restart_from))
    if settings.log.tensorboard:
        tensorboard.check_installed()
    redone = stages_from(restart_from, STAGES)
    corpus = corpus_for(settings)
    if not corpus.domain_names:
        _warn_if_too_few_to_calibrate(settings, corpus)
    if settings.exit.calibrates and settings.exit.thresholds != Settings.exit.thresholds:
        _log.warning(
            "exit.thresholds will not choose the threshold, since the run calibrates one. "
            "probe always does, and dadee_plus unless method_options.calibrates is false."
        )
    enable_compile_cache()
    devices = Devices.everywhere(settings.sharding.parameters)
    with claimed(
        folder, _run_spec(settings, corpus, _lacks_schedule(began, restart_from)), redone
    ) as work:
        if work is None:
            yield None
            return
        backbone = prepare_backbone(settings, corpus, work, devices)
        _log.info("Running on %s, in %s.", devices.describe(), folder.path)
        files = {
            folder.model: dataclasses.asdict(backbone.model_config),
            folder.tokenizer: backbone.text_tokenizer.backend.to_str().encode(),
            folder.tokenizer_config: backbone.tokenizer_config,
            folder.seen_texts: corpus.seen_hashes.astype("<u8").tobytes(),
        }
        if backbone.router:
            files[folder.router] = tensor_bytes(dataclasses.asdict(backbone.router))
        if corpus.few_labels:
            files[folder.labelled_texts] = corpus.few_labels.hashes.astype("<u8").tobytes()
        log = work.begin(files, settings.log.tensorboard)
        with work.token_cache() as cache:
            yield Stages(settings, corpus, backbone, work, devices, log, cache, passes)


def _as_it_began(
    settings: Settings, began: dict[str, Any] | None, restart_from: str | None
) -> Settings:
    """A preset's guard and schedule are for new runs. One that began without them stays so."""
    train, adapt = settings.train, settings.adapt
    if began is not None and adapt.default_guard:
        old = began.get("adapt", {})
        had_guard = bool(old.get("default_guard") or old.get("guard"))
        adapt = dataclasses.replace(adapt, default_guard=had_guard)
    if _lacks_schedule(began, restart_from) and train.schedule != "constant":
        _log.info("This run keeps the constant rate that it began with.")
        train = dataclasses.replace(train, schedule="constant")
    return dataclasses.replace(settings, train=train, adapt=adapt)


def _lacks_schedule(began: dict[str, Any] | None, restart_from: str | None) -> bool:
    """Whether the run is older than `train.schedule`, and keeps its source model."""
    if began is None or restart_from == "source":
        return False
    return "schedule" not in began.get("train", {})


def _run_spec(settings: Settings, corpus: Corpus, lacks_schedule: bool) -> RunSpec:
    data = corpus.fingerprints()

    def inputs(settings: Settings, data: dict[str, str]) -> dict[str, Any]:
        model = {f"the method's {key}": x for key, x in model_spec(settings)._asdict().items()}
        return resolved_config(settings) | {"data": data} | model

    def changes(stored: dict[str, Any]) -> dict[str, list[str]]:
        # Validating again gives keys that are newer than the folder their defaults.
        old = inputs(validate(stored["config"]), stored["data"])
        return classification_changes(old, inputs(settings, data))

    config = resolved_config(settings)
    if lacks_schedule:  # So that the next resume knows it too.
        del config["train"]["schedule"]
    return RunSpec("classification", STAGES, config, data, changes, stage_versions(settings))


def _warn_if_too_few_to_calibrate(settings: Settings, corpus: Corpus) -> None:
    tolerance, held_out = settings.exit.tolerance, corpus.target_calibration
    if settings.exit.calibrates and held_out is None and settings.target.path:
        _log.warning(
            "There are too few target texts to keep some for calibration. The threshold will come "
            "from source texts, and promises nothing on the target."
        )
    if (
        tolerance
        and held_out
        and len(held_out.rows) < (needed := texts_to_calibrate(settings.exit))
    ):
        _log.warning(
            "exit.tolerance=%g needs %d calibration texts and has %d, so no text will leave "
            "early. Add target texts, or raise exit.calibration_share.",
            *(tolerance, needed, len(held_out.rows)),
        )
