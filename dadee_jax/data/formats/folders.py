"""Folders: one file or one subfolder a class."""

import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path

from dadee_jax.base.errors import InputError
from dadee_jax.data.dataset import Dataset
from dadee_jax.data.formats.decoding import find_encoding, read_lines
from dadee_jax.data.formats.grid import unused_name
from dadee_jax.data.formats.table import Row, Table

_UNLABELLED = {"unlabeled", "unlabelled", "unsup"}  # Blitzer's and IMDB's names.
_CLUTTER = {"thumbs.db", "desktop.ini", "__macosx", "readme", "readme.md", "readme.txt"}


def folder_table(
    folder: Path, encoding: str | None, open_file: Callable[[Path], Dataset], labelled: bool
) -> Table:
    entries = visible_entries(folder)
    if not entries:
        raise InputError(f"The folder {folder} is empty.")
    if subfolders := [entry for entry in entries if entry.is_dir()]:
        table = _folder_per_class(folder, subfolders, encoding)
        ignored = ", ".join(entry.name for entry in entries if not entry.is_dir())
        return dataclasses.replace(table, facts={"ignored": ignored} if ignored else {})
    files = {path: open_file(path) for path in entries}
    if not labelled and len({dataset.columns for dataset in files.values()}) == 1:
        return _joined(folder, files)
    return _file_per_class(folder, files)


def _joined(folder: Path, files: dict[Path, Dataset]) -> Table:
    """Files of one kind as one table, with all their columns and the file's name."""
    columns = [*dict.fromkeys(name for one in files.values() for name in one.table.columns)]
    origin, roles = unused_name("file", columns), next(iter(files.values())).columns

    def rows() -> Iterator[Row]:
        for path, dataset in files.items():
            for place, cells, fault in dataset.table.rows():
                yield Row(f"{path.name}:{place}", cells and {origin: path.name} | cells, fault)

    return Table(str(folder), "file per class", [origin, *columns], rows, roles=roles)


def _folder_per_class(folder: Path, subfolders: list[Path], encoding: str | None) -> Table:
    """Each file is one text."""

    def rows() -> Iterator[Row]:
        for subfolder in subfolders:
            for path in visible_entries(subfolder):
                if path.is_dir():
                    raise InputError(
                        f"{folder} should hold a folder of text files for each class, but {path} "
                        f"is a folder too. Did you mean {subfolder}?"
                    )
                text = "".join(read_lines(path, find_encoding(path, encoding)))
                place = f"{subfolder.name}/{path.name}"
                yield Row(place, {"file": place, "text": text, "label": _label(subfolder.name)})

    columns = ["file", "text", "label"]
    return Table(str(folder), "folder per class", columns, rows, roles=("text", None, "label"))


def _file_per_class(folder: Path, files: dict[Path, Dataset]) -> Table:
    """A file's name labels its rows, unless it has a label column of its own."""
    pairs = {dataset.columns.text_pair is not None for dataset in files.values()}
    if len(pairs) > 1:
        raise InputError(f"Some files in {folder} hold pairs, and some single texts.")
    pair = "text_pair" if pairs.pop() else None
    columns = [name for name in ("text", pair, "label") if name]
    stems = {path: Path(path.name.removesuffix(".gz")).stem for path in files}
    if len(set(stems.values())) < len(stems):  # As in reviews.pos and reviews.neg.
        stems = {path: path.name.removesuffix(".gz") for path in files}

    def rows() -> Iterator[Row]:
        for path, dataset in files.items():
            name = _label(stems[path])
            for row in dataset.table.rows():
                cells = dataset.example(row)._asdict()
                if dataset.columns.label is None and cells["text"]:
                    cells["label"] = name
                yield Row(
                    f"{path.name}:{row.place}", {key: cells[key] for key in columns}, row.fault
                )

    return Table(str(folder), "file per class", columns, rows, roles=("text", pair, "label"))


def _label(name: str) -> str | None:
    return None if name.lower() in _UNLABELLED else name


def visible_entries(folder: Path) -> list[Path]:
    return sorted(
        path
        for path in folder.iterdir()
        if not path.name.startswith((".", "~$")) and path.name.lower() not in _CLUTTER
    )
