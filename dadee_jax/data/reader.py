"""From what the user typed, a path or a name, to a `Dataset`."""

import dataclasses
import itertools
import logging
import typing
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from dadee_jax.base.errors import InputError
from dadee_jax.data import catalogue
from dadee_jax.data.columns import Request, find_columns, find_domain_column
from dadee_jax.data.dataset import Dataset
from dadee_jax.data.formats import binary, delimited, folders, json_records, lines, nested, tfds
from dadee_jax.data.formats.decoding import blocks, find_encoding
from dadee_jax.data.formats.table import Table
from dadee_jax.data.names import USUAL_CLASSES
from dadee_jax.settings import Format

_log = logging.getLogger(__name__)
_ROWS_COMPARED = 500
_SUFFIXES = {"ndjson": "jsonl", "tab": "tsv", "xlsm": "xlsx", "pq": "parquet"}
_SIGNATURES = {b"PAR1": "parquet", b"PK\x03\x04": "xlsx", b"\xd0\xcf\x11\xe0": "xls"}


def open_dataset(spec: str, request: Request, data_dir: str) -> Dataset:
    """`spec` is a file, a folder, or `tfds:`, `sentiment:`, `pairs:` or `demo:` and a name."""
    kind, colon, name = spec.partition(":")
    root = Path(data_dir).expanduser()
    renamed: dict[str, str] = {}
    if colon and kind == "tfds":
        table = tfds.tfds_table(name, root, request.split)
    elif colon and kind in ("sentiment", "pairs", "demo"):
        path, renamed, split = catalogue.locate(kind, name, root)
        # The names of these sets say which column is the label.
        labels = "likely" if request.labels == "evident" else request.labels
        request = dataclasses.replace(request, labels=labels, split=split)
        table = _open_table(path, request)
    elif "://" in spec:
        raise InputError(f"{spec} is not a local file. Download it first.")
    else:
        table = _open_table(Path(spec).expanduser(), request)
    for doubt in ("ignored", "assumed"):
        if doubt in table.facts:
            _log.warning("%s: %s %s.", table.name, doubt, table.facts[doubt])
    return Dataset(table, find_columns(table, request), renamed, find_domain_column(table, request))


def _open_table(path: Path, request: Request) -> Table:
    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    if (path / "dataset_info.json").is_file():
        return tfds.prepared_table(path, "", request.split)
    if path.is_dir():
        encoding, labelled = request.reading.encoding, request.labels != "ignored"
        return folders.folder_table(path, encoding, partial(_members, request), labelled)
    if not path.is_file():
        raise InputError(
            f"{path} is a pipe or a device, and must be read twice. Save it to a file."
        )
    return _open_file(path, request)


def _members(
    request: Request, names: Mapping[Path, str | None]
) -> tuple[dict[Path, Dataset], dict[str, str]]:
    """A folder's files, each with the label column that beats its name, and any doubt of that."""
    tables = {path: _open_file(path, request) for path in names}

    def opened(request: Request) -> dict[Path, Dataset]:
        return {path: Dataset(x, find_columns(x, request)) for path, x in tables.items()}

    if request.reading.label_column == "file" and not any(
        "file" in x.columns for x in tables.values()
    ):
        reading = dataclasses.replace(request.reading, label_column="")
        return opened(dataclasses.replace(request, reading=reading, labels="evident")), {}
    if request.labels in ("ignored", "evident") or not any(names.values()):
        return opened(request), {}
    sure, likely = (opened(dataclasses.replace(request, labels=x)) for x in ("evident", "likely"))
    doubted = [path for path in names if sure[path].columns != likely[path].columns]
    if not doubted:
        return likely, {}
    column, setting = likely[doubted[0]].columns.label, request.setting("label_column")
    first_rows = (itertools.islice(likely[path].examples(True), _ROWS_COMPARED) for path in doubted)
    found = [{example.label for example in examples} for examples in first_rows]
    if len(names) > 1 and sum(map(len, found)) == len(set().union(*found)):
        return sure, {}  # No two files share a value, as with the stars of good and bad reviews.
    if {str(name).lower() for name in names.values()} & USUAL_CLASSES:
        doubt = f"that the files' names are the labels. If {column!r} is, name it with {setting}"
        return sure, {"assumed": doubt}
    doubt = f"that {column!r} is the label. If the files' names are, set {setting} to 'file'"
    return likely, {"assumed": doubt}


def _open_file(path: Path, request: Request) -> Table:
    start = next(blocks(path), b"")
    if not start:
        raise InputError(f"{path} is empty.")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix[1:]
    kind = request.reading.format or _SIGNATURES.get(start[:4]) or _SUFFIXES.get(suffix, suffix)
    expected = request.expected_names
    if kind == "xls" and start[:4] in _SIGNATURES:
        raise InputError(
            f"{path} is an old or password-protected workbook. Save it as .xlsx or CSV."
        )
    if kind == "parquet":
        return nested.with_nested_fields(binary.parquet_table(path))
    if kind == "xlsx":
        return binary.xlsx_table(path, request.reading.sheet, expected, request.setting("sheet"))
    encoding = find_encoding(path, request.reading.encoding)
    delimiter = {"\\t": "\t", "tab": "\t"}.get(
        request.reading.delimiter or "", request.reading.delimiter
    )
    if delimiter and kind not in ("json", "jsonl", "review"):
        if delimited.is_quoted_table(lines.first_lines(path, encoding), delimiter):
            return delimited.delimited_table(path, encoding, expected, delimiter, delimiter)
        return lines.split_table(path, encoding, expected, delimiter)
    if kind not in typing.get_args(Format):
        kind = _sniff(lines.first_lines(path, encoding), expected)
    if kind in ("csv", "tsv"):
        return delimited.delimited_table(path, encoding, expected, "," if kind == "csv" else "\t")
    if kind in ("json", "jsonl"):
        return nested.with_nested_fields(json_records.json_table(path, encoding, kind == "jsonl"))
    if kind == "text":
        hints = request.reading.format is None and request.prefix != "corpus."
        return lines.plain_table(path, encoding, request.setting("delimiter") if hints else None)
    return (lines.review_table if kind == "review" else lines.fasttext_table)(path, encoding)


def _sniff(first: list[str], expected: frozenset[str]) -> str:
    if not first:
        return "text"
    if first[0].strip() == "<review>":
        return "review"
    if json_records.looks_like_json(first[0]):
        return "json"
    if lines.looks_like_fasttext(first):
        return "fasttext"
    return "tsv" if delimited.looks_delimited(first[:50], expected) else "text"
