"""Columns are chosen on evidence, and what a file states is used. All rows are model-written."""

import json
import re

import openpyxl
import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from dadee_jax import InputError
from dadee_jax.data.columns import Request
from dadee_jax.data.dataset import Columns, take_inventory
from dadee_jax.data.reader import open_dataset
from tests.files import HEADER, write, write_xlsx
from tests.helpers import dataset, read, write_csv

BY_CLASS = {
    "bikes": ["The chain keeps slipping.", "My front brake squeals.", "A spoke has snapped."],
    "boats": ["The hull takes on water.", "One oar has split.", "Our sail tore at the seam."],
}
ROWS = [(text, label) for label, texts in BY_CLASS.items() for text in texts]
UNLABELLED = [(text, None) for text, _ in ROWS]


def json_lines(path, record, rows=ROWS):
    return write(path, "".join(json.dumps(record(*row)) + "\n" for row in rows))


def in_every_format(folder, title, header, rows):
    """Formats that name their own columns have no place for a title or an empty row."""
    grid = [*title, header, *rows]
    records = [dict(zip(header, row, strict=True)) for row in rows if row]
    by_column = {name: [record[name] for record in records] for name in header}
    parquet.write_table(pyarrow.table(by_column), folder / "a.parquet")
    return [
        folder / "a.parquet",
        write_csv(folder / "a.csv", grid, None),
        write_csv(folder / "semicolons.csv", grid, None, delimiter=";"),
        write_csv(folder / "a.tsv", grid, None, delimiter="\t"),
        write_csv(folder / "a.txt", grid, None, "utf-16", delimiter="\t"),
        write_xlsx(folder / "a.xlsx", Data=grid),
        write(folder / "lists.json", json.dumps(grid)),
        write(folder / "lists.jsonl", "\n".join(map(json.dumps, grid))),
        write(folder / "records.json", json.dumps(records)),
        write(folder / "records.jsonl", "\n".join(map(json.dumps, records))),
        write(folder / "columns.json", json.dumps(by_column)),
    ]


@settings(max_examples=30)
@given(
    text=st.sampled_from(
        ["text", "Review Text", "Guest comment", "Anliegen", "Q1", "Why?", "内容"]
    ),
    label=st.sampled_from(["label", "Category", "Desk", "Abteilung", "Q2", "Which shop?"]),
    extras=st.sets(st.sampled_from(["Ticket ID", "createdAt", "annotator", "split"])),
    title=st.sampled_from([[], [["Repairs in May"]], [["Repairs"], [], ["Made by:", "Kim"], []]]),
    gap=st.integers(1, len(ROWS) - 1),
    data=st.data(),
)
def test_one_table_gives_the_same_examples_in_every_format(
    tmp_path_factory, text, label, extras, title, gap, data
):
    header = data.draw(st.permutations([text, label, *sorted(extras)]))
    expected = [(x, None if n == gap else y) for n, (x, y) in enumerate(ROWS)]
    rows = []
    for n, (x, y) in enumerate(expected):
        cells = {text: x, label: y, "Ticket ID": f"T-{n}", "createdAt": f"2024-05-0{n + 1}"}
        cells |= {"annotator": ["kim", "lee"][n % 2], "split": ["train", "test"][n // 4]}
        rows += [[]] * (n == gap) + [[cells[name] for name in header]]
    for path in in_every_format(tmp_path_factory.getbasetemp(), title, header, rows):
        assert read(path) == expected, path.name


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *((x, "uv") for x in ("annotator", "Status", "workerId", "predicted_label", "user_name")),
        ("total_predictions", "01"),
        ("portion", ["train", "test"]),
        ("received", ["2024-05-01", "2024-05-02"]),
    ],
)
def test_bookkeeping_is_the_label_only_if_it_is_named(tmp_path, name, values):
    rows = [(text, values[n % 2]) for n, (text, _) in enumerate(ROWS)]
    path = write_csv(tmp_path / "a.csv", rows, ("text", name))
    assert read(path) == UNLABELLED
    with pytest.raises(InputError, match=rf"one of '{name}' with source\.label_column"):
        read(path, labels="required")
    assert read(path, labels="required", label_column=name) == rows


def test_the_only_other_column_is_the_label_with_a_warning(tmp_path, caplog):
    assert read(write_csv(tmp_path / "a.csv", ROWS, ("text", "shop"))) == ROWS
    assert "assumed that 'shop' is the label" in caplog.text


def test_every_column_that_a_message_offers_can_be_named(tmp_path):
    path = json_lines(tmp_path / "a.jsonl", lambda x, y: {"a": {"p": x, "q": x}, "b": [{"r": y}]})
    with pytest.raises(InputError, match=r"source\.text_column") as error:
        read(path)
    assert (offered := re.findall(r"'([\w.]+)'", str(error.value))) == ["a.p", "a.q", "b.r"]
    assert [read(path, text_column=name)[0][0] for name in offered] == [ROWS[0][0], *ROWS[0]]


@pytest.mark.parametrize("name", ["text", "Comments", "ticket_body"])
@pytest.mark.parametrize("more", [(), ("amount",)])
def test_an_empty_text_column_is_named(tmp_path, name, more):
    rows = [(n, f"2024-05-0{n + 1}", "", y, *[n * 7] * len(more)) for n, (_, y) in enumerate(ROWS)]
    with pytest.raises(InputError, match=f"'{name}' of .* is empty"):
        read(write_csv(tmp_path / "a.csv", rows, ("id", "date", name, "label", *more)))


def test_classes_are_not_taken_for_missing_texts(tmp_path):
    path = write_csv(tmp_path / "a.csv", [("", y) for _, y in ROWS], ("Anliegen", "Team"))
    with pytest.raises(InputError, match=r"which column .* holds the text"):
        read(path)


def test_a_text_column_may_start_late(tmp_path):
    assert read(write_csv(tmp_path / "a.csv", [("", "bikes")] * 600 + ROWS)) == ROWS


def taxonomy(text, label):
    result = {"from_name": "kind", "type": "taxonomy", "value": {"taxonomy": [[label]]}}
    annotations = [{"id": 1, "was_cancelled": False, "result": [result]}]
    return {"data": {"text": text}, "annotations": annotations, "total_predictions": len(text) % 2}


def responses(text, *labels):
    given = [{"value": label, "user_id": f"u{n}"} for n, label in enumerate(labels)]
    answers = {"responses": {"label": given} if given else {}, "status": str(len(given))}
    return {"fields": {"text": text}, "suggestions": {"label": {"value": "cars"}}, **answers}


def chat(text, label, field="messages", keys=("role", "content"), roles=("user", "assistant")):
    turns = [("system", "Name the shop."), *zip(roles, (text, label), strict=True)]
    return {field: [dict(zip(keys, turn, strict=True)) for turn in turns]}


@pytest.mark.parametrize(
    "record",
    [
        taxonomy,
        responses,
        chat,
        lambda x, y: chat([{"type": "text", "text": x}], y),
        lambda x, y: chat(x, y, "conversations", ("from", "value"), ("human", "gpt")),
        lambda x, y: {"number": len(x), "body": x, "labels": [{"id": 1, "name": y, "color": y[1]}]},
        lambda x, y: {"body": x, "label": y, "reply": {"text": f"We regret that {x}"}},
        lambda x, y: {"text": x, "cats": {name: float(name == y) for name in BY_CLASS}},
        lambda x, y: [x, {"cats": {name: name == y for name in BY_CLASS}}],
        lambda x, y: {"text": x} | {name: int(name == y) for name in [*BY_CLASS, "quality"]},
    ],
)
def test_values_inside_records(tmp_path, record):
    assert read(json_lines(tmp_path / "a.jsonl", record), labels="required") == ROWS


def test_responses_that_are_missing_or_differ_are_no_label(tmp_path):
    path = json_lines(tmp_path / "a.jsonl", responses, [("a",), ("b", "x", "y"), ("c", "x", "x")])
    expected = [("a", None), ("b", None), ("c", "x")]
    assert read(path) == read(path, label_column="responses.label") == expected


def test_marked_spans_are_no_label(tmp_path):
    def task(text, label):
        result = {"from_name": "label", "value": {"start": 0, "end": 3, "labels": [label]}}
        return {"data": {"text": text}, "annotations": [{"result": [result]}]}

    assert read(json_lines(tmp_path / "a.jsonl", task)) == UNLABELLED


def test_verdicts_on_one_label_are_two_classes(tmp_path):
    rows = [("a", "accept"), ("b", "reject"), ("c", "ignore")]
    path = json_lines(
        tmp_path / "a.jsonl", lambda x, y: {"text": x, "label": "B", "answer": y}, rows
    )
    assert read(path) == [*rows[:2], ("c", None)]


def test_a_column_for_each_class_in_a_csv_file(tmp_path):
    rows = [(x, int(y == "bikes"), int(y == "boats")) for x, y in ROWS]
    path = write_csv(tmp_path / "a.csv", rows, ("text", *BY_CLASS))
    assert read(path) == ROWS and read(path, labels="evident") == UNLABELLED


def groups(key):
    return [{"tag": y, key: xs, "responses": [f"Ask in {y} then."]} for y, xs in BY_CLASS.items()]


@pytest.mark.parametrize(
    "document", [BY_CLASS, {"intents": groups("patterns")}, groups("examples")]
)
def test_texts_grouped_by_class(tmp_path, document):
    assert read(write(tmp_path / "a.json", json.dumps(document))) == ROWS


def test_groups_under_an_unusual_name_must_be_named(tmp_path):
    path = write(tmp_path / "a.json", json.dumps(groups("sayings")))
    with pytest.raises(InputError, match=r"'sayings'.* source\.text_column"):
        read(path)
    assert read(path, text_column="sayings") == ROWS


@pytest.mark.parametrize("items", [ROWS, BY_CLASS["bikes"], [{"text": "a"}]])
def test_lists_by_split_are_refused(tmp_path, items):
    with pytest.raises(InputError, match="several lists of records: train, test"):
        read(write(tmp_path / "a.json", json.dumps({"train": items, "test": items})))


@pytest.mark.parametrize("name", ["label", "coarse"])
def test_parquet_names_its_classes(tmp_path, name):
    feature = {"names": list(BY_CLASS), "_type": "ClassLabel"}
    metadata = {"huggingface": json.dumps({"info": {"features": {name: feature}}})}
    columns = {"text": ["a b", "c d", "e f"], name: [1, 0, -1], "town": ["u", "v", "u"]}
    parquet.write_table(pyarrow.table(columns, metadata=metadata), path := tmp_path / "a.parquet")
    assert read(path) == [("a b", "boats"), ("c d", "bikes"), ("e f", None)]


def test_merged_and_error_cells(tmp_path):
    book = openpyxl.Workbook()
    for row in [("Repairs",), HEADER, *ROWS, ("Call me.", "#N/A"), ("#REF!", "boats"), ("Hi.",)]:
        book.active.append(row)
    for cells in ("A1:B1", "B3:B5", "B6:B8"):
        book.active.merge_cells(cells)
    book.save(path := tmp_path / "a.xlsx")
    assert read(path) == [*ROWS, ("Call me.", None), ("Hi.", None)]
    assert read(write_csv(tmp_path / "a.csv", [("Call me.", "#N/A")])) == [("Call me.", None)]


QUESTIONS = ("Start Date", "Progress", "What is broken?", "Which shop is it for?")


@pytest.mark.parametrize(
    "extra",
    [
        [QUESTIONS, [json.dumps({"ImportId": x}) for x in ("startDate", "progress", "Q1", "Q2")]],
        [QUESTIONS],
        [("", "", "Open-Ended Response", "Response")],
        [("date", "percent", "string", "nominal")],
    ],
)
def test_extra_header_rows(tmp_path, caplog, extra):
    header = ["StartDate", "Progress", "Q1", "Q2"]
    rows = [header, *extra, *((f"2024-05-0{n + 1} 10:00", 100, *x) for n, x in enumerate(ROWS))]
    for path in write_csv(tmp_path / "a.csv", rows, None), write_xlsx(tmp_path / "a.xlsx", A=rows):
        assert read(path) == ROWS and dataset(path).table.columns == header
    assert "extra header on line 2" in caplog.text


@pytest.mark.parametrize("first", [("NA", "NA"), ("", ""), ("unknown", 3)])
def test_a_first_row_without_its_numbers_is_data(tmp_path, first):
    rows = [(*row, *((n, 5) if n else first)) for n, row in enumerate(ROWS)]
    assert read(write_csv(tmp_path / "a.csv", rows, (*HEADER, "age", "visits"))) == ROWS


@pytest.mark.parametrize("name", ["a.{}", "a.txt"])
@pytest.mark.parametrize(
    ("kind", "content"),
    [
        ("yaml", 'version: "3.1"\nnlu:\n- intent: bikes\n  examples: |\n    - It slips.\n'),
        ("yaml", "- text: It slips.\n  label: bikes\n"),
        ("arff", "% Repairs\n@RELATION r\n@attribute text string\n@data\n'It slips.'\n"),
        ("xml", "<rows>\n  <row label='bikes'>It slips.</row>\n</rows>\n"),
        ("html", "<!DOCTYPE html>\n<table><tr><td>It slips.</td></tr></table>\n"),
        ("sql", "-- A dump\nINSERT INTO repairs VALUES ('It slips.', 'bikes');\n"),
    ],
)
def test_formats_that_are_not_read_are_refused_by_name(tmp_path, name, kind, content):
    path = write(tmp_path / name.format(kind), content)
    with pytest.raises(InputError, match=rf"{kind.upper()} format.*source\.format to text"):
        read(path)
    assert len(read(path, format="text")) == content.count("\n")


@pytest.mark.parametrize("first", ["Note: it slips", "<3 this bike", "ARROWS point left", "[1] ok"])
def test_texts_that_only_resemble_markup_are_read(tmp_path, first):
    assert read(write(tmp_path / "a.txt", f"{first}\nIt leaks.\n"))[0] == (first, None)


@pytest.mark.parametrize("names", [("part-0", "part-1"), ("jan", "feb"), ("train", "test")])
@pytest.mark.parametrize("labels", ["required", "evident", "ignored"])
def test_a_folder_of_labelled_parts_keeps_its_domains(tmp_path, names, labels):
    rows = [(*row, ["north", "south"][n % 2]) for n, row in enumerate(ROWS)]
    for name, part in zip(sorted(names), (rows[:4], rows[4:]), strict=True):
        write_csv(tmp_path / f"{name}.csv", part, (*HEADER, "town"))
    found = open_dataset(str(tmp_path), Request(labels=labels, usual_domain="town"), "")
    assert found.columns == Columns("text", None, None if labels == "ignored" else "label")
    inventory = take_inventory(found, need_labels=labels == "required")
    assert [inventory.domain_names[index] for index in inventory.domains] == [x[2] for x in rows]


def test_the_names_of_splits_are_no_classes(tmp_path):
    for name in ("train", "test"):
        write(tmp_path / f"{name}.txt", "It slips.\n")
    assert read(tmp_path) == [("It slips.", None)] * 2
