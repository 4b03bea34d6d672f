"""Labels as people type them: `Positive ` is `positive`, and `1.0` is `1`."""

import collections
import functools
import re
import unicodedata

_WHOLE_NUMBER = re.compile(r"([+-]?\d+)[.,]0{1,2}")


@functools.lru_cache(maxsize=4096)
def tidy_label(written: str) -> str:
    label = " ".join(unicodedata.normalize("NFC", written).replace("\u200b", "").split())
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(label)) else label


def label_key(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold()


def spellings(counts: collections.Counter[str]) -> dict[str, str]:
    """For each label's key, its commonest spelling. Numbers sort as numbers."""
    names: dict[str, str] = {}
    for label, _ in counts.most_common():
        names.setdefault(label_key(label), label)
    return {key: names[key] for key in sorted(names, key=_order)}


def _order(key: str) -> tuple[int, float, str]:
    return (0, float(key), key) if re.fullmatch(r"[+-]?\d+(\.\d+)?", key) else (1, 0, key)
