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
from dadee_jax.data.corpus import read_corpus
from dadee_jax.errors import InputError
from dadee_jax.experiments.backbone import Backbone, prepare_backbone
from dadee_jax.experiments.folder import STAGES, RunFolder
from dadee_jax.experiments.lock import lock_workdir
from dadee_jax.experiments.stages import Stages
from dadee_jax.experiments.workdir import Workdir, inspect_workdir, on_leader
from dadee_jax.inference.compile_cache import enable_compile_cache
from dadee_jax.methods.registry import method_options
from dadee_jax.schema import suggest
from dadee_jax.settings import validate
from dadee_jax.training import tensorboard
from dadee_jax.training.devices import Devices, is_leader
from dadee_jax.training.metrics import MetricsLog

_log = logging.getLogger(__name__)


def run(config: Any, workdir: storage.PathLike, restart_from: str | None = None) -> dict[str, Any]:
    """Trains, adapts and scores a model in `workdir`, and returns what results.json holds.

    Calling it again resumes. `restart_from` redoes that stage and those after it.
    """
    settings = validate(config)
    method_options(settings)
    if settings.log.tensorboard:
        tensorboard.check_installed()
    if restart_from is not None and restart_from not in STAGES:
        raise InputError(f"Unknown stage {restart_from!r}. {suggest(restart_from, STAGES)}")
    redone = STAGES[STAGES.index(restart_from) :] if restart_from else ()
    corpus = read_corpus(settings)
    enable_compile_cache()
    folder, devices = RunFolder(workdir), Devices.everywhere(settings.sharding.parameters)
    with lock_workdir(folder.path) if is_leader() else contextlib.nullcontext():
        work = inspect_workdir(folder, settings, corpus.fingerprints(), redone)
        if work.is_finished("evaluate") and folder.results.exists():
            _log.info("%s is already finished.", folder.path)
            return dict(storage.read_json(folder.results))
        backbone = prepare_backbone(settings, corpus, work, devices)
        _log.info("Running on %s, in %s.", devices.describe(), folder.path)
        log = _begin(work, backbone, settings.log.tensorboard)
        with _token_cache(folder) as cache:
            results = Stages(settings, corpus, backbone, work, devices, log, cache).run()
        on_leader(storage.write_json, folder.results, results)
        return results


def _begin(work: Workdir, backbone: Backbone, with_board: bool) -> MetricsLog:
    """Clears the stages that are redone. The manifest says so first, in case of a kill."""
    folder, redone = work.folder, work.manifest["restarting"]

    def write() -> None:
        for path in folder.outputs(redone):
            storage.remove(path)
        storage.write_json(folder.config, work.manifest["config"])
        storage.write_json(folder.model, dataclasses.asdict(backbone.card))
        storage.write_text(folder.tokenizer, backbone.text_encoder.tokenizer.to_str())
        storage.write_json(folder.tokenizer_config, backbone.tokenizer_config)

    work.save()
    on_leader(write)
    log = MetricsLog(folder.metrics, folder.tensorboard if with_board else None)
    log.discard(lambda line: line["stage"] in redone)
    work.manifest["restarting"] = []
    work.save()
    return log


@contextlib.contextmanager
def _token_cache(folder: RunFolder) -> Iterator[pathlib.Path]:
    """Kept for a resume, and gone from a finished run, since tokens are the user's texts."""
    if storage.is_remote(folder.path) or jax.process_count() > 1:  # It must be a local file.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            yield pathlib.Path(scratch)
    else:
        yield pathlib.Path(folder.cache)
    on_leader(storage.remove, folder.cache)
