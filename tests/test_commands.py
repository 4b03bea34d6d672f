import csv
import gzip
import io
import json
import signal
import subprocess
import sys

import pytest

import dadee_jax
from dadee_jax.cli import main
from dadee_jax.data.writing import inert
from dadee_jax.exits.predictor import Predictor
from tests.helpers import REFERENCE, ROOT, write_csv

RUN = str(REFERENCE / "run-v1.zip")
ROWS = [("007", "it is not\nthe é", "mine"), ("-5", "=and(it)", "@me"), ("8", "", "")]


@pytest.fixture
def file(tmp_path):
    return str(write_csv(tmp_path / "in.csv", ROWS, ("id", "text", "confidence")))


def test_inspect_never_imports_jax(file):
    code = "import sys, dadee_jax.cli as cli; cli.main(); assert 'jax' not in sys.modules"
    out = subprocess.check_output(
        [sys.executable, "-c", code, "inspect", file], cwd=ROOT, text=True
    )
    assert "1 skipped, no text: line 5" in out and "'id', 'text', 'confidence'" in out


def test_inspect_rows(capsys, tmp_path):
    assert (
        main(["inspect", "--rows", str(write_csv(tmp_path / "a.csv", [("é", "x"), ("é", "X ")]))])
        == 0
    )
    rows = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert rows == [{"text": "é", "text_pair": None, "label": "x"}] * 2


def test_json_lines_keep_every_row_and_column(file, tmp_path):
    assert main(["predict", RUN, file, "-o", str(tmp_path / "out.jsonl.gz")]) == 0
    rows = map(json.loads, gzip.decompress((tmp_path / "out.jsonl.gz").read_bytes()).splitlines())
    answers = dadee_jax.load(RUN).predict([text for _, text, _ in ROWS[:2]])
    *rows, blank = rows
    assert [*blank.values()] == [*ROWS[2], None, None, None]
    for row, given, answer in zip(rows, ROWS[:2], answers, strict=True):
        assert list(row) == [
            "id",
            "text",
            "confidence",
            "predicted_label",
            "confidence_2",
            "exit_layer",
        ]
        assert [*row.values()] == [
            *given,
            answer.label,
            pytest.approx(answer.confidence, abs=1e-6),
            answer.exit_layer,
        ]


def test_csv_cells_cannot_run(file, tmp_path):
    assert main(["predict", RUN, file, "-o", str(tmp_path / "out.csv"), "--threshold=1"]) == 0
    with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as out:
        rows = list(csv.reader(out))
    assert [row[:3] for row in rows[1:]] == [[*ROWS[0]], ["-5", "'=and(it)", "'@me"], [*ROWS[2]]]
    assert [row[-1] for row in rows] == ["exit_layer", "3", "3", ""]


@pytest.mark.parametrize(("encoding", "start"), [("utf-8", "text"), ("cp1252", "\ufefftext")])
def test_only_a_spreadsheets_file_gets_a_byte_order_mark(tmp_path, encoding, start):
    path = write_csv(tmp_path / "a.csv", [("é", "x")], encoding=encoding)
    assert main(["predict", RUN, str(path), "-o", str(tmp_path / "out.csv")]) == 0
    assert (tmp_path / "out.csv").read_text("utf-8").startswith(start)


@pytest.mark.parametrize("cell", ["=1", "+A1", "-2+3", "@x", "\t1", "\r1", " =1", "＝1"])
def test_every_formula_start_is_defused(cell):
    assert inert(cell) == f"'{cell}"


def test_a_formula_after_a_semicolon_is_defused():
    assert inert("fine;=SUM(A1); - ok\n- a list") == "fine;'=SUM(A1); - ok\n- a list"


@pytest.mark.parametrize(
    ("content", "texts", "answered"),
    [
        (b"it is\n\nnot", ["it is", "", "not"], [True, False, True]),
        (b'{"text": "it"}\n\n{"te\n{"text": "a"}\n', ["it", None, "a"], [True, False, True]),
    ],
)
def test_standard_input(monkeypatch, capsys, content, texts, answered):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert main(["predict", RUN, "--output-format=jsonl"]) == 0
    rows = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [row.get("text") for row in rows] == texts
    assert [row["predicted_label"] is not None for row in rows] == answered


def test_the_input_is_never_overwritten(file, tmp_path, capsys):
    (tmp_path / "link.csv").symlink_to(file)
    for output in (file, str(tmp_path / "link.csv")):
        assert main(["predict", RUN, file, "-o", output]) == 2
        assert "is the input" in capsys.readouterr().err


def test_an_output_keeps_its_permissions(file, tmp_path):
    (out := tmp_path / "out.csv").touch()
    out.chmod(0o640)
    assert main(["predict", RUN, file, "-o", str(out)]) == 0
    assert out.stat().st_size and out.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_prediction_leaves_the_old_output(file, tmp_path, monkeypatch, number):
    def interrupt(*_):
        signal.raise_signal(number)

    monkeypatch.setattr(Predictor, "predict", interrupt)
    (tmp_path / "out.csv").write_text("old")
    assert main(["predict", RUN, file, "-o", str(tmp_path / "out.csv")]) == 128 + number
    assert (tmp_path / "out.csv").read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.csv", "out.csv"]
