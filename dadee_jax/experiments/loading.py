"""Opens a saved model, wherever in or around a run's folder the user points."""

import contextlib
import dataclasses
import logging
import pathlib
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

from dadee_jax import storage
from dadee_jax.data.formats.decoding import check_expansion
from dadee_jax.data.tokens import TextEncoder
from dadee_jax.errors import InputError
from dadee_jax.experiments.folder import ModelCard, RunFolder
from dadee_jax.experiments.hierarchy_folder import read_language_model
from dadee_jax.inference.compile_cache import enable_compile_cache
from dadee_jax.inference.predictor import Predictor
from dadee_jax.inference.rules import FULL_DEPTH, StoredRule, rule_from_json
from dadee_jax.models.classifier import Params
from dadee_jax.models.exported import read_exported
from dadee_jax.training.checkpoints import load_weights
from dadee_jax.training.devices import Devices

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Saved:
    card: ModelCard
    stage: str
    params: Params
    text_encoder: TextEncoder
    rule: StoredRule


def load(path: storage.PathLike, stage: str | None = None) -> Any:
    """The model in a run's folder, an export, or a zip of either.

    `stage="source"` gives the model before adaptation. The default is the last that finished.
    """
    with opened(path) as (folder, inside):
        if folder.read_manifest().get("task") == "hierarchy":
            if stage is not None:
                raise InputError(f"{folder.path} is a hierarchy run, which has no stage to choose.")
            return read_language_model(folder)
        return predictor(read_saved(folder, inside, stage))


def predictor(saved: Saved) -> Predictor:
    enable_compile_cache()
    card = saved.card
    return Predictor(
        card.classifier(),
        saved.params,
        saved.text_encoder,
        card.label_names,
        saved.rule,
        card.pairs,
    )


def read_saved(folder: RunFolder, inside: tuple[str, ...], stage: str | None) -> Saved:
    """`inside` is where in the folder the user pointed, which may name a stage and a step."""
    if stage not in (None, "source", "adapt"):
        raise InputError(f"stage must be 'source' or 'adapt', not {stage!r}.")
    manifest = folder.read_manifest()
    card = folder.read_card()
    rule: StoredRule
    match inside:
        case ("checkpoints", "source" | "adapt" as named, "progress", step, *_):
            stage, params, rule = named, _step_weights(folder, named, step), FULL_DEPTH
        case ("checkpoints", "source" | "adapt" as named, *_):
            stage, params, rule = _finished_stage(folder, manifest, stage or named)
        case _:
            stage, params, rule = _finished_stage(folder, manifest, stage)
    return Saved(card, stage, params, folder.read_text_encoder(card), rule)


@contextlib.contextmanager
def opened(path: storage.PathLike) -> Iterator[tuple[RunFolder, tuple[str, ...]]]:
    """The run's folder that `path` is, is in or is a zip of, and the way from there to `path`."""
    given = storage.resolve(path)
    if not given.exists():
        raise InputError(f"There is no run at {given}.")
    if given.suffix == ".zip" and not given.is_dir():
        with tempfile.TemporaryDirectory() as scratch:
            yield _unzip(given, pathlib.Path(scratch)), ()
        return
    for depth, around in enumerate([given, *given.parents][:6]):
        inside = given.parts[len(given.parts) - depth :]
        if (
            inside[:1] in ((), ("checkpoints",))
            and around.is_dir()
            and RunFolder(around).manifest.exists()
        ):
            yield RunFolder(around), inside
            return
    if given.is_dir() and any(
        (given / name).exists() for name in ("_CHECKPOINT_METADATA", "_METADATA")
    ):
        raise InputError(
            f"{given} is a bare Orbax checkpoint. A prediction also needs run.json, model.json, "
            "tokenizer.json and exit_rule.json: copy the run's whole folder."
        )
    raise InputError(
        f"{given} is not a run's folder, an export or a zip of one: it has no run.json."
    )


def _finished_stage(
    folder: RunFolder, manifest: dict[str, Any], stage: str | None
) -> tuple[str, Params, StoredRule]:
    if exported := manifest.get("exported_stage"):
        if stage not in (None, exported):
            raise InputError(f"{folder.path} is an export of the {exported} stage alone.")
        params = read_exported(folder.path, folder.read_card().classifier())
        return exported, params, rule_from_json(storage.read_json(folder.exit_rule)[exported])
    done = manifest["stages"]
    stage = stage or ("adapt" if "adapt" in done else "source")
    if stage not in done:
        raise InputError(
            f"{folder.path} has not finished its {stage} stage. Run its command again to resume, "
            f"or load one of the steps under {folder.progress(stage)}, if there are any yet."
        )
    params = load_weights(folder.weights(stage), Devices.local())
    if "exit" in done:
        return stage, params, rule_from_json(storage.read_json(folder.exit_rule)[stage])
    _log.warning(
        "%s is unfinished. This is its %s model, at full depth: no threshold is chosen yet.",
        *(folder.path, stage),
    )
    return stage, params, FULL_DEPTH


def _step_weights(folder: RunFolder, stage: str, step: str) -> Params:
    state = load_weights(folder.progress(stage) / step / "state", Devices.local())["current"]
    if "generator" not in state:
        return {part: state.get("learner", state)["params"][part] for part in ("encoder", "exits")}
    exits = load_weights(folder.weights("source"), Devices.local())["exits"]
    return {"encoder": state["generator"]["params"], "exits": exits}


def _unzip(path: storage.Path, scratch: pathlib.Path) -> RunFolder:
    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:
            if not storage.is_remote(path):
                check_expansion(pathlib.Path(path), sum(x.file_size for x in archive.infolist()))
            with storage.writing(scratch):
                archive.extractall(scratch)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"{path} is not a readable zip: {error}.") from error
    runs = [found.parent for found in scratch.rglob("run.json")]
    if len(runs) != 1:
        raise InputError(f"{path} holds {len(runs)} folders with a run.json, and should hold one.")
    return RunFolder(runs[0])
