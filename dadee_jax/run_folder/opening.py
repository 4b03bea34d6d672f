"""Finds a run's folder, wherever in or around it the user points."""

import contextlib
import pathlib
import tempfile
import zipfile
import zlib
from collections.abc import Iterator

from dadee_jax.base import storage
from dadee_jax.base.errors import InputError
from dadee_jax.data.formats.decoding import check_expansion
from dadee_jax.run_folder.layout import RunFolder


@contextlib.contextmanager
def opened(path: storage.PathLike) -> Iterator[tuple[RunFolder, tuple[str, ...]]]:
    """Yields the run's folder that `path` is, is in or is a zip of, and `path` relative to it."""
    given = storage.resolve(path)
    if not given.exists():
        raise InputError(f"There is no run at {given}.")
    if given.suffix == ".zip" and not given.is_dir():
        with tempfile.TemporaryDirectory() as scratch:
            yield _unzip(given, pathlib.Path(scratch)), ()
        return
    for depth, around in enumerate([given, *given.parents][:6]):
        inside = given.parts[len(given.parts) - depth :]
        is_allowed = not inside or inside[0] == "checkpoints"
        if is_allowed and around.is_dir() and RunFolder(around).manifest.exists():
            yield RunFolder(around), inside
            return
    if given.is_dir() and any((given / x).exists() for x in ("_CHECKPOINT_METADATA", "_METADATA")):
        raise InputError(
            f"{given} is a bare Orbax checkpoint. A prediction also needs run.json, model.json, "
            "tokenizer.json and exit_rule.json: copy the run's whole folder."
        )
    raise InputError(
        f"{given} is not a run's folder, an export or a zip of one: it has no run.json."
    )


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
