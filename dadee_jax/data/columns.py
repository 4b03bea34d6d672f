"""Chooses a table's text and label columns where there is evidence, and asks otherwise."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from dadee_jax.base.errors import InputError
from dadee_jax.data import names
from dadee_jax.data.dataset import Columns, Dataset
from dadee_jax.data.formats.table import Row, Table, cell_text, is_blank
from dadee_jax.data.labels import label_key, tidy_label
from dadee_jax.data.names import could_be_texts, is_bookkeeping, is_number, last_word, name_key
from dadee_jax.data.sheets import CHOSEN
from dadee_jax.data.tags import find_tagging
from dadee_jax.settings import Reading

_SAMPLE = 500
_DATE = re.compile(r"\d+[-/.]\d+[-/.]\d+.*|\d+:\d\d.*")
_ON, _OFF = {"1", "true", "yes", "x"}, {"0", "false", "no", ""}

Sample = dict[str, list[str]]  # It holds each column's first non-empty values.


@dataclasses.dataclass(frozen=True)
class Request:
    """A request says what a caller wants of a file."""

    reading: Reading = dataclasses.field(default_factory=Reading)
    prefix: str = "--"  # The user's settings start with this: "source.", "target." or "--".
    # "likely" accepts any evidence. "evident" takes only a column that is surely the label.
    labels: Literal["required", "likely", "evident", "ignored"] = "likely"
    like: Columns | None = None  # Another file has these columns, and this one should match it.
    split: str = "train"  # This part of a TFDS data set is read. It may also be "held out".
    usual_domain: str | None = None  # A column of this name, if there is one, holds the domains.
    tags: tuple[str, ...] | None = None  # These are the task's labels, if a text can have several.

    def setting(self, name: str) -> str:
        return self.prefix + (name.replace("_", "-") if self.prefix == "--" else name)

    @property
    def expected_names(self) -> frozenset[str]:
        reading = self.reading
        given = reading.text_column, reading.text_pair_column, reading.label_column
        others = reading.domain_column, self.usual_domain, *(self.like or ())
        return names.KNOWN | {name_key(name) for name in (*given, *others) if name}


def with_columns(table: Table, request: Request) -> Dataset:
    """This is the one step that chooses columns, whatever the format."""
    if table.format == "text" and request.labels == "ignored" and request.prefix == "target.":
        request = dataclasses.replace(request, reading=Reading())  # They are for the test file.
    if not table.has_header:
        request = dataclasses.replace(request, like=None)
    reading, domain = request.reading, find_domain_column(table, request)
    text, pair = (_stated(table, request, key) for key in ("text_column", "text_pair_column"))
    stated = [x.strip() for x in (reading.label_column or "").split(",")]
    if len(stated) > 1 and {*stated} <= {*table.names} and reading.label_column not in table.names:
        table = _with_flags(table, str(reading.label_column), {x: x for x in stated}, True)
    label = None if request.labels == "ignored" else _stated(table, request, "label_column")
    if text is None:
        table, text, partner = _find_texts(table, _sample(table, pair, label, domain), request)
        pair = partner if reading.text_pair_column is None else pair
    if pair is None and (reading.text_column or last_word(text) in names.TEXT_LISTS):
        table = _with_a_row_for_each(table, text)
    values = (table.value(row.cells, text) for row in table.rows())
    if is_blank(values) and _first_rows(table):
        advice = f"If another holds the texts, name it with {request.setting('text_column')}."
        raise InputError(f"The column {text!r} of {table.name} is empty. {advice}")
    if reading.label_column is None and request.labels != "ignored":
        table, label = _find_label(table, _sample(table, text, pair, domain), request)
    if label is None and request.labels == "required":
        if not (others := [*_sample(table, text, pair)]):
            raise InputError(f"{table.name} holds only texts, and labels are needed here.")
        raise _ask(table, request, "label", others)
    if label in (text, pair or text):
        raise InputError(f"The column {label!r} of {table.name} cannot be both text and label.")
    tagging = find_tagging(table, label, reading.label_separator, request.tags) if label else None
    if tagging and CHOSEN in map(str.lower, table.columns):  # Its blank rows wait for a label.
        tagging = tagging._replace(blank=None)
    return Dataset(table, Columns(text, pair, label), domain_column=domain, tagging=tagging)


def find_domain_column(table: Table, request: Request) -> str | None:
    """Only a flag insists on the column, because one of a run's files may hold a single domain."""
    stated = request.reading.domain_column
    if request.prefix == "--" and stated is not None:
        return _stated(table, request, "domain_column")
    wanted = stated or request.usual_domain
    return next(iter(_called(table.names, {name_key(wanted)})), None) if wanted else None


def possible_labels(dataset: Dataset) -> list[str]:
    sample = _sample(dataset.table, *dataset.columns, dataset.domain_column)
    return [name for name, values in sample.items() if _could_be_classes(values)]


def _find_texts(table: Table, sample: Sample, request: Request) -> tuple[Table, str, str | None]:
    like = request.like or Columns("text", None, None)
    by_key, familiar = {name_key(name): name for name in sample}, name_key(like.text)
    for first, second in ((familiar, name_key(like.text_pair or "")), *names.TEXT_PAIRS):
        if second and first in by_key and second in by_key:
            return table, by_key[first], by_key[second]
    worded = [x for x, values in sample.items() if not values or not all(map(is_number, values))]
    content = [x for x in _content(sample) if x in worded and name_key(x) not in names.ANY_LABELS]
    texts = [name for name in content if could_be_texts(sample[name])]
    # The names of nested fields count only where no outer column could be the text.
    pool = [x for x in (_outer(table, sample) if _outer(table, texts) else sample) if x in worded]
    usual = names.TEXTS | names.TEXT_LISTS
    by_name = [_called(pool, {familiar})]
    by_name.append([x for x in sample if name_key(x) == "text" or len(table.names) == 1])
    for fit in ([x for x in pool if x in texts], [x for x in pool if not sample[x] or not texts]):
        by_name += [_called(fit, usual), [name for name in fit if last_word(name) in usual]]
    named = next(filter(None, by_name), [])
    varied = [name for name in content if len(set(sample[name])) > len(sample[name]) / 2]
    found = named or texts or [name for name in varied if name_key(name) not in names.KNOWN]
    prose = [name for name in texts if max(map(names.word_count, sample[name])) > 2]
    if len(found) == len(prose) == 2 and not table.has_header:
        return table, found[0], found[1]
    if len(found) != 1:
        raise _ask(table, request, "text", list(sample) or table.names)
    is_sure = named and (len(texts) < 2 or _called(named, usual | {familiar}))
    return table if is_sure else _doubting(table, request, "text", found[0]), found[0], None


def _find_label(table: Table, sample: Sample, request: Request) -> tuple[Table, str | None]:
    familiar = request.like.label if request.like else None
    content, outer = _content(sample), _outer(table, sample)
    by_name = [_called(outer, {name_key(familiar or "label")}), _called(outer, names.LABELS)]
    by_name.append([name for name in sample if name == familiar])
    is_open = request.labels != "evident" or not table.has_header
    if not any(by_name) and (flags := _flagged_label(table, sample, content, request)):
        return flags if is_open or flags[1] == familiar else (table, None)
    if is_open:
        # An object such as `labels: {id, name}` has its label under "name" or "value".
        objects = {re.sub(r"\.(name|value)$", "", x): x for x in sample if not is_bookkeeping(x)}
        by_name.append([name for name in table.class_columns if name in sample])
        by_name.append([objects[x] for x in _called(objects, names.ANY_LABELS)])
    if found := next(filter(None, by_name), []):
        return table, found[0] if len(found) == 1 else None
    # If labels are required, later checks say what is wrong with values that are no classes.
    is_only = is_open and len(content) == 1
    if is_only and (request.labels == "required" or _could_be_classes(sample[content[0]])):
        return _doubting(table, request, "label", content[0]), content[0]
    return table, None


def _doubting(table: Table, request: Request, role: str, column: str) -> Table:
    doubt = f"that {column!r} is the {role}. If it is not, set {request.setting(f'{role}_column')}"
    return table.assuming(doubt) if table.has_header else table


def _flagged_label(
    table: Table, sample: Sample, content: list[str], request: Request
) -> tuple[Table, str] | None:
    """Derives the label from a column for each class or label, as in spaCy's `cats`."""
    inside = [x for x in sample if last_word(x.rpartition(".")[0]) in names.LABELS | {"cats"}]
    known = {label_key(tag) for tag in request.tags or ()}
    has_all = bool(known) and known <= {*map(label_key, sample)}
    columns = inside or ([x for x in sample if label_key(x) in known] if has_all else content)
    flags = {x: x.rpartition(".")[2] if inside else x for x in columns}
    values = {tidy_label(value).lower() for name in flags for value in sample[name]}
    if len(flags) < 2 or not values <= _ON | _OFF:
        return None
    name = inside[0].rpartition(".")[0] if inside else "/".join(sorted(flags))
    if has_all and not inside:  # It goes by the name that the source's label has.
        name = (request.like and request.like.label) or name
    found = _with_flags(table, name, flags, has_all)
    counts = [len(found.cell(cells, name) or ()) for cells in _first_rows(table)]
    unread = [x for x in content if x not in flags and {*sample[x]} <= {"0", "1"}]
    if has_all and unread and request.labels == "required":
        found = found.assuming(
            f"that {_listed(unread)} holds no label, since the task has none such"
        )
    if inside or has_all or (max(counts) <= 1 and counts.count(1) >= 0.8 * len(counts)):
        return found, name
    # Of two columns, or beside one that is named as a label is, the others may be anything.
    if (
        len(flags) == 2 or _called(flags, names.ANY_LABELS)
    ) and not request.reading.label_separator:
        return None
    setting = request.setting("label_column")
    doubt = f"that a text can have any of the labels {_listed([*flags])}. Or else set {setting}"
    return _with_flags(table, name, flags, True).assuming(doubt), name


def _with_flags(table: Table, name: str, flags: dict[str, str], is_several: bool) -> Table:
    """Adds the column `name`, which lists the `flags` whose own columns are on."""

    def states(cells: dict[str, Any]) -> list[str]:
        return [tidy_label(cell_text(table.value(cells, x))).lower() for x in flags]

    writes_off = any({*states(cells)} & (_OFF - {""}) for cells in _first_rows(table))

    def labels(cells: dict[str, Any]) -> Any:
        if not any(found := states(cells)) and writes_off:
            return None
        if odd := [x for x in found if is_several and x not in _ON | _OFF]:
            raise InputError(f"{table.name} has {odd[0]!r:.60} in a label's column of 0 and 1.")
        on = [flag for flag, x in zip(flags.values(), found, strict=True) if x not in _OFF]
        return tuple(on) if is_several else on

    return dataclasses.replace(table, derived={**table.derived, name: labels}, blocks=None)


def _with_a_row_for_each(table: Table, column: str) -> Table:
    """Gives each text its own row, if the column holds lists of texts (and not of words)."""
    lists = [x for cells in _first_rows(table) if isinstance(x := table.value(cells, column), list)]
    if not any(names.word_count(cell_text(text)) > 1 for texts in lists for text in texts):
        return table

    def rows() -> Iterator[Row]:
        for row in table.rows():
            texts = table.value(row.cells, column)
            for text in texts if isinstance(texts, list) else [texts]:
                yield row._replace(cells=row.cells and row.cells | {column: text})

    derived = {name: find for name, find in table.derived.items() if name != column}
    columns = [*dict.fromkeys([*table.columns, column])]
    spread = dataclasses.replace(table, columns=columns, rows=rows, derived=derived)
    return spread.assuming(f"that each item of {column!r} is a text of its own")


def _first_rows(table: Table) -> list[dict[str, Any]]:
    rows = (row.cells for row in table.rows() if not row.fault and not is_blank(row.cells.values()))
    return list(itertools.islice(rows, _SAMPLE))


def _sample(table: Table, *taken: str | None) -> Sample:
    """Leaves out the `taken` columns, and those of objects, whose fields have their own names."""
    rows, sample = _first_rows(table), {}
    for name in (name for name in table.names if name not in taken):
        cells = (table.value(row, name) for row in rows)
        values = [x for cell in cells for x in (cell[:20] if isinstance(cell, list) else [cell])]
        if not any(isinstance(value, dict) and "choices" not in value for value in values):
            sample[name] = [text for x in values if (text := cell_text(x)[:200].strip())]
    return sample


def _content(sample: Sample) -> list[str]:
    """Returns the columns that hold more than bookkeeping, by their names and their values."""
    most, content = max(map(len, sample.values()), default=0), []
    for name, values in sample.items():
        is_spill = re.fullmatch(r"column_\d+", name) and len(values) <= most / 3
        are_ids = len(set(values)) == len(values) > 2
        is_serial = all(map(is_number, values)) and (are_ids or any(map(_DATE.fullmatch, values)))
        are_splits = {*map(str.lower, values)} <= names.SPLITS
        if values and not (is_spill or is_serial or are_splits or is_bookkeeping(name)):
            content.append(name)
    return content


def _could_be_classes(values: list[str]) -> bool:
    # A long file that is sorted by class shows only one of them in the sample.
    fewest = 1 if len(values) == _SAMPLE else 2
    return fewest <= len(set(values)) <= max(2, len(values) / 2)


def _stated(table: Table, request: Request, key: str) -> str | None:
    name = getattr(request.reading, key)
    if not name or name in table.names:
        return name or None
    if len(close := _called(table.names, {name_key(name)})) == 1:
        return close[0]
    columns = f"{table.name} has the columns {_listed(table.names)}"
    raise InputError(f"{request.setting(key)} is {name!r}, but {columns}.")


def _called(columns: Iterable[str], keys: Iterable[str]) -> list[str]:
    wanted = set(keys)
    whole = [name for name in columns if name_key(name) in wanted]
    return whole or [name for name in columns if name_key(name.rpartition(".")[2]) in wanted]


def _outer(table: Table, columns: Iterable[str]) -> list[str]:
    return [name for name in columns if "." not in name or name in table.columns]


def _ask(table: Table, request: Request, role: str, candidates: list[str]) -> InputError:
    several = " If each is a label that a text may have, list them all there, with commas."
    return InputError(
        f"Cannot tell which column of {table.name} holds the {role}. "
        f"Name one of {_listed(candidates)} with {request.setting(f'{role}_column')}."
        + several
        * (role == "label" and len(candidates) > 1)
    )


def _listed(columns: list[str]) -> str:
    return ", ".join(f"{name!r:.60}" for name in columns[:40])
