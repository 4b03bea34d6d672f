"""Awkward rows, and a writer for each format."""

import json

import openpyxl
import pyarrow
from pyarrow import parquet

from tests.helpers import write_csv

ROWS = [
    ("Café crème, “très” bon; 5 €", "good"),
    ('He said "never again"\nand left', "bad"),
    ("NA", "good"),
    ("null", "bad"),
    ("=1+1 is all it can do", "bad"),
    ("It still works after a year", "good"),
]
HEADER = ("text", "label")


def write_xlsx(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for line, row in enumerate(rows, 1):
            for column, value in enumerate(row, 1):
                cell = sheet.cell(line, column, value)
                cell.data_type = "s" if isinstance(value, str) else cell.data_type
    book.save(path)
    return path


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def records(rows):
    return [dict(zip(HEADER, row, strict=True)) for row in rows]


WRITERS = {
    "csv": write_csv,
    "tsv": lambda path, rows: write_csv(path, rows, delimiter="\t"),
    "jsonl": lambda path, rows: write(
        path, "\n".join(json.dumps(r, ensure_ascii=False) for r in records(rows))
    ),
    "json": lambda path, rows: write(path, json.dumps(records(rows), indent=1, ensure_ascii=False)),
    "parquet": lambda path, rows: parquet.write_table(
        pyarrow.Table.from_pylist(records(rows)), path
    ),
    "xlsx": lambda path, rows: write_xlsx(path, Data=[HEADER, *rows]),
}
