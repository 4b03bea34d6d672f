"""Shows progress bars on stderr."""

import functools
import logging
import sys
from collections.abc import Collection, Iterator
from typing import Any, TypeVar

from tqdm import tqdm

T = TypeVar("T")


class _LogLines(tqdm):
    """Suits a log file: it prints a whole line now and then, and never moves the cursor."""

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if msg is None:
            print(self, file=sys.stderr, flush=True)
        return False


def progress_bar(name: str, total: int | None, unit: str, done: int = 0) -> Any:
    """Shows time left, unless the `dadee_jax` logger is set above INFO."""
    kind: Any = functools.partial(_LogLines, ncols=0, mininterval=10, delay=10, leave=False)
    if sys.stderr.isatty() or "ipykernel" in sys.modules:
        kind = functools.partial(tqdm, dynamic_ncols=True, mininterval=0.2, delay=0.5)
    quiet = logging.getLogger("dadee_jax").level > logging.INFO
    return kind(
        desc=name, total=total, initial=done, unit=unit, unit_scale=unit == "B", disable=quiet
    )


def tracked(items: Collection[T], name: str, unit: str) -> Iterator[T]:
    """Yields the items under a bar, which goes away at the end."""
    with progress_bar(name, len(items), unit) as bar:
        bar.leave = False
        for item in items:
            yield item
            bar.update()
