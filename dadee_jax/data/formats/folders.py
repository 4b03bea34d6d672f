"""Folders: one file or one subfolder a class, or the parts of one table."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from dadee_jax.base.errors import InputError
from dadee_jax.data.dataset import Dataset
from dadee_jax.data.formats.decoding import find_encoding, read_lines
from dadee_jax.data.formats.grid import unused_name
from dadee_jax.data.formats.table import Row, Table

_UNLABELLED = {"unlabeled", "unlabelled", "unsup"}  # Blitzer's and IMDB's names.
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

# From each file and the name that it has or lies under, to its data set.
Opener = Callable[[Mapping[Path, str | None]], tuple[dict[Path, Dataset], dict[str, str]]]


def folder_table(folder: Path, encoding: str | None, open_files: Opener, labelled: bool) -> Table:
    entries = visible_entries(folder)
    if not entries:
        raise InputError(f"The folder {folder} is empty.")
    subfolders = [entry for entry in entries if entry.is_dir()]
    used = subfolders or entries
    ignored = [
        x.name for x in sorted(folder.iterdir()) if x not in used and not _CLUTTER.fullmatch(x.name)
    ]
    facts = {"ignored": ", ".join(ignored)} if ignored else {}
    if subfolders and not any(
        _TABLE.fullmatch(x.name) for sub in subfolders for x in visible_entries(sub)
    ):
        return dataclasses.replace(_folder_per_class(folder, subfolders, encoding), facts=facts)
    names = {x: _label(sub.name) for sub in subfolders for x in _files(folder, sub)} or _stems(
        entries
    )
    # Spark leaves a file for a part without rows.
    names = {
        x: name for x, name in names.items() if x.stat().st_size or not _PART.fullmatch(x.name)
    }
    if not names:
        raise InputError(f"Every file in {folder} is empty.")
    files, doubts = open_files(names)
    encodings = sorted({x.table.facts.get("encoding", "utf-8") for x in files.values()})
    facts |= {"encoding": ", ".join(encodings), **doubts}
    if not labelled and len({dataset.columns for dataset in files.values()}) == 1:
        return dataclasses.replace(_joined(folder, files), facts=facts)
    return dataclasses.replace(_file_per_class(folder, files, names), facts=facts)


def _joined(folder: Path, files: dict[Path, Dataset]) -> Table:
    """Files of one kind as one table, with all their columns and the file's name."""
    columns = [*dict.fromkeys(name for one in files.values() for name in one.table.columns)]
    origin, roles = unused_name("file", columns), next(iter(files.values())).columns

    def rows() -> Iterator[Row]:
        for path, dataset in files.items():
            name = path.relative_to(folder).as_posix()
            for place, cells, fault in dataset.table.rows():
                yield Row(f"{name}:{place}", cells and {origin: name} | cells, fault)

    derived = {name: find for one in files.values() for name, find in one.table.derived.items()}
    return Table(
        str(folder), "file per class", [origin, *columns], rows, roles=roles, derived=derived
    )


def _folder_per_class(folder: Path, subfolders: list[Path], encoding: str | None) -> Table:
    """Each file is one text."""

    def rows() -> Iterator[Row]:
        for subfolder in subfolders:
            for path in _files(folder, subfolder):
                text = "".join(read_lines(path, find_encoding(path, encoding)))
                place = f"{subfolder.name}/{path.name}"
                yield Row(place, {"file": place, "text": text, "label": _label(subfolder.name)})

    columns = ["file", "text", "label"]
    return Table(str(folder), "folder per class", columns, rows, roles=("text", None, "label"))


def _file_per_class(
    folder: Path, files: dict[Path, Dataset], names: Mapping[Path, str | None]
) -> Table:
    """A file's name labels its rows, unless it has a label column of its own."""
    pairs = {dataset.columns.text_pair is not None for dataset in files.values()}
    if len(pairs) > 1:
        raise InputError(f"Some files in {folder} hold pairs, and some single texts.")
    pair = "text_pair" if pairs.pop() else None
    columns = [name for name in ("text", pair, "label") if name]

    def rows() -> Iterator[Row]:
        for path, dataset in files.items():
            name, file = names[path], path.relative_to(folder).as_posix()
            for row in dataset.table.rows():
                cells = dataset.example(row)._asdict()
                if dataset.columns.label is None and cells["text"]:
                    cells["label"] = name
                yield Row(f"{file}:{row.place}", {key: cells[key] for key in columns}, row.fault)

    return Table(str(folder), "file per class", columns, rows, roles=("text", pair, "label"))


def _files(folder: Path, subfolder: Path) -> Iterator[Path]:
    for path in visible_entries(subfolder):
        if path.is_dir():
            raise InputError(
                f"{folder} should hold a folder of files for each class, but {path} is a folder "
                f"too. Did you mean {subfolder}?"
            )
        yield path


def _stems(files: list[Path]) -> dict[Path, str | None]:
    stems = {path: Path(path.name.removesuffix(".gz")).stem for path in files}
    if len(set(stems.values())) < len(stems):  # As in reviews.pos and reviews.neg.
        stems = {path: path.name.removesuffix(".gz") for path in files}
    return {path: _label(stem) for path, stem in stems.items()}


def _label(name: str) -> str | None:
    """Spark calls a class's folder `label=spam`."""
    is_none = name.lower() in _UNLABELLED or _PART.fullmatch(name) or name.endswith("_PARTITION__")
    return None if is_none else re.sub(r"^\w+=(?=.)", "", name)


def visible_entries(folder: Path) -> list[Path]:
    return sorted(
        path
        for path in folder.iterdir()
        if not _CLUTTER.fullmatch(path.name)
        and not (_PAPERWORK.fullmatch(path.name) and path.is_file())
    )
