"""Fetches a file, or some members of a zip, and checks its SHA-256."""

import hashlib
import http.client
import shutil
import tempfile
import urllib.request
import zipfile
from pathlib import Path
from typing import IO, NamedTuple

from dadee_jax import storage
from dadee_jax.errors import InputError
from dadee_jax.progress import progress_bar

_TIMEOUT_SECONDS = 30


class Remote(NamedTuple):
    url: str
    sha256: str
    members: tuple[str, ...] = ()  # Of a zip: the files to unpack.


def fetch(remote: Remote, destination: Path) -> None:
    """`destination` is the file to write, or for a zip the folder to unpack in."""
    folder = destination if remote.members else destination.parent
    with storage.writing(destination):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            _download(remote, file, destination)
            if not remote.members:
                _copy(file, destination)
                return
            with zipfile.ZipFile(file) as archive:
                for member in remote.members:
                    if member not in archive.namelist():
                        raise InputError(f"{remote.url} does not hold {member}.")
                    _copy(archive.open(member), folder / member)


def _download(remote: Remote, file: IO[bytes], destination: Path) -> None:
    digest = hashlib.sha256()
    action = "unpack it in" if remote.members else "save it as"
    advice = f"Get it another way and {action} {destination}, or set data_dir."
    try:
        with (
            urllib.request.urlopen(remote.url, timeout=_TIMEOUT_SECONDS) as response,
            progress_bar(remote.url.rpartition("/")[2], response.length, "B") as bar,
        ):
            while block := response.read(2**16):
                digest.update(block)
                file.write(block)
                bar.update(len(block))
    except (OSError, http.client.HTTPException) as error:
        reason = getattr(error, "reason", error)
        raise InputError(f"Cannot download {remote.url} ({reason}). {advice}") from error
    if digest.hexdigest() != remote.sha256:
        raise InputError(
            f"{remote.url} arrived with the wrong checksum, and was not kept. {advice}"
        )
    file.seek(0)


def _copy(source: IO[bytes], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with storage.replacing(path) as partial, open(partial, "wb") as target:
        shutil.copyfileobj(source, target)
