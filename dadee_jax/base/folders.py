"""Locates this machine's caches."""

import os
from pathlib import Path


def cache_folder(name: str) -> Path:
    """Returns a private folder, since compiled programs run as code and features reveal texts."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dadee_jax" / name
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
