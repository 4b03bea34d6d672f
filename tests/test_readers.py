"""Columns, labels, folders, and the faults that get a message."""

import csv
import gzip
import json
import zipfile

import pytest

from dadee_jax import InputError
from dadee_jax.data.columns import Request
from dadee_jax.data.dataset import Columns, take_inventory
from dadee_jax.data.formats import decoding
from dadee_jax.data.formats.table import MAX_FIELD_CHARACTERS
from dadee_jax.data.parts import read_inventory
from dadee_jax.data.reader import open_dataset
from dadee_jax.settings import Settings
from tests.files import HEADER, ROWS, write, write_xlsx
from tests.helpers import dataset, read, write_csv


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


def test_a_file_sorted_by_class_does_not_get_another_label_column(tmp_path):
    rows = [(f"text {i}", "xy"[i // 550], "uv"[i % 2]) for i in range(1100)]
    with pytest.raises(InputError, match="label_column"):
        read(write_csv(tmp_path / "a.csv", rows, ("text", "verdict", "country")), labels="required")


def test_short_reviews_and_the_sources_column_beat_other_texts(tmp_path):
    rows = [(f"Acme steel kettle {i}", f"Great{i}") for i in range(9)]
    assert read(write_csv(tmp_path / "a.csv", rows, ("product", "review")))[0][0] == "Great0"
    path = write_csv(tmp_path / "b.csv", rows, ("text", "body"))
    assert (
        open_dataset(str(path), Request(like=Columns("body", None, None)), "").columns.text
        == "body"
    )


def test_a_guessed_header_is_quoted(tmp_path, caplog):
    assert read(write(tmp_path / "a.csv", "Too slow\nIt broke in a day\n")) == [
        ("It broke in a day", None)
    ]
    assert "['Too slow'] is the header" in caplog.text


def test_folders_keep_their_columns_and_tell_suffixes_apart(tmp_path):
    for name in ("mr.neg", "mr.pos"):
        write(tmp_path / name, "ID,text\n7,a\n")
    assert read(tmp_path) == [("a", "mr.neg"), ("a", "mr.pos")]
    first = next(dataset(tmp_path, labels="ignored").table.rows())
    assert first.cells == {"file": "mr.neg", "ID": "7", "text": "a"}


def test_sheets(tmp_path):
    assert (
        read(write_xlsx(tmp_path / "a.xlsx", TargetState=[["Ask Finance"]], Data=[HEADER, *ROWS]))
        == ROWS
    )
    path = write_xlsx(tmp_path / "b.xlsx", May=[HEADER, *ROWS], June=[HEADER, ("a_x000D_\nb", 1.0)])
    with pytest.raises(InputError, match=r"May, June\. Name one with source\.sheet"):
        read(path)
    assert read(path, sheet="June") == [("a\nb", "1")]


@pytest.mark.parametrize(
    ("encoding", "text", "label"),
    [
        ("cp1250", "Słaba jakość, odsyłam", "zła"),
        ("cp1251", "Очень хороший товар", "да"),
        ("cp1252", "Größe passt nicht, schön wär’s", "mäßig"),
        ("cp1254", "Hiç beğenmedim, ışığı bozuk", "kötü"),
        ("shift_jis", "とても良い商品でした", "良"),
        ("gbk", "这个产品非常好用", "好"),
        ("cp949", "정말 좋은 제품입니다", "좋음"),
    ],
)
def test_other_encodings_need_no_flag_and_are_named(tmp_path, caplog, encoding, text, label):
    path = write_csv(tmp_path / "a.csv", [(text, label)], encoding=encoding)
    with caplog.at_level("INFO", "dadee_jax"):
        found = read_inventory(Settings(), str(path), Request())
    assert [*found.select([0])] == [(text, None, label)] and "seems to be in" in caplog.text
    assert read(path, encoding="latin-1")[0][0] == text.encode(encoding).decode("latin-1").strip()
    with pytest.raises(InputError, match="not valid utf-8"):
        read(path, encoding="utf-8")


def test_a_late_accent_of_another_encoding(tmp_path):
    path = write(tmp_path / "a.txt", b"It is fine\n" * 100_000 + b"A caf\xe9 for \xa320")
    assert set(read(path)) == {("It is fine", None), ("A café for £20", None)}


@pytest.mark.parametrize(("utf8", "western"), [(1, 1), (100_000, 1), (1, 20)])
def test_mixed_encodings_are_refused(tmp_path, utf8, western):
    line = "It’s “très” bien\n"
    path = write(tmp_path / "a.txt", line.encode() * utf8 + line.encode("cp1252") * western)
    with pytest.raises(InputError, match=f"mixes encodings: line 1 is UTF-8, and line {utf8 + 1} "):
        read(path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"", "is empty"),
        ("a.csv", b"\n \n", "is empty"),
        ("a.csv", b"text,label\n", "no usable rows"),
        ("a.csv", b'text,label\n"a, b",x\n"open,x\n"c, d",y\n', "line 3: a quote"),
        ("a.csv.gz", gzip.compress(b"text\n" * 99, mtime=0)[:-9], "cut-off gzip"),
        ("a.csv", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)), "not a text file"),
        ("a.json", b'[{"text": "a"},\n{"text"}]', "line 2"),
        ("a.jsonl", b'{"text": ["a", "b"]}', "several values, where one"),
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
