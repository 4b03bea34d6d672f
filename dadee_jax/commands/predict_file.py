"""`dadee predict`: one output row for each input row, with the user's columns kept."""

import contextlib
import dataclasses
import logging
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from more_itertools import chunked

from dadee_jax.base import storage
from dadee_jax.base.errors import InputError
from dadee_jax.base.progress import progress_bar
from dadee_jax.commands.inputs import InputFile
from dadee_jax.data.columns import Request
from dadee_jax.data.dataset import Columns, Dataset, Skipped
from dadee_jax.data.formats.grid import unused_name
from dadee_jax.data.formats.table import Row, Table
from dadee_jax.data.reader import open_dataset
from dadee_jax.data.writing import output_file, write_csv, write_jsonl
from dadee_jax.engine.loading import predictor, read_saved
from dadee_jax.exits.predictor import WINDOW, Exit, Predictor
from dadee_jax.run_folder.layout import RunFolder
from dadee_jax.run_folder.opening import opened

_log = logging.getLogger(__name__)
_ADDED = ("predicted_label", "confidence", "exit_layer")
_WRITERS = {"csv": write_csv, "jsonl": write_jsonl}


@dataclasses.dataclass(frozen=True)
class Job:
    run: str
    file: InputFile
    output: str | None
    output_format: str | None
    stage: str | None
    exit: Exit


def predict_file(job: Job) -> None:
    kind = _output_format(job)
    with opened(job.run) as (folder, inside), _spooled(job.file.path) as spec:
        dataset = _open(job, spec, folder)
        total = sum(1 for _ in _records(dataset.table))
        columns = dataset.table.columns
        added = [unused_name(name, columns) for name in _ADDED]
        with output_file(job.output) as file:
            model = predictor(read_saved(folder, inside, job.stage))
            if kind == "csv" and job.output and _is_from_spreadsheet(dataset.table):
                file.write("\ufeff")  # Without it, Excel garbles everything but ASCII.
            _WRITERS[kind](file, columns + added, _answered(model, dataset, added, job.exit, total))
    if job.output:
        _log.info("Wrote %s rows to %s.", f"{total:,}", job.output)


def _records(table: Table) -> Iterator[Row]:
    """The rows that get a line of output: all but the blank lines between records."""
    return (row for row in table.rows() if row.cells or row.fault)


def _answered(
    model: Predictor, dataset: Dataset, added: list[str], exit: Exit, total: int
) -> Iterator[dict[str, Any]]:
    unreadable, empty = Skipped(), 0
    with progress_bar("predicting", total, "row") as bar:
        for rows in chunked(_records(dataset.table), WINDOW):
            examples = [dataset.example(row) for row in rows if not row.fault]
            empty += sum(not example.text for example in examples)
            answers = iter(model.predict([example.texts for example in examples], exit))
            for row in rows:
                values: tuple[Any, ...] = (None,) * len(added)
                if row.fault:
                    unreadable.add(row.fault, row.place)
                else:
                    answer = next(answers)
                    values = answer.label, round(answer.confidence, 6), answer.exit_layer
                yield row.cells | dict(zip(added, values, strict=True))
            bar.update(len(rows))
    for line in unreadable.lines():
        _log.warning("Written without a prediction: %s.", line)
    if empty:
        _log.warning(
            "%s rows have no text. They got the model's answer to an empty one.", f"{empty:,}"
        )


def _open(job: Job, spec: str, folder: RunFolder) -> Dataset:
    pairs, reading = folder.read_model_config().pairs, job.file.reading
    config = folder.read_manifest().get("config", {})
    # The names that the run was given are the first guess here.
    named = {k: v for side in ("source", "target") for k, v in config.get(side, {}).items() if v}
    like = Columns(named.get("text_column", "text"), named.get("text_pair_column"), None)
    dataset = open_dataset(spec, Request(reading, "--", "ignored", like), job.file.data_dir)
    if pairs != (dataset.columns.text_pair is not None):
        wanted = "pairs of texts" if pairs else "single texts"
        raise InputError(
            f"The model reads {wanted}, and {job.file.path} does not hold those. "
            "Name the columns with --text-column and --text-pair-column."
        )
    return dataset


def _is_from_spreadsheet(table: Table) -> bool:
    return table.format == "xlsx" or table.facts.get("encoding", "utf-8") != "utf-8"


def _output_format(job: Job) -> str:
    if job.output is None:
        return job.output_format or "csv"
    output, source = Path(job.output).resolve(), Path(job.file.path).expanduser().resolve()
    if output.is_dir():
        raise InputError(f"{job.output} is a folder. Name the file to write.")
    if source in output.parents:
        raise InputError(f"{job.output} lies in the input folder, and would be read as a class.")
    with contextlib.suppress(OSError):
        read = os.fstat(sys.stdin.fileno()) if job.file.path == "-" else source.stat()
        if stat.S_ISREG(read.st_mode) and os.path.samestat(read, output.stat()):
            raise InputError(f"{job.output} is the input. Write the predictions to another file.")
    suffix = Path(job.output.lower().removesuffix(".gz")).suffix[1:].replace("ndjson", "jsonl")
    if job.output_format is None and suffix not in (*_WRITERS, ""):
        raise InputError(f"Name the output .csv or .jsonl, or give --output-format: {job.output}.")
    return job.output_format or suffix or "csv"


@contextlib.contextmanager
def _spooled(file: str) -> Iterator[str]:
    """A pipe goes to disk first, since finding an encoding and columns takes a second reading."""
    if file != "-" and not (Path(file).is_fifo() or file == "/dev/stdin"):
        yield file
        return
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "stdin")
        with (
            storage.writing(path),
            contextlib.nullcontext(sys.stdin.buffer) if file == "-" else open(file, "rb") as pipe,
            path.open("wb") as spool,
        ):
            shutil.copyfileobj(pipe, spool)
        yield str(path)
