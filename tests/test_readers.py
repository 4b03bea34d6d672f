import csv
import gzip
import json
import zipfile

import openpyxl
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from dadee_jax import InputError
from dadee_jax.data.dataset import take_inventory
from dadee_jax.data.formats import decoding
from dadee_jax.data.formats.table import MAX_FIELD_CHARACTERS
from tests.helpers import dataset, read, write_csv

ROWS = [
    ("Café crème, “très” bon; 5 €", "good"),
    ('He said "never again"\nand left', "bad"),
    ("NA", "good"),
    ("null", "bad"),
    ("=1+1 is all it can do", "bad"),
    ("It still works after a year", "good"),
]
HEADER = ("text", "label")
GRIDS = {
    "clean": [HEADER, *ROWS],
    "title": [("Exported reviews",), (), HEADER, *ROWS],
    "padded title": [("Reviews", ""), ("Exported on", "1 May"), ("", ""), HEADER, *ROWS],
    "empty rows": [(), HEADER, ROWS[0], (), ("", ""), *ROWS[1:], ("", ""), ()],
    "pandas index": [("", *HEADER), *((i, *row) for i, row in enumerate(ROWS))],
    "R row names": [HEADER, *((i + 1, *row) for i, row in enumerate(ROWS))],
    "other names": [
        (" Sentiment ", "ID", "Review Text"),
        *((y, i, x) for i, (x, y) in enumerate(ROWS)),
    ],
    "unknown names": [("Bewertung", "Urteil"), *ROWS],
    "unknown names under a title": [("Umfrage 2024",), ("Bewertung", "Urteil"), *ROWS],
    "no header": ROWS,
    "empty last column": [(*row, "") for row in (HEADER, *ROWS)],
    "joined files": [HEADER, *ROWS[:3], HEADER, *ROWS[3:]],
}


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


@pytest.mark.parametrize("form", GRIDS)
@pytest.mark.parametrize("kind", [",", ";", "\t", "xlsx"])
def test_layouts_give_the_clean_rows(tmp_path, kind, form):
    if kind != "xlsx":
        assert read(write_csv(tmp_path / "a.csv", GRIDS[form], None, delimiter=kind)) == ROWS
    elif form != "R row names":
        assert read(write_xlsx(tmp_path / "a.xlsx", Data=GRIDS[form])) == ROWS


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("kind", ["csv", "tsv", "jsonl", "json"])
def test_encodings_and_line_ends_give_the_clean_rows(tmp_path, kind, line_end, encoding):
    WRITERS[kind](path := tmp_path / f"a.{kind}", ROWS)
    assert read(write(path, path.read_text().replace("\n", line_end).encode(encoding))) == ROWS


@pytest.mark.parametrize("name", ["a.{}.gz", "a.{}", "no_suffix"])
@pytest.mark.parametrize("kind", WRITERS)
def test_gzip_and_missing_suffixes(tmp_path, kind, name):
    WRITERS[kind](path := tmp_path / f"plain.{kind}", ROWS)
    assert read(write(tmp_path / name.format(kind), gzip.compress(path.read_bytes()))) == ROWS


AWKWARD = st.text(st.sampled_from([*"ab ,;\"'|\\\n\t=-é語😀\u2028", "NA"[0]]), min_size=1).map(
    str.strip
)


@pytest.mark.parametrize("kind", WRITERS)
@given(
    rows=st.lists(st.tuples(AWKWARD.filter(bool), st.sampled_from(["x", "y z", "7"])), min_size=1)
)
def test_any_texts_survive_a_round_trip(tmp_path_factory, kind, rows):
    WRITERS[kind](path := tmp_path_factory.getbasetemp() / f"property.{kind}", rows)
    assert read(path) == rows


@pytest.mark.parametrize("kind", [*WRITERS, "txt", "review"])
@given(
    content=st.binary(max_size=60)
    | st.text('[]{}":,;\t\n text label01', max_size=60).map(str.encode)
)
def test_any_bytes_give_rows_or_a_message(tmp_path_factory, kind, content):
    try:
        rows = read(write(tmp_path_factory.getbasetemp() / f"noise.{kind}", content))
    except InputError as error:
        assert f"noise.{kind}" in str(error)
    else:
        assert all(row[0].strip() for row in rows)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", "sep=;\ntext;label\na, b, c;x\n", [("a, b, c", "x")]),
        ("a.csv", 'text, label\n"a, b", x\n', [("a, b", "x")]),
        ("a.csv", 'text,label\n"a \\"b\\", c",x\n', [('a "b", c', "x")]),
        ("a.csv", 'text,label\n"a "b" c",x\n"d, e",y\n', [('a b" c"', "x"), ("d, e", "y")]),
        (
            "a.csv",
            "text\nGood, really\nBad, awful\nOdd, no\n",
            [("Good, really", None), ("Bad, awful", None), ("Odd, no", None)],
        ),
        ("a.csv", "0,1\nIt is fine,1\nIt is not,0\n", [("It is fine", "1"), ("It is not", "0")]),
        (
            "a.csv",
            "文本,标签\n这个产品非常好用,好\n用了一天就坏了,差\n",
            [("这个产品非常好用", "好"), ("用了一天就坏了", "差")],
        ),
        (
            "a.csv",
            "Why is it slow,question\nWhere is it now,question\nIt is late,gripe\n",
            [
                ("Why is it slow", "question"),
                ("Where is it now", "question"),
                ("It is late", "gripe"),
            ],
        ),
        (
            "a.tsv",
            'label\ttext\nx\t"Never closed\ny\tends so"\n',
            [('"Never closed', "x"), ('ends so"', "y")],
        ),
        ("a.tsv", 'text\tlabel\n"Wow" he said\tx\n', [('"Wow" he said', "x")]),
        (
            "a.tsv",
            "sentence1\tsentence2\tlabel1\tgold_label\na\tb\tx\ty\tx\tx\tx\tx\n",
            [("a", "b", "x")],
        ),
        (
            "a.tsv",
            "Ice melts when it is warm.\tIce can melt.\tentails\n"
            "Cats nap a lot.\tDogs can swim.\tneutral\n",
            [
                ("Ice melts when it is warm.", "Ice can melt.", "entails"),
                ("Cats nap a lot.", "Dogs can swim.", "neutral"),
            ],
        ),
        (
            "a.txt",
            "Quality\t#1 ID\t#2 ID\t#1 String\t#2 String\n1\t7\t8\ta\tb\n",
            [("a", "b", "1")],
        ),
        (
            "a.txt",
            'text\n"one, two"\n\nthree\x0cfour',
            [("text", None), ('"one, two"', None), ("three\x0cfour", None)],
        ),
        (
            "a.txt",
            "review, please\nlabel, text and more\n",
            [("review, please", None), ("label, text and more", None)],
        ),
        (
            "a.json",
            '{"text": "a", "label": true}\n{"text": "b", "label": 1.0}\n',
            [("a", "true"), ("b", "1")],
        ),
        ("a.jsonl", '[{"text": "a"}, {"text": "b", "label": "x"}]', [("a", None), ("b", "x")]),
        ("a.json", '{"version": 1, "data": [{"text": "a"}]}', [("a", None)]),
        ("a.json", '{"text": {"0": "a"}, "label": {"0": "x"}}', [("a", "x")]),
        ("a.json", '{"0": {"text": "a", "label": "x"}}', [("a", "x")]),
        ("a.json", '{"columns": ["text", "label"], "data": [["a", "x"]]}', [("a", "x")]),
        ("a.json", '{"text": ["a"], "label": ["x"]}', [("a", "x")]),
        ("a.json", '["a", "cut \\ud83d"]', [("a", None), ("cut \ufffd", None)]),
        (
            "a.review",
            "<review>\n<rating>\n5.0\n</rating>\n"
            "<review_text>\nA & B &quot;C&quot; <3\n</review_text>\n</review>\n",
            [('A & B "C" <3', None)],
        ),
    ],
)
def test_particular_files(tmp_path, name, content, expected):
    assert read(write(tmp_path / name, content)) == expected


def test_label_spellings_merge_into_the_commonest(tmp_path):
    labels = ["Good", "Good", " good ", "GOOD", "1", "1.0", "10", "2"]
    inventory = take_inventory(dataset(write_csv(tmp_path / "a.csv", enumerate(labels))), True)
    assert inventory.label_names == ["1", "2", "10", "Good"]
    assert inventory.labels.tolist() == [3, 3, 3, 3, 0, 0, 2, 1]


def test_skipped_rows_are_counted_with_reason_and_line(tmp_path):
    path = write(tmp_path / "a.csv", 'text,label\n"a\nb",x\n,x\nc,\n\nd,e,x\ntext,label\nf,y\n')
    inventory = take_inventory(dataset(path), need_labels=True)
    assert len(inventory) == 2
    assert inventory.skipped.lines() == [
        "1 skipped, no text: line 4",
        "1 skipped, no label: line 5",
        "1 skipped, empty row: line 6",
        "1 skipped, more fields than columns: line 7",
        "1 skipped, repeats the header: line 8",
    ]


def test_a_cut_off_json_line_and_a_dash_for_a_gold_label_are_counted(tmp_path):
    lines = [json.dumps({"sentence1": "a", "sentence2": "b", "gold_label": y}) for y in "x-"]
    path = write(tmp_path / "a.jsonl", "\n".join([*lines, '{"sentence1": "cut']))
    assert take_inventory(dataset(path), True).skipped.places == {
        "no label": [2],
        "not a JSON object": [3],
    }


def test_a_folder_or_a_file_per_class(tmp_path):
    for name, text in {
        "pos/1.txt": "a\nb",
        "neg/1.txt": "c",
        "unsup/1.txt": "d",
        "neg/.DS_Store": "x",
    }.items():
        write(tmp_path / "folders" / name, text)
    assert read(tmp_path / "folders") == [("c", "neg"), ("a\nb", "pos"), ("d", None)]
    write(tmp_path / "files/pos.txt", "a\nb\n")
    write(tmp_path / "files/neg.jsonl.gz", gzip.compress(b'{"id": "n1", "text": "c"}\n'))
    assert read(tmp_path / "files") == [("c", "neg"), ("a", "pos"), ("b", "pos")]


def test_ambiguous_columns_are_listed_and_can_be_named(tmp_path):
    rows = [
        (f"we liked room {i}", f"the noise at {i} am", "xy"[i % 2], "uv"[i // 4]) for i in range(8)
    ]
    path = write_csv(tmp_path / "a.csv", rows, ("pros", "cons", "team", "mood"))
    with pytest.raises(
        InputError, match=r"'pros', 'cons', 'team', 'mood' with source\.text_column"
    ):
        read(path)
    with pytest.raises(InputError, match=r"source\.label_column"):
        read(path, labels="required", text_column="cons")
    with pytest.raises(InputError, match="is 'con', but"):
        read(path, text_column="con")
    assert read(path, text_column="Cons", label_column="mood")[0] == ("the noise at 0 am", "u")
    assert (
        read(path, text_column="pros", text_pair_column="cons", label_column="team")[0]
        == rows[0][:3]
    )


def test_a_target_column_is_a_label_only_when_that_is_evident(tmp_path):
    path = write_csv(tmp_path / "a.csv", ROWS, ("text", "category"))
    assert read(path, labels="evident")[0][1] is None


def test_sheets(tmp_path):
    assert (
        read(write_xlsx(tmp_path / "a.xlsx", Notes=[["Ask Finance"]], Data=GRIDS["clean"])) == ROWS
    )
    path = write_xlsx(tmp_path / "b.xlsx", May=GRIDS["clean"], June=[HEADER, ("a_x000D_\nb", 1.0)])
    with pytest.raises(InputError, match=r"May, June\. Name one with source\.sheet"):
        read(path)
    assert read(path, sheet="June") == [("a\nb", "1")]


def test_another_encoding_is_asked_for_and_can_be_named(tmp_path):
    rows = [("Очень хороший товар", "да")]
    with pytest.raises(InputError, match="encoding"):
        read(write_csv(tmp_path / "a.csv", rows, encoding="cp1251"))
    assert read(tmp_path / "a.csv", encoding="cp1251") == rows


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"", "is empty"),
        ("a.csv", b"\n \n", "is empty"),
        ("a.csv", b"text,label\n", "no usable rows"),
        ("a.csv", b'text,label\n"a, b",x\n"open,x\n"c, d",y\n', "line 3: a quote"),
        ("a.csv.gz", gzip.compress(b"text\n" * 99)[:-9], "cut-off gzip"),
        ("a.csv", bytes(range(30)) * 9, "not a text file"),
        ("a.json", b'[{"text": "a"},\n{"text"}]', "line 2"),
        ("a.jsonl", b'{"text": "a", "label": ["x", "y"]}', "only one label"),
        ("a.parquet", b"PAR1 cut", "not a readable Parquet"),
        ("a.xlsx", b"PK\x03\x04 cut", "not a readable Excel"),
        ("a.xls", b"\xd0\xcf\x11\xe0 old", "Save it as .xlsx"),
        ("a.review", b"good:1 book:2 #label#:positive\n", "bag-of-words"),
        ("a.review", b"<review_text>\ncut", "never closed"),
    ],
)
def test_faults_are_named(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        take_inventory(dataset(write(tmp_path / name, content)), need_labels=False)


def test_long_fields_are_read_up_to_the_limit(tmp_path):
    long = "word " * 100_000 + "end"
    assert read(write_csv(tmp_path / "a.csv", [(long, "x")], quoting=csv.QUOTE_ALL)) == [
        (long, "x")
    ]
    with pytest.raises(InputError, match=r"line 2: .* 10,000,000"):
        read(write_csv(tmp_path / "a.csv", [("a" * (MAX_FIELD_CHARACTERS + 1), "x")]))


def test_archives_that_unpack_too_far_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "ALWAYS_ALLOWED_BYTES", 1000)
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b" " * 2**22)
    for path in (tmp_path / "a.xlsx", write(tmp_path / "a.txt.gz", gzip.compress(b"\n" * 2**22))):
        with pytest.raises(InputError, match="500 times its size"):
            read(path)
