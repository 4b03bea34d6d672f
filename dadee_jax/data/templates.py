"""Measures how much of some texts is boilerplate, such as a form's headings or a log's lines."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dadee_jax.data.splits import evenly_spaced
from dadee_jax.data.tokens import Tokens

_SPAN, _MOST_TEXTS = 8, 1000
_FEWEST, _LEAST_SHARE = 3, 0.01  # A span is boilerplate if so many of the texts hold it.
_TEMPLATED = 0.15  # Reviews and short messages stay under half of this, and issue reports far over.


def boilerplate_share(tokens: Tokens) -> float:
    """The share of all tokens that begin a span which many of the texts repeat."""
    rows = evenly_spaced(len(tokens), _MOST_TEXTS)
    mixers = np.random.default_rng(0).integers(2**62, size=_SPAN, dtype=np.uint64)
    long = (tokens[row].astype(np.uint64) for row in rows if tokens.lengths[row] >= _SPAN)
    if not (spans := [sliding_window_view(ids, _SPAN) @ mixers for ids in long]):
        return 0.0
    keys, counts = np.unique(np.concatenate([*map(np.unique, spans)]), return_counts=True)
    common = keys[counts >= max(_FEWEST, _LEAST_SHARE * len(rows))]
    return float(np.isin(np.concatenate(spans), common).sum() / tokens.lengths[rows].sum())


def is_templated(tokens: Tokens) -> bool:
    return boilerplate_share(tokens) >= _TEMPLATED
