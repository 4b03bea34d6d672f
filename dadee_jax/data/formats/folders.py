"""Reads folders: one file or one subfolder a class, or the parts of one table."""

import dataclasses
import logging
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from dadee_jax.base.errors import InputError
from dadee_jax.data.columns import Request, find_domain_column, possible_labels, with_columns
from dadee_jax.data.dataset import Columns, Dataset
from dadee_jax.data.formats.decoding import find_encoding, read_lines
from dadee_jax.data.formats.grid import unused_name
from dadee_jax.data.formats.table import Row, Table
from dadee_jax.data.names import SPLITS, USUAL_CLASSES

_log = logging.getLogger(__name__)
_UNLABELLED = {"unlabeled", "unlabelled", "unsup"}  # Blitzer and IMDB use these names.
_CLUTTER = re.compile(
    r"(?i:[.].*|~\$.*|thumbs\.db|desktop\.ini|__macosx|readme(\.(md|txt|rst))?)"
    r"|_(SUCCESS|temporary|delta_log|(common_|spark_)?metadata|(committed|started)_.*)|.*\.crc"
)
_PAPERWORK = re.compile(
    r"(LICEN[CS]E|COPYING|NOTICE|CITATION|CHANGELOG|MANIFEST|(MD5|SHA\d+)SUMS)([.-].*)?"
    r"|(?i:licen[cs]e(\.md)?)|dataset_(infos|dict)\.json"
)
_TABLE = re.compile(r".*\.(csv|tsv|jsonl?|ndjson|parquet|xlsx)(\.gz)?", re.IGNORECASE)
_PART = re.compile(r"(part|chunk|shard|batch)[-_.]?\d.*|.*\d+-of-\d+.*|\d{4}-\d\d.*", re.IGNORECASE)


def open_folder(folder: Path, request: Request, open_file: Callable[[Path], Table]) -> Dataset:
    entries = visible_entries(folder)
    if not entries:
        raise InputError(f"The folder {folder} is empty.")
    subfolders = [entry for entry in entries if entry.is_dir()]
    unused = sorted({*folder.iterdir()} - {*(subfolders or entries)})
    ignored = ", ".join(path.name for path in unused if not _CLUTTER.fullmatch(path.name))
    facts = {"ignored": ignored} if ignored else {}
    inside = {path: _label(sub.name) for sub in subfolders for path in visible_entries(sub)}
    if deeper := next(filter(Path.is_dir, inside), None):
        raise InputError(
            f"{folder} should hold a folder of files for each class, but {deeper} is a folder "
            f"too. Did you mean {deeper.parent}?"
        )
    classes = inside if subfolders else _stems(entries)
    if {name.lower() for name in classes.values() if name} <= SPLITS:
        classes = dict.fromkeys(classes)
    if subfolders and not any(_TABLE.fullmatch(path.name) for path in classes):
        rows = partial(_documents, classes, request.reading.encoding)
        table = Table(str(folder), "folder per class", ["file", "text", "label"], rows, facts)
        return with_columns(table, request)
    # Spark leaves an empty file for a part without rows.
    tables = {x: open_file(x) for x in classes if x.stat().st_size or not _PART.fullmatch(x.name)}
    if not tables:
        raise InputError(f"Every file in {folder} is empty.")
    members = _members(tables, classes, request)
    table, columns = _joined(folder, members, classes)
    if request.labels == "ignored" or request.reading.label_column == "":
        columns = columns._replace(label=None)
    table = dataclasses.replace(table, facts=facts | table.facts)
    return Dataset(table, columns, domain_column=find_domain_column(table, request))


def _documents(classes: dict[Path, str | None], encoding: str | None) -> Iterator[Row]:
    for path, label in classes.items():
        text = "".join(read_lines(path, find_encoding(path, encoding)))
        place = f"{path.parent.name}/{path.name}"
        yield Row(place, {"file": place, "text": text, "label": label})


def _members(
    tables: dict[Path, Table], classes: dict[Path, str | None], request: Request
) -> dict[Path, Dataset]:
    """Chooses each file's columns, and warns if either a column or its name may be the label."""

    def opened(**changes: Any) -> dict[Path, Dataset]:
        changed = dataclasses.replace(request, **changes)
        return {path: with_columns(table, changed) for path, table in tables.items()}

    has_file_column = any("file" in table.columns for table in tables.values())
    if request.reading.label_column == "file" and not has_file_column:
        reading = dataclasses.replace(request.reading, label_column="")
        return opened(reading=reading, labels="evident")
    if request.labels in ("ignored", "evident") or not any(classes.values()):
        return opened()
    sure, likely = opened(labels="evident"), opened(labels="likely")
    unlabelled = [path for path in tables if sure[path].columns.label is None]
    rivals = [x for path in unlabelled if (x := likely[path].columns.label)]
    by_column = rivals and not {str(name).lower() for name in classes.values()} & USUAL_CLASSES
    rivals = rivals or [name for path in unlabelled for name in possible_labels(sure[path])]
    if rivals:
        used, other = (repr(rivals[0]), "file") if by_column else ("the file's name", rivals[0])
        advice = f"If it is not, set {request.setting('label_column')} to {other!r}"
        _log.warning("%s: assumed that %s is the label. %s.", unlabelled[0], used, advice)
    return likely if by_column else sure


def _joined(
    folder: Path, members: dict[Path, Dataset], classes: dict[Path, str | None]
) -> tuple[Table, Columns]:
    """Joins the files with all their columns. A file without a label column has its name."""
    if len({member.columns.text_pair is None for member in members.values()}) > 1:
        raise InputError(f"Some files in {folder} hold pairs, and some single texts.")
    paths = {path.relative_to(folder).as_posix(): path for path in members}
    tables = [member.table for member in members.values()]
    columns = [*dict.fromkeys(name for table in tables for name in table.columns)]
    origin, first = unused_name("file", columns), next(iter(members.values())).columns
    roles = first._replace(label=first.label or unused_name("label", columns))

    def rows() -> Iterator[Row]:
        for file, path in paths.items():
            for place, cells, fault in members[path].table.rows():
                yield Row(f"{file}:{place}", cells and {origin: file} | cells, fault)

    def value(role: int, cells: dict[str, Any]) -> Any:
        path = paths[cells[origin]]
        name = members[path].columns[role]
        return members[path].table.value(cells, name) if name else classes[path]

    derived = {name: find for table in tables for name, find in table.derived.items()}
    derived |= {name: partial(value, role) for role, name in enumerate(roles) if name}
    encodings = ", ".join(sorted({table.facts.get("encoding", "utf-8") for table in tables}))
    facts = {k: v for x in tables for k, v in x.facts.items() if k == "assumed"}
    facts["encoding"], names = encodings, [origin, *columns]
    return Table(str(folder), "file per class", names, rows, facts, derived=derived), roles


def _stems(files: list[Path]) -> dict[Path, str | None]:
    stems = {path: Path(path.name.removesuffix(".gz")).stem for path in files}
    if len(set(stems.values())) < len(stems):  # The files may be reviews.pos and reviews.neg.
        stems = {path: path.name.removesuffix(".gz") for path in files}
    return {path: _label(stem) for path, stem in stems.items()}


def _label(name: str) -> str | None:
    """Spark calls a class's folder `label=spam`."""
    is_part = _PART.fullmatch(name) or name.endswith("_PARTITION__")
    return None if is_part or name.lower() in _UNLABELLED else re.sub(r"^\w+=(?=.)", "", name)


def visible_entries(folder: Path) -> list[Path]:
    entries = sorted(path for path in folder.iterdir() if not _CLUTTER.fullmatch(path.name))
    return [path for path in entries if not (_PAPERWORK.fullmatch(path.name) and path.is_file())]
