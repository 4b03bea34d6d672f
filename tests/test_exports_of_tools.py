"""Files as annotation tools, Spark, Excel and fastText write them. All are model-written."""

import json

import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from dadee_jax import InputError
from dadee_jax.cli import main
from dadee_jax.data import splits
from dadee_jax.data.dataset import Skipped, take_inventory
from dadee_jax.data.labels import several_in_one
from tests.files import HEADER, write, write_xlsx
from tests.helpers import dataset, read, write_csv

TEXTS = [
    "It's late, and bent",
    "The lid fits well",
    "Mail me@home; no luck",
    "Tea stays hot for hours",
]
ROWS = [(f"{text} {n}", ["bad", "good"][n % 2]) for n, text in enumerate(TEXTS * 3)]


def lines(path, form):
    return write(path, "".join(f"{form(*row)}\n" for row in ROWS))


def json_lines(path, record):
    return lines(path, lambda *row: json.dumps(record(*row)))


def annotation(*labels, control="mood", **more):
    return {"result": [{"from_name": control, "value": {"choices": [*labels]}}], **more}


def task(text, *annotations):
    return {
        "file_upload": "my reviews of May.csv",
        "annotations": annotations,
        "data": {"body": text},
    }


@pytest.mark.parametrize(
    "record",
    [
        lambda x, y: [x, y],
        lambda x, y: {"id": 1, "text": x, "label": [y], "Comments": []},
        lambda x, y: {"text": x, "label": y, "answer": "accept", "_input_hash": 1},
        lambda x, y: {"text": x, "options": [{"id": "a"}], "accept": [y], "answer": "accept"},
        lambda x, y: task(x, annotation("other", was_cancelled=True), annotation(y), annotation(y)),
        lambda x, y: {"id": 1, "ticket": {"body": x, "meta": {"label": y}}},
        lambda x, y: {"said": x, "mood": y, "user": {"description": f"I wrote that {x}"}},
    ],
)
def test_json_records(tmp_path, record):
    assert read(json_lines(tmp_path / "a.jsonl", record)) == ROWS


def test_only_what_annotators_accepted_and_agree_on_is_a_label(tmp_path):
    tasks = [
        task("a b c", annotation("x"), annotation("y")),
        task("d e f"),
        task("g h", annotation("x")),
    ]
    assert [y for _, y in read(write(tmp_path / "a.json", json.dumps(tasks)))] == [None, None, "x"]
    verdicts = [
        {"text": "a", "label": y, "answer": x}
        for x, y in zip(("reject", "ignore", "accept"), "yyx", strict=True)
    ]
    assert [y for _, y in read(write(tmp_path / "b.json", json.dumps(verdicts)))] == [
        None,
        None,
        "x",
    ]
    both = json.dumps([task("a b c", annotation("x", "y"), annotation("y", "x"))])
    assert read(write(tmp_path / "c.json", both)) == [("a b c", ("x", "y"))]


def test_nested_fields_by_name_in_json_and_parquet(tmp_path):
    table = pyarrow.Table.from_pylist(
        [{"a": {"p": x, "q": x[::-1]}, "b": {"r": y}} for x, y in ROWS]
    )
    times = pyarrow.array([1] * len(ROWS), pyarrow.timestamp("ns"))
    parquet.write_table(table.append_column("made", times), tmp_path / "a.parquet")
    for path in (tmp_path / "a.parquet", write(tmp_path / "a.json", json.dumps(table.to_pylist()))):
        assert read(path, text_column="a.p", label_column="b.r") == ROWS
    made = next(dataset(tmp_path / "a.parquet", text_column="a.p").table.rows()).cells["made"]
    assert made == "1970-01-01 00:00:00.000000001"


@pytest.mark.parametrize("form", ["__label__{1} {0}", "{0} __label__{1}", "__label__{1} , {0}"])
def test_fasttext(tmp_path, form):
    assert read(lines(tmp_path / "a.train", form.format)) == ROWS


@pytest.mark.parametrize("delimiter", ["@", " ", "|||", "#"])
@pytest.mark.parametrize("form", ["{0}{2}{1}", "{1}{2}{0}"])
def test_a_label_inside_each_line_is_pointed_out_and_can_be_split_off(
    tmp_path, caplog, form, delimiter
):
    path = lines(tmp_path / "a.txt", lambda *row: form.format(*row, delimiter))
    assert len(read(path)) == len(ROWS) and f"source.delimiter to {delimiter!r}" in caplog.text
    assert read(path, delimiter=delimiter) == ROWS


def test_plain_sentences_get_no_such_warning(tmp_path, caplog):
    assert read(lines(tmp_path / "a.txt", lambda x, _: f"{x}.")) and not caplog.text


@pytest.mark.parametrize("quoting", [0, 1])
def test_single_quotes(tmp_path, quoting):
    assert read(write_csv(tmp_path / "a.csv", ROWS, quotechar="'", quoting=quoting)) == ROWS


@pytest.mark.parametrize("width", [1, 2])
def test_excels_unicode_text(tmp_path, width):
    rows = [(x.replace(", ", ',\n\n"so" '), y) for x, y in ROWS]
    cells = [row[:width] for row in [("Ticket text", "Queue"), *rows]]
    path = write_csv(tmp_path / "a.txt", cells, None, "utf-16", delimiter="\t")
    assert read(path) == [(x, y if width == 2 else None) for x, y in rows]


@pytest.mark.parametrize(
    "title", [[("Category:", "All"), ("Date:", "May")], [("Topic", "All"), ()]]
)
def test_keys_and_values_above_the_header(tmp_path, title):
    rows = [*title, ("id", "text", "outcome"), *((n, *row) for n, row in enumerate(ROWS))]
    assert read(write_csv(tmp_path / "a.csv", rows, None)) == ROWS


def test_nearly_empty_columns_are_no_rivals(tmp_path):
    spilt = {3: ("and then it broke", "x"), 7: ("so I gave up", "y")}
    rows = [(y, x, *spilt.get(n, ("", ""))) for n, (x, y) in enumerate(ROWS)]
    assert read(write_csv(tmp_path / "a.csv", rows, ("v1", "v2", "", ""))) == ROWS


def test_a_row_with_too_many_fields_keeps_its_spaces(tmp_path):
    rows = dataset(
        write(tmp_path / "a.csv", "id,text\n1,it is\n2,no, not at all\n3,so\n")
    ).table.rows()
    assert [row.cells["text"] for row in rows] == ["it is", "no, not at all", "so"]


def test_a_codebook_is_not_taken_for_the_data(tmp_path):
    codes = [("Category", "Description"), ("bad", "They are not happy")]
    with pytest.raises(InputError, match="Tickets, Codes"):
        read(write_xlsx(tmp_path / "a.xlsx", Tickets=[("Said", "Queue"), *ROWS], Codes=codes))


def test_a_tables_own_labels_beat_its_name_unless_the_name_is_a_class(tmp_path, caplog):
    for folder, names in (("months", ("jan", "feb")), ("classes", ("neg", "pos"))):
        (tmp_path / folder).mkdir()
        for name, rows in zip(names, (ROWS[6:], ROWS[:6]), strict=True):
            write_csv(tmp_path / folder / f"{name}.csv", rows, ("text", "topic"))
    assert read(tmp_path / "months") == ROWS and "label_column to 'file'" in caplog.text
    assert {y for _, y in read(tmp_path / "months", label_column="file")} == {"jan", "feb"}
    assert {y for _, y in read(tmp_path / "classes")} == {"neg", "pos"}
    assert "label_column to 'topic'" in caplog.text


def test_sparks_folders(tmp_path):
    for folder in ("parts", "by/mood=bad", "by/mood=good"):
        for name in ("_SUCCESS", "_committed_1", ".part-0.crc", "part-00002.csv"):
            write(tmp_path / folder / name, "")
    write(tmp_path / "parts/LICENSE", "Free for all.")
    for number, label in enumerate(("bad", "good")):
        write_csv(tmp_path / f"parts/part-0000{number}.csv", ROWS[number::2], ("text", "mood"))
        write_csv(
            tmp_path / f"by/mood={label}/part-0.csv", [x[:1] for x in ROWS[number::2]], HEADER[:1]
        )
    assert (
        sorted(read(tmp_path / "parts", labels="required"))
        == sorted(read(tmp_path / "by"))
        == sorted(ROWS)
    )


def test_odd_bytes_in_one_file_do_not_stop_a_folder(tmp_path):
    write(tmp_path / "a/1.txt", b"A good lamp, barely used.\n\xc8\xcf\xd2\xcf\xdb\xc1\xd1 \x81\x98")
    write(tmp_path / "b/1.txt", "A fan")
    assert [(x[:5], y) for x, y in read(tmp_path)] == [("A goo", "a"), ("A fan", "b")]


def test_inspect_names_the_flag_for_a_label_that_it_cannot_choose(tmp_path, capsys):
    rows = [(*row, "uv"[n // 6]) for n, row in enumerate(ROWS)]
    assert (
        main(["inspect", str(write_csv(tmp_path / "a.csv", rows, ("text", "mood", "team")))]) == 0
    )
    assert "'mood', 'team', name it with --label-column" in capsys.readouterr().out


@pytest.mark.parametrize(
    "names", [["1", "1,5", "5"], ["Home, Garden", "Toys"], ["[0, 10]", "(10, 20]"], ["C#", "C"]]
)
def test_these_are_single_labels(names):
    assert several_in_one(names) is None


_CELLS = st.text('aA \n\t,"ßé', max_size=4)


@given(st.lists(st.tuples(_CELLS, _CELLS) | st.just(HEADER), max_size=6), st.booleans())
def test_reading_by_column_gives_what_reading_by_row_does(tmp_path_factory, rows, need_labels):
    rows = [*ROWS[:2], *[("a b c", "x")] * 252, *rows]  # Two blocks.
    data = dataset(write_csv(tmp_path_factory.getbasetemp() / "blocks.csv", rows))
    found, skipped = take_inventory(data, need_labels), Skipped()
    expected = [*data._usable(data.table.rows(), need_labels, skipped)]
    assert [*found.select(range(len(found)))] == expected and found.skipped.places == skipped.places
    tidy = [x._replace(text=" ".join(x.text.casefold().split())) for x in expected[-8:]]
    assert found.hashes[-8:].tolist() == [*map(splits.text_hash, tidy)]


def test_a_column_of_ids_is_not_taken_for_a_missing_text(tmp_path):
    path = write_csv(tmp_path / "a.csv", enumerate(x[1] for x in ROWS), ("id", "label"))
    with pytest.raises(InputError, match=r"which column .* holds the text"):
        dataset(path)


def test_a_terminals_colour_codes_do_not_make_a_file_binary(tmp_path):
    rows = [(f"\x1b[31m{text}\x1b[0m", label) for text, label in ROWS]
    examples = dataset(write_csv(tmp_path / "a.csv", rows)).examples(True)
    assert [(x.text, x.label) for x in examples] == rows
