"""However a file was saved, it gives the clean file's rows."""

import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dadee_jax import InputError
from tests.files import HEADER, ROWS, WRITERS, write, write_xlsx
from tests.helpers import dataset, read, write_csv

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
    "unknown names under keys": [
        ("Umfrage",),
        ("Topic", "All"),
        (),
        ("Bewertung", "Urteil"),
        *ROWS,
    ],
    "no header": ROWS,
    "empty last column": [(*row, "") for row in (HEADER, *ROWS)],
    "joined files": [HEADER, *ROWS[:3], HEADER, *ROWS[3:]],
}


@pytest.mark.parametrize("form", GRIDS)
@pytest.mark.parametrize("delimiter", ",;\t")
def test_layouts_give_the_clean_rows(tmp_path, delimiter, form):
    assert read(write_csv(tmp_path / "a.csv", GRIDS[form], None, delimiter=delimiter)) == ROWS


@pytest.mark.parametrize("form", GRIDS)
def test_layouts_of_a_workbook_give_the_clean_rows(tmp_path, form):
    header, *rows = GRIDS[form]
    if form == "R row names":  # A sheet has no short header: R leaves the first cell empty.
        header = (None, *header)
    assert read(write_xlsx(tmp_path / "a.xlsx", Data=[header, *rows])) == ROWS


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("kind", ["csv", "tsv", "jsonl", "json"])
def test_encodings_and_line_ends_give_the_clean_rows(tmp_path, kind, line_end, encoding):
    WRITERS[kind](path := tmp_path / f"a.{kind}", ROWS)
    write(path, path.read_text().replace("\n", line_end).encode(encoding))
    # These rows have too few accents for chardet to tell Windows-1252 from Windows-1250.
    assert read(path, encoding=encoding if encoding == "cp1252" else None) == ROWS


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
    # In a TSV file, a quoted tab and line break can look just like two of GLUE's rows.
    is_ambiguous = kind == "tsv" and any({"\t", "\n"} <= set(text) for text, _ in rows)
    assert read(path) == rows or (is_ambiguous and "assumed" in dataset(path).table.facts)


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
        ("a.csv", "Where is it?\nIs it late?\n", [("Where is it?", None), ("Is it late?", None)]),
        (
            "a.csv",
            "No.,Ticket,Queue\nA-1,It came late,x\nA-2,It came bent,y\nA-3,It is late,x\n",
            [("It came late", "x"), ("It came bent", "y"), ("It is late", "x")],
        ),
        ("a.csv", "text,label,notes\nGood, but slow,x,\nBad,y,\n", [("Bad", "y")]),
        ("a.csv", "text,label\nGood,x,\nBad,y\n", [("Good", "x"), ("Bad", "y")]),
        ("stdin", 'Ticket ID,Description\n7,"a,\nb"\n', [("a,\nb", None)]),
        ("a.txt", b"Nice\nA caf\xe9", [("Nice", None), ("A café", None)]),
        ("a.json", '{"version": 1, "texts": ["a", "b"]}', [("a", None), ("b", None)]),
        ("a.json", '{"text": "a", "tags": ["b"]}', [("a", None)]),
        (
            "a.json",
            '[["It is late.", "x"], ["It is bent.", "y"]]',
            [("It is late.", "x"), ("It is bent.", "y")],
        ),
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
        ("a.tsv", 'text\tlabel\n"a \\"b\\" c"\tx\n', [('a "b" c', "x")]),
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
