"""From a config to a finished run's folder."""

import contextlib
import dataclasses
import logging
import pathlib
import tempfile
from collections.abc import Iterator
from typing import Any

import jax

from dadee_jax import storage
from dadee_jax.data.corpus import Corpus, read_corpus
from dadee_jax.errors import InputError
from dadee_jax.experiments.backbone import Backbone, prepare_backbone
from dadee_jax.experiments.folder import STAGES, RunFolder
from dadee_jax.experiments.lock import lock_workdir
from dadee_jax.experiments.stages import Stages
from dadee_jax.experiments.workdir import Workdir, inspect_workdir, on_leader
from dadee_jax.inference.calibration import texts_needed
from dadee_jax.inference.compile_cache import enable_compile_cache
from dadee_jax.methods.registry import method_options
from dadee_jax.schema import suggest
from dadee_jax.settings import Settings
from dadee_jax.training import tensorboard
from dadee_jax.training.devices import Devices, is_leader
from dadee_jax.training.metrics import MetricsLog

_log = logging.getLogger(__name__)


def run_classification(
    settings: Settings, folder: RunFolder, restart_from: str | None
) -> dict[str, Any]:
    with _opened(settings, folder, restart_from) as stages:
        if stages is None:
            return dict(storage.read_json(folder.results))
        results = stages.run()
        on_leader(storage.remove, folder.cache)  # Tokens are the user's texts.
        on_leader(storage.write_json, folder.results, results)
        return results


def train_source(settings: Settings, folder: RunFolder) -> None:
    """A run that stops after its source stage, for others to name in `source.run`."""
    with _opened(settings, folder, "adapt") as stages:  # So only the source's keys must match.
        assert stages is not None
        stages.train_source()


@contextlib.contextmanager
def _opened(
    settings: Settings, folder: RunFolder, restart_from: str | None
) -> Iterator[Stages | None]:
    """Checks everything and locks the folder. None: the run is already finished."""
    method_options(settings)
    if settings.log.tensorboard:
        tensorboard.check_installed()
    redone = stages_from(restart_from, STAGES)
    corpus = read_corpus(settings)
    _warn_if_too_few_to_calibrate(settings, corpus)
    enable_compile_cache()
    devices = Devices.everywhere(settings.sharding.parameters)
    with lock_workdir(folder.path) if is_leader() else contextlib.nullcontext():
        work = inspect_workdir(folder, settings, corpus.fingerprints(), redone)
        if work.is_finished("evaluate") and folder.results.exists():
            _log.info("%s is already finished.", folder.path)
            yield None
            return
        backbone = prepare_backbone(settings, corpus, work, devices)
        _log.info("Running on %s, in %s.", devices.describe(), folder.path)
        log = _begin(work, backbone, corpus, settings.log.tensorboard)
        with token_cache(folder) as cache:
            yield Stages(settings, corpus, backbone, work, devices, log, cache)


def stages_from(first: str | None, stages: tuple[str, ...]) -> tuple[str, ...]:
    if first is not None and first not in stages:
        raise InputError(f"Unknown stage {first!r}. {suggest(first, stages)}")
    return stages[stages.index(first) :] if first else ()


def _warn_if_too_few_to_calibrate(settings: Settings, corpus: Corpus) -> None:
    tolerance, held_out = settings.exit.tolerance, corpus.target_calibration
    if tolerance and held_out and len(held_out.rows) < (needed := texts_needed(tolerance)):
        _log.warning(
            "exit.tolerance=%g needs %d calibration texts and has %d, so no text will leave "
            "early. Add target texts, or raise exit.calibration_share.",
            *(tolerance, needed, len(held_out.rows)),
        )


def _begin(work: Workdir, backbone: Backbone, corpus: Corpus, with_board: bool) -> MetricsLog:
    """Clears the stages that are redone. The manifest says so first, in case of a kill."""
    folder, redone = work.folder, work.manifest["restarting"]

    def write() -> None:
        for path in folder.outputs(redone):
            storage.remove(path)
        storage.write_json(folder.config, work.manifest["config"])
        storage.write_json(folder.model, dataclasses.asdict(backbone.card))
        storage.write_text(folder.tokenizer, backbone.text_encoder.tokenizer.to_str())
        storage.write_json(folder.tokenizer_config, backbone.tokenizer_config)
        storage.write_bytes(folder.seen_texts, corpus.seen_hashes.astype("<u8").tobytes())

    work.save()
    on_leader(write)
    log = MetricsLog(folder.metrics, folder.tensorboard if with_board else None)
    log.discard(lambda line: line["stage"].replace("prepare", "adapt") in redone)
    work.manifest["restarting"] = []
    work.save()
    return log


@contextlib.contextmanager
def token_cache(folder: RunFolder) -> Iterator[pathlib.Path]:
    """Inside the run's folder where it can be, so that a resume finds it."""
    if storage.is_remote(folder.path) or jax.process_count() > 1:  # It must be a local file.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            yield pathlib.Path(scratch)
    else:
        yield pathlib.Path(folder.cache)
