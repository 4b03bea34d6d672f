"""Checks that a run or an export is whole. Before format version 3 they have no checksums."""

import hashlib
from collections.abc import Iterator

from dadee_jax.base import storage
from dadee_jax.base.errors import InputError
from dadee_jax.run_folder.layout import RunFolder

_WITH_WEIGHTS = ("source", "adapt", "tree", "train", "shared", "per_domain")


def checksums(folder: RunFolder, inside: storage.Path) -> dict[str, str]:
    """Returns the SHA-256 of every file under `inside`, by its path in the folder."""
    found: dict[str, str] = {}
    for path in sorted(inside.iterdir()):
        if path.is_dir():
            found |= checksums(folder, path)
        elif not path.name.startswith("_"):  # Orbax's own notes are not weights.
            found["/".join(path.parts[len(folder.path.parts) :])] = _sha256(path)
    return found


def check_weights(folder: RunFolder, stage: str | None = None) -> None:
    """Checks the weights of one stage, or of an export if `stage` is None."""
    _refuse(folder, [*_faults_of_weights(folder, stage)])


def check_export(folder: RunFolder, stage: str | None) -> str:
    """Checks an export and returns its stage, which must equal `stage` if that is given."""
    if stage not in (None, exported := folder.read_manifest()["exported_stage"]):
        raise InputError(f"{folder.path} is an export of the {exported} stage alone.")
    check_weights(folder)
    return str(exported)


def check_whole(folder: RunFolder) -> None:
    manifest = folder.read_manifest()
    stages = [x for x in manifest.get("stages", ()) if x in _WITH_WEIGHTS]
    if manifest["task"] == "hierarchy":  # Baselines that were switched off have no weights.
        stages = [x for x in stages if x in ("tree", "train") or folder.weights(x).exists()]
    faults = [*faults_of_json(folder)]
    for stage in stages if "stages" in manifest else [None]:  # An export has no stages.
        faults += _faults_of_weights(folder, stage)
    _refuse(folder, faults)


def _refuse(folder: RunFolder, faults: list[str]) -> None:
    if faults:
        raise InputError(f"{folder.path} is damaged: {'; '.join(faults)}.")


def faults_of_json(folder: RunFolder) -> Iterator[str]:
    done = folder.read_manifest().get("stages", ["source", "exit"])
    needed = [folder.model, folder.tokenizer] if done else []
    needed += [folder.exit_rule] if "exit" in done else []
    others = folder.config, folder.tokenizer_config, folder.results, folder.calibration
    for path in (*needed, *others):
        if not path.exists() and path in needed:
            yield f"{path.name} is missing"
        elif path.exists():
            try:
                content = storage.read_json(path)
            except InputError:
                content = None
            if not (content and isinstance(content, dict)):
                yield f"{path.name} is empty or cut off"


def _faults_of_weights(folder: RunFolder, stage: str | None) -> Iterator[str]:
    manifest = folder.read_manifest()
    prefix = f"checkpoints/{stage}/weights/" if stage else ""
    if stage and not (folder.weights(stage).is_dir() and any(folder.weights(stage).iterdir())):
        yield f"the checkpoint {prefix} is missing"
        return
    recorded = {k: x for k, x in manifest.get("checksums", {}).items() if k.startswith(prefix)}
    for name in recorded or ([] if stage else ["model.safetensors", "exits.safetensors"]):
        if not (folder.path / name).exists():
            yield f"{name} is missing"
        elif recorded and _sha256(folder.path / name) != recorded[name]:
            yield f"{name} differs from its checksum"


def _sha256(path: storage.Path) -> str:
    # `hashlib.file_digest` needs `readinto`, which TensorFlow's files on a bucket lack.
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**22):
            digest.update(block)
    return digest.hexdigest()
