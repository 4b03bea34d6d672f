"""Reads and writes a run's files, whether they are local or on `gs://`."""

import contextlib
import errno
import json
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

from etils import epath

from dadee_jax.base.errors import InputError

Path: TypeAlias = epath.Path
PathLike = str | os.PathLike[str]

_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_BUCKET_PACKAGES = ("gcsfs", "aiohttp", "google")  # Their errors are not OSErrors.

# Maps a folder to a check that is called with each path in it before that path is written.
fences: dict[str, Callable[[str], None]] = {}


def resolve(path: PathLike) -> Path:
    """Returns an absolute path, which Orbax insists on."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected a path, not {path!r}.")
    text = os.fspath(path)
    return Path(text if is_remote(text) else os.path.abspath(os.path.expanduser(text)))


def is_remote(path: PathLike) -> bool:
    return os.fspath(path).startswith("gs://")


def is_failure(error: BaseException) -> bool:
    """Returns whether a disk or a bucket raised this."""
    return isinstance(error, OSError) or type(error).__module__.split(".")[0] in _BUCKET_PACKAGES


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_bytes(path: Path, content: bytes) -> None:
    """A reader sees the old content or the new, never a part."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if is_remote(path):  # An object appears whole or not at all.
            path.write_bytes(content)
            return
        with replacing(path) as partial, open(partial, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())  # Otherwise a power cut could leave an empty file in place.


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def write_files(files: Mapping[Path, Any]) -> None:
    """Writes the files in order: bytes as they are, and anything else as JSON."""
    for path, content in files.items():
        (write_bytes if isinstance(content, bytes) else write_json)(path, content)


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_text())
    except FileNotFoundError:
        raise InputError(f"{path} is missing.") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is damaged or unreadable: {error}") from error


def remove(path: Path) -> None:
    """Removes a file or a folder, if it is there."""
    with writing(path):
        if path.is_dir():
            path.rmtree()
        else:
            path.unlink(missing_ok=True)


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[str]:
    """Yields a local name to write to. That file replaces `path` if the block succeeds."""
    folder, name = os.path.split(os.fspath(path))
    partial = os.path.join(folder, f".{name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        if os.path.isfile(path):  # The old file may be private, so the new one starts private.
            os.close(os.open(partial, os.O_CREAT | os.O_WRONLY, 0o600))
        yield partial
        with contextlib.suppress(OSError):  # There may be no old file.
            shutil.copymode(path, partial)
        os.replace(partial, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(partial)


def finished_name(name: str) -> str:
    """Returns the name that a partial file was to get. Any other stays as it is."""
    return re.sub(r"^\.(.+)\.[0-9a-f]{8}\.partial$", r"\1", name)


@contextlib.contextmanager
def writing(path: PathLike) -> Iterator[None]:
    """Turns a full disk or a refused write into a message."""
    try:
        for folder, check in list(fences.items()):
            if os.fspath(path).startswith(f"{folder}/"):
                check(os.fspath(path))
        yield
    except InputError:
        raise
    except Exception as error:
        # TensorStore reports system errors as ValueError, with the cause only in the text.
        if any(os.strerror(code) in str(error) for code in _FULL):
            raise InputError(
                f"No space left to write {path}. What was written before is intact: "
                "free some space and run the same command again."
            ) from error
        if is_failure(error):
            reason = getattr(error, "strerror", None) or error
            raise InputError(f"Cannot write {path}: {reason}.") from error
        raise
