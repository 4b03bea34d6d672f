"""From what the user typed, a path or a name, to a `Dataset`."""

import dataclasses
import itertools
import logging
import typing
from pathlib import Path

from dadee_jax.base.errors import InputError
from dadee_jax.data import catalogue
from dadee_jax.data.columns import Request, find_columns
from dadee_jax.data.dataset import Dataset
from dadee_jax.data.formats import binary, delimited, folders, json_records, lines, tfds
from dadee_jax.data.formats.decoding import blocks, find_encoding, read_lines
from dadee_jax.data.formats.table import Table
from dadee_jax.settings import Format

_log = logging.getLogger(__name__)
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
    return Dataset(table, find_columns(table, request), renamed)


def _open_table(path: Path, request: Request) -> Table:
    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    if (path / "dataset_info.json").is_file():
        return tfds.prepared_table(path, "", request.split)
    if path.is_dir():
        encoding, labelled = request.reading.encoding, request.labels != "ignored"
        return folders.folder_table(path, encoding, lambda file: _member(file, request), labelled)
    if not path.is_file():
        raise InputError(
            f"{path} is a pipe or a device, and must be read twice. Save it to a file."
        )
    return _open_file(path, request)


def _member(path: Path, request: Request) -> Dataset:
    """A file of a folder, which is named after its class unless it has labels of its own."""
    if request.labels != "ignored":
        request = dataclasses.replace(request, labels="evident")
    table = _open_file(path, request)
    return Dataset(table, find_columns(table, request))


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
        return binary.parquet_table(path)
    if kind == "xlsx":
        return binary.xlsx_table(path, request.reading.sheet, expected, request.setting("sheet"))
    encoding = find_encoding(path, request.reading.encoding)
    if kind not in typing.get_args(Format):
        kind = _sniff(path, encoding, expected)
    if kind in ("csv", "tsv"):
        return delimited.delimited_table(path, encoding, expected, "," if kind == "csv" else "\t")
    if kind in ("json", "jsonl"):
        return json_records.json_table(path, encoding, promises_lines=kind == "jsonl")
    return (lines.review_table if kind == "review" else lines.plain_table)(path, encoding)


def _sniff(path: Path, encoding: str, expected: frozenset[str]) -> str:
    first = list(itertools.islice(filter(str.strip, read_lines(path, encoding)), 50))
    if not first:
        return "text"
    if first[0].strip() == "<review>":
        return "review"
    if json_records.looks_like_json(first[0]):
        return "json"
    return "tsv" if delimited.looks_delimited(first, expected) else "text"
