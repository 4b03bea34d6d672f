"""Where this machine keeps what can be computed again."""

import os
from pathlib import Path


def cache_folder(name: str) -> Path:
    """Private to the user: compiled programs are run as code, and features reveal their texts."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dadee_jax" / name
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
