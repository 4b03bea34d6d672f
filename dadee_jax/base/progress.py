"""Progress bars, on stderr."""

import logging
import sys
from typing import Any

from tqdm import tqdm


def progress_bar(name: str, total: int | None, unit: str, done: int = 0) -> Any:
    """Shows time left, unless the `dadee_jax` logger is set above INFO."""
    return tqdm(
        desc=name,
        total=total,
        initial=done,
        unit=unit,
        unit_scale=unit == "B",
        dynamic_ncols=True,
        delay=0.5,
        mininterval=0.2 if sys.stderr.isatty() else 10,  # A log file needs few updates.
        disable=logging.getLogger("dadee_jax").level > logging.INFO,
    )
