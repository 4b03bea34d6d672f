"""Finds a backbone's files: in a folder, in the hub's cache, or else on the hub."""

import contextlib
import functools
import hashlib
from pathlib import Path
from typing import Any

from dadee_jax.base.errors import InputError

_ANSWER_SECONDS = 10


def folder_with(name: str, *files: str) -> Path:
    """Returns a local folder that holds those of `files` which the backbone has.

    `name` is a folder, or a hub name with any `@revision`. What is cached is used as it is.
    """
    from huggingface_hub import errors, snapshot_download

    if (local := Path(name).expanduser()).is_dir():
        return local
    repo, _, revision = name.partition("@")
    if revision and Path(repo).expanduser().is_dir():
        raise InputError(f"model.revision is for a hub name, and {repo} is a folder.")
    if repo.startswith((".", "/", "~")) or repo.count("/") > 1 or local.exists():
        raise InputError(f"model.name is {repo!r}, which is neither a folder nor a hub name.")
    fetch = functools.partial(
        snapshot_download, repo, revision=revision or None, allow_patterns=list(files)
    )
    cached = None
    with contextlib.suppress(errors.LocalEntryNotFoundError):
        cached = Path(fetch(local_files_only=True))
    if cached and ((cached / files[0]).is_file() or _is_listed(repo, revision)):
        return cached
    if reason := _why_unreachable(repo, revision):
        raise InputError(
            f"Cannot reach the Hugging Face hub ({reason}), and {files[0]} of {name} is not "
            "cached. Connect, or set model.name to a folder that holds the backbone."
        )
    return Path(fetch(tqdm_class=_delayed_bar()))


def _is_listed(repo: str, revision: str) -> bool:
    """Returns whether the cache lists all the backbone's files, so an absent one does not exist."""
    from huggingface_hub import errors, get_cached_repo_tree

    try:
        return bool(get_cached_repo_tree(repo, revision=revision or None))
    except errors.CachedRepoTreeNotFoundError:
        return False


def _why_unreachable(repo: str, revision: str) -> str | None:
    """Asks the hub once. A download would retry many times, and then report a missing file."""
    from huggingface_hub import errors, model_info

    try:
        model_info(repo, revision=revision or None, timeout=_ANSWER_SECONDS)
    except errors.RevisionNotFoundError:
        raise InputError(f"The backbone {repo} has no revision {revision!r}.") from None
    except errors.HfHubHTTPError as error:
        if (status := error.response.status_code) in (401, 403, 404):
            raise InputError(
                f"model.name is {repo!r}, which is no folder, and the hub gives no such model "
                f"(status {status}). A private or gated one needs HF_TOKEN."
            ) from None
        return f"status {status}"
    except Exception as error:  # Which HTTP library raises depends on the hub's version.
        return str(error).strip().partition("\n")[0] or type(error).__name__
    return None


def _delayed_bar() -> Any:
    from huggingface_hub.utils import tqdm

    class Delayed(tqdm):  # Small files need no progress bar.
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"delay": 1, "disable": None})

    return Delayed


def weights_digest(name: str) -> str | None:
    """A hash of the backbone's weight files, or None if they are not on this machine."""
    from huggingface_hub import snapshot_download

    if not (folder := Path(name).expanduser()).is_dir():
        repo, _, revision = name.partition("@")
        try:
            folder = Path(
                snapshot_download(
                    repo,
                    revision=revision or None,
                    local_files_only=True,
                    allow_patterns="model*.safetensors",
                )
            )
        except (OSError, ValueError):
            return None
    digest = hashlib.sha256()
    for path in (paths := sorted(folder.glob("model*.safetensors"))):
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()[:16] if paths else None
