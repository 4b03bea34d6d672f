"""Turns what scikit-learn's users pass, in lists, arrays or frames, into texts and labels."""

import dataclasses
import itertools
from collections.abc import Iterable, Mapping, Sequence, Set
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import column_or_1d

from dadee_jax.base.errors import InputError
from dadee_jax.data.corpus import Corpus
from dadee_jax.data.dataset import Dataset
from dadee_jax.data.examples import Text
from dadee_jax.data.labels import label_key, tidy_label
from dadee_jax.data.parts import short_digest, table_in_memory
from dadee_jax.data.weak_labels import ABSTAINS
from dadee_jax.exits.predictor import checked_texts


def texts_of(given: Any) -> list[Text]:
    if isinstance(given, str):
        raise InputError("Expected a sequence of texts, not one string.")
    if getattr(given, "ndim", 1) == 2 and given.shape[1] <= 2:
        rows = np.asarray(given, object)
        given = (rows[:, 0] if given.shape[1] == 1 else rows).tolist()
    texts = list(checked_texts(given))
    if len({type(text) for text in texts}) > 1:
        raise InputError("Some texts are pairs and some are not.")
    return texts


def labels_of(given: Any, name: str, classes: Sequence[Any] = ()) -> list[Any]:
    """With None for every kind of missing value, and a tuple for a text with several labels.

    The columns of a table without names are the `classes`, if there are as many.
    """
    if (columns := columns_of(given)) is not None:
        columns = [*classes] if columns == [*range(len(classes))] else columns
        table = np.asarray(given.toarray() if sparse.issparse(given) else given, float)
        return [None if np.isnan(x).any() else (*itertools.compress(columns, x),) for x in table]
    if isinstance(given, Iterable) and not hasattr(given, "columns"):
        given = given if isinstance(given, np.ndarray | str) else [*given]
        sizes = {len(x) if isinstance(x, list | tuple | Set) else None for x in given}
        if sizes - {None} and (sizes != {1} or isinstance(given[0], Set)):  # Or it is one column.
            return [_plain(x) if np.ndim(x) or isinstance(x, Set) else _alone(x) for x in given]
    if (values := np.asarray(given, object)).shape[1:] == (1,):
        values = column_or_1d(values, warn=True)
    if values.ndim != 1:
        raise InputError(f"{name} should be a 1d array, lists of labels, or rows of 0 and 1.")
    return [*map(_plain, values)]


def _plain(label: Any) -> Any:
    if isinstance(label, Set) or np.ndim(label):
        return tuple(map(_plain, label))
    label = label.item() if isinstance(label, np.generic) else label
    # NaN is not equal to itself, and pandas' NA gives no truth value at all.
    return label if (label == label) is True and label != "" else None


def _alone(label: Any) -> tuple[Any] | None:
    return None if (label := _plain(label)) is None else (label,)


def columns_of(given: Any) -> list[Any] | None:
    """The labels of a table of 0 and 1: its columns' names, or else their numbers."""
    try:
        table = np.asarray(given.toarray() if sparse.issparse(given) else given, float)
    except (TypeError, ValueError):
        return None
    if table.ndim != 2 or table.shape[1] < 2 or not np.isin(table[~np.isnan(table)], (0, 1)).all():
        return None
    return [*getattr(given, "columns", range(table.shape[1]))]


def flattened(labels: list[Any]) -> list[Any]:
    return [x for label in labels for x in (label if isinstance(label, tuple) else [label])]


def renamed(labels: list[Any], names: dict[Any, str]) -> list[Any]:
    return [
        [names.get(x, x) for x in y] if isinstance(y, tuple) else names.get(y, y) for y in labels
    ]


def voters_of(given: Any, count: int) -> dict[str, Any]:
    """Each voter's labels in a list, or its probabilities in an array."""
    is_frame = hasattr(given, "columns")
    if (
        is_frame
        and all(x.kind == "f" for x in given.dtypes)
        and (given.fillna(0) % 1).any(axis=None)
    ):
        given, is_frame = given[sorted(given.columns)], False  # These are probabilities.
    several = isinstance(given, Mapping) or is_frame
    voters = {}
    for key, original in (given if several else {} if given is None else {"": given}).items():
        name, answers = f"weak_labels {key}".strip(), np.asarray(original, object)
        if answers.shape[:1] != (count,):
            raise InputError(
                f"{name} must have an answer or None for each of {count:,} target texts."
            )
        is_table = answers.shape[1:] > (1,) and all(isinstance(x, Real) for x in answers.flat)
        voters[name] = answers if is_table else labels_of(original, name)
    return voters


def answers_of(voters: dict[str, Any]) -> list[Any]:
    each = (range(x.shape[1]) if isinstance(x, np.ndarray) else x for x in voters.values())
    return [x for answers in each for x in answers if tidy_label(str(x)).lower() not in ABSTAINS]


def weak_table(name: str, texts: Any, answers: Any, names: dict[Any, str], domains: Any) -> Dataset:
    if not isinstance(answers, np.ndarray):
        columns = {"answer": renamed(answers, names)}
    elif answers.shape[1:] == (len(names),):
        columns = {f"probability_{k}": x for k, x in zip(names.values(), answers.T, strict=True)}
    else:
        raise InputError(f"{name} must have a probability for each of the {len(names)} classes.")
    return table_in_memory(name, texts, None, domains, columns)


def weights_of(given: Any, count: int) -> np.ndarray:
    weights = np.ones(count) if given is None else np.asarray(given, float)
    if weights.shape != (count,) or not (np.isfinite(weights) & (weights >= 0)).all():
        raise InputError(f"sample_weight must be {count:,} numbers, none of them negative.")
    if count and not weights.any():
        raise InputError("Every sample_weight is zero.")
    return weights


def weighted(corpus: Corpus, texts: list[Text], weights: np.ndarray) -> Corpus:
    """The corpus's rows count only the texts that are not blank."""
    is_read = [all(map(str.strip, [x] if isinstance(x, str) else x)) for x in texts]
    trained = weights[is_read][corpus.source_train.rows]
    relative = (trained / trained.mean()).astype(np.float32)
    fingerprints = corpus.fingerprints | {"weights": short_digest(relative.tobytes())}
    return dataclasses.replace(corpus, sample_weights=relative, fingerprints=fingerprints)


def classes_of(labels: list[Any], known: list[Any]) -> np.ndarray:
    # The source's spelling comes first, since pandas turns 1 into 1.0 beside a missing value.
    distinct = dict.fromkeys([*labels, *(x for x in known if x is not None)])
    if any(isinstance(x, float) and not x.is_integer() for x in distinct):
        raise InputError("The labels are continuous numbers, and a classifier needs classes.")
    try:
        return np.array(sorted(distinct))
    except TypeError as error:
        raise InputError(f"The labels must be of one type: {error}.") from error


def names_of(classes: np.ndarray) -> list[str]:
    """As they print, unless a file's reader would change or merge any. Then their numbers."""
    names = [str(x) for x in classes.tolist()]
    survive = all(tidy_label(x) == x for x in names) and len({*map(label_key, names)}) == len(names)
    return names if survive else [str(number) for number in range(len(names))]
