"""What the user knows of the target's classes: `target.class_shares`."""

import contextlib
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from dadee_jax.base.errors import InputError
from dadee_jax.data.labels import class_index

_ROUNDING = 0.02  # So that thirds may be written as 0.33.


def stated_shares(given: Any, names: list[str]) -> np.ndarray:
    """A share for each of `names`, or NaN. With several labels a text, they need not add up."""
    shares = np.full(len(names), np.nan)
    for name, value in _pairs(given):
        if not np.isnan(shares[index := class_index(str(name), names, "target.class_shares")]):
            raise _wrong(f"names {name!r} twice.")
        shares[index] = _share(name, value)
    return shares


def parse_class_shares(given: Any, names: list[str], source_counts: np.ndarray) -> np.ndarray:
    """A share for each of `names`. Those not given divide the rest as they do the source."""
    shares = stated_shares(given, names)
    missing, total = np.isnan(shares), np.nansum(shares)
    if total > 1 + _ROUNDING or (total < 1 - _ROUNDING and not missing.any()):
        raise _wrong(f"adds up to {total:g}, and should add up to 1.")
    shares[missing] = max(0, 1 - total) * source_counts[missing] / source_counts[missing].sum()
    return shares / shares.sum()


def _pairs(given: Any) -> list[tuple[Any, Any]]:
    if isinstance(given, Mapping) and given:
        return list(given.items())
    # A comma ends an entry only after a share, since a label may hold commas too.
    entry = r"\s*([^=]+)=\s*([^,=]+)(?:,|$)"
    if not isinstance(given, str) or not re.fullmatch(f"(?:{entry})+", given := given.strip()):
        raise _wrong(f"must be like spam=0.3,ham=0.7, not {given!r}.")
    return [(name.strip(), value.strip()) for name, value in re.findall(entry, given)]


def _share(name: Any, value: Any) -> float:
    text = str(value)
    with contextlib.suppress(ValueError):
        if 0 <= (share := float(text[:-1]) / 100 if text.endswith("%") else float(text)) <= 1:
            return share
    raise _wrong(f"gives {name!r} the share {value!r}. Write it from 0 to 1, or as a percentage.")


def _wrong(why: str) -> InputError:
    return InputError(f"target.class_shares {why}")
