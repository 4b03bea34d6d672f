"""Finds a table's text and label columns where that is unambiguous, and asks otherwise."""

import dataclasses
import itertools
import re
import statistics
from collections.abc import Iterable
from typing import Literal

from dadee_jax.base.errors import InputError
from dadee_jax.data import names
from dadee_jax.data.dataset import Columns
from dadee_jax.data.formats.table import Table, cell_text, is_blank
from dadee_jax.data.names import name_key, word_count
from dadee_jax.settings import Reading

_SAMPLE = 500
_ROW_NUMBERS = re.compile(r"index|idx|id|unnamed\d+|indexlevel\d+")

Sample = dict[str, list[str]]  # Each column's first non-empty values.


@dataclasses.dataclass(frozen=True)
class Request:
    """What a caller wants of a file."""

    reading: Reading = dataclasses.field(default_factory=Reading)
    prefix: str = "--"  # How the user spells a setting here: "source.", "target." or "--".
    # "likely" takes the best candidate. "evident" takes only a column that is surely the label.
    labels: Literal["required", "likely", "evident", "ignored"] = "likely"
    like: Columns | None = None  # The columns of the file that this one should match.
    split: str = "train"  # Or "held out": which part of a TFDS data set.
    usual_domain: str | None = None  # The column of domains, if the file has one of that name.

    def setting(self, name: str) -> str:
        return self.prefix + (name.replace("_", "-") if self.prefix == "--" else name)

    @property
    def expected_names(self) -> frozenset[str]:
        reading = self.reading
        given = reading.text_column, reading.text_pair_column, reading.label_column
        others = reading.domain_column, self.usual_domain, *(self.like or ())
        return names.KNOWN | {name_key(name) for name in (*given, *others) if name}


def find_domain_column(table: Table, request: Request) -> str | None:
    """Only a flag insists on it. Of a run's files, one may hold a single domain."""
    stated = request.reading.domain_column
    if request.prefix == "--" and stated is not None:
        return _stated(table, request, "domain_column")
    wanted = stated or request.usual_domain
    return next(iter(_called(table.names, {name_key(wanted)})), None) if wanted else None


def find_columns(table: Table, request: Request) -> Columns:
    domain = find_domain_column(table, request)
    sample = {name: values for name, values in _sample(table).items() if name != domain}
    if table.format == "file per class":  # The names were for the files inside.
        ignores = request.reading.label_column == ""
        reading = Reading(label_column="" if ignores else None)
        request = dataclasses.replace(request, reading=reading)
    if table.format == "text" and request.labels == "ignored" and request.prefix == "target.":
        request = dataclasses.replace(request, reading=Reading())  # They are for the test file.
    text, pair = (_stated(table, request, key) for key in ("text_column", "text_pair_column"))
    label = None if request.labels == "ignored" else _stated(table, request, "label_column")
    if text is None:
        free = {name: values for name, values in sample.items() if name not in (pair, label)}
        text, partner = _find_texts(table, _outer_if_enough(table, free), request)
        pair = partner if request.reading.text_pair_column is None else pair
    if label is None and request.labels != "ignored" and request.reading.label_column is None:
        free = {name: values for name, values in sample.items() if name not in (text, pair)}
        label = _find_label(table, free, request)
    if label is None and request.labels == "required":
        if len(table.names) == 1:
            raise InputError(f"{table.name} holds only texts, and labels are needed here.")
        raise _ask(table, request, "label", "label_column")
    if label in (text, pair or text):
        raise InputError(f"The column {label!r} of {table.name} cannot be both text and label.")
    return Columns(text, pair, label)


def possible_labels(table: Table, columns: Columns) -> list[str]:
    sample = _sample(table)
    free = (name for name in sample if name not in columns and not _counts_rows(name, sample[name]))
    return [name for name in free if _could_be_classes(sample[name])]


def _sample(table: Table) -> Sample:
    filled = (
        row.cells for row in table.rows() if not row.fault and not is_blank(row.cells.values())
    )
    rows = list(itertools.islice(filled, _SAMPLE))
    return {
        name: [
            text
            for cells in rows
            if not isinstance(value := table.value(cells, name), list | dict)
            and (text := cell_text(value)[:200].strip())
        ]
        for name in table.names
    }


def _outer_if_enough(table: Table, sample: Sample) -> Sample:
    """Nested fields are candidates for the text only where no column will do."""
    outer = {name: values for name, values in sample.items() if name in table.columns}
    named = any(outer[name] for name in _called(outer, names.TEXTS))
    if named or any(map(_is_prose, outer.values())):
        return outer
    return {name: values for name, values in sample.items() if values} or sample


def _well_filled(candidates: list[str], sample: Sample) -> list[str]:
    """A nearly empty column is no rival."""
    most = max((len(sample[name]) for name in candidates), default=0)
    return [name for name in candidates if len(sample[name]) > most / 3]


def _stated(table: Table, request: Request, key: str) -> str | None:
    name = getattr(request.reading, key)
    if not name or name in table.names:
        return name or None
    if len(close := _called(table.names, {name_key(name)})) == 1:
        return close[0]
    raise InputError(
        f"{request.setting(key)} is {name!r}, but {table.name} has the columns {_listed(table)}."
    )


def _find_texts(table: Table, sample: Sample, request: Request) -> tuple[str, str | None]:
    if table.roles:
        return table.roles[:2]
    like = request.like if table.has_header else None
    by_key = {name_key(name): name for name in sample}
    familiar = [(name_key(like.text), name_key(like.text_pair or ""))] if like else []
    for first, second in (*familiar, *names.TEXT_PAIRS):
        if second and first in by_key and second in by_key:
            return by_key[first], by_key[second]
    prose = _well_filled([name for name, values in sample.items() if _is_prose(values)], sample)
    lettered = [name for name, values in sample.items() if _has_letters(values)]
    for candidates in (
        _called(lettered, {first for first, _ in familiar}),
        _called(sample, {"text"}),
        _called(prose, names.TEXTS),
        _called([name for name in lettered if len(set(sample[name])) > 5], names.TEXTS),
        prose,
        _called(sample, names.TEXTS),
        [name for name in lettered if name not in _called(lettered, names.KNOWN)],
        [x for x in sample if name_key(x) not in names.LABELS and not _is_id(x)],
    ):
        if len(candidates) == 1:
            return candidates[0], None
        if candidates is prose and len(prose) == 2 and not table.has_header:
            return prose[0], prose[1]
        if candidates:
            break
    raise _ask(table, request, "text", "text_column")


def _find_label(table: Table, sample: Sample, request: Request) -> str | None:
    if table.roles:
        return table.roles[2] if table.roles[2] in sample else None
    familiar = request.like.label if request.like and table.has_header else None
    columns = [name for name in sample if name in table.columns or name == "label"]
    tiers = [_called(columns, {name_key(familiar or "label")}), _called(columns, names.LABELS)]
    tiers.append([name for name in sample if name == familiar])
    if request.labels != "evident" or not table.has_header:
        others = [
            name for name, values in sample.items() if values and not _counts_rows(name, values)
        ]
        outer = [name for name in others if name in table.columns]
        tiers += [
            _called(outer, names.LIKELY_LABELS),
            _called(others, names.LABELS | names.LIKELY_LABELS),
            _well_filled([x for x in outer if _could_be_classes(sample[x])], sample),
            outer if request.labels == "required" else [],  # Later checks say what is wrong.
        ]
    best = next((tier for tier in tiers if tier), [])
    return best[0] if len(best) == 1 else None


def _called(columns: Iterable[str], keys: Iterable[str]) -> list[str]:
    wanted = set(keys)
    whole = [name for name in columns if name_key(name) in wanted]
    return whole or [name for name in columns if name_key(name.rpartition(".")[2]) in wanted]


def _is_prose(values: list[str]) -> bool:
    varied = len(set(values)) > min(len(values) / 3, 50)
    return varied and _has_letters(values) and statistics.fmean(map(word_count, values)) >= 2.5


def _could_be_classes(values: list[str]) -> bool:
    # A long file that is sorted by class shows only one of them in the sample.
    fewest = 1 if len(values) == _SAMPLE else 2
    return fewest <= len(set(values)) <= max(2, len(values) / 2)


def _has_letters(values: list[str]) -> bool:
    joined = "".join(values)
    return sum(map(str.isalpha, joined)) > len(joined) / 3


def _counts_rows(name: str, values: list[str]) -> bool:
    distinct_numbers = len(set(values)) == len(values) > 2 and all(map(str.isdigit, values))
    return distinct_numbers or _is_id(name)


def _is_id(name: str) -> bool:
    return _ROW_NUMBERS.fullmatch(name_key(name)) is not None


def _ask(table: Table, request: Request, what: str, key: str) -> InputError:
    return InputError(
        f"Cannot tell which column of {table.name} holds the {what}. "
        f"Name one of {_listed(table)} with {request.setting(key)}."
    )


def _listed(table: Table) -> str:
    return ", ".join(f"{name!r:.60}" for name in table.names[:40])
