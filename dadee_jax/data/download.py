"""Fetches a file, or some members of a zip, and checks its SHA-256."""

import os
import tempfile
from pathlib import Path
from typing import NamedTuple

from dadee_jax.base import storage
from dadee_jax.base.errors import InputError


class Remote(NamedTuple):
    url: str
    sha256: str
    members: tuple[str, ...] = ()  # These files are unpacked if it is a zip.


def fetch(remote: Remote, destination: Path) -> None:
    """`destination` is the file to write, or for a zip the folder to unpack in."""
    folder = destination if remote.members else destination.parent
    with storage.writing(destination):
        folder.mkdir(parents=True, exist_ok=True)
        # Files are moved in when whole, so that a kill leaves no half of one to be read later.
        with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
            _download(remote, scratch, destination)
            for name in remote.members or [destination.name]:
                if not Path(scratch, name).exists():
                    raise InputError(f"{remote.url} does not hold {name}.")
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                os.replace(Path(scratch, name), folder / name)


def _download(remote: Remote, scratch: str, destination: Path) -> None:
    import pooch  # It is imported late, because most commands download nothing.
    import requests

    pooch.get_logger().setLevel("ERROR")
    action = "unpack it in" if remote.members else "save it as"
    advice = f"Get it another way and {action} {destination}, or set data_dir."
    unzip = pooch.Unzip(remote.members, extract_dir=".") if remote.members else None
    try:
        pooch.retrieve(*remote[:2], destination.name, scratch, unzip, progressbar=True)
    except requests.RequestException as error:
        raise InputError(f"Cannot download {remote.url} ({error}). {advice}") from error
    except ValueError as error:
        raise InputError(
            f"{remote.url} arrived with the wrong checksum, and was not kept. {advice}"
        ) from error
