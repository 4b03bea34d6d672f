"""A sweep's figures: means, deviations and paired intervals, with the paper's beside them."""

import csv
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dadee_jax.evaluation.intervals import gain_over_seeds, paired_gain
from dadee_jax.methods.registry import with_method_defaults
from dadee_jax.settings import Settings
from dadee_jax.sweeps.plan import Cell, DomainPair, Sweep
from dadee_jax.sweeps.records import CellRecord, unpack_bits

FINAL = "dadee final"
AVERAGE = "average"
_BACKBONES = {"table2": "roberta-base"}

Scored = dict[int, CellRecord]  # One set's part of a cell's record, by seed.


class Entry(NamedTuple):
    """One method on one pair, or on the average of all. Figures are in per cent."""

    test_set: str
    pair: str
    method: str
    seeds: int
    accuracy: float | None = None
    deviation: float | None = None
    gain: float | None = None  # Over the first method.
    gain_low: float | None = None
    gain_high: float | None = None
    speedup: float | None = None
    paper: float | None = None


def entries(sweep: Sweep, cells: Sequence[Cell], records: dict[str, CellRecord]) -> list[Entry]:
    rows = list(dict.fromkeys(cell.row for cell in cells))
    columns = [
        shown
        for column in dict.fromkeys(sweep.methods)
        for shown in ([FINAL, column] if column == "dadee" and len(sweep.methods) > 1 else [column])
    ]
    by_place: dict[tuple[DomainPair, str], list[Cell]] = {}
    for cell in cells:
        by_place.setdefault((cell.row, cell.column), []).append(cell)
    keys = {id(cell): cell.key for cell in cells}

    def scored(test_set: str, row: DomainPair, column: str) -> Scored:
        found = (
            (cell.settings.seed, records.get(keys[id(cell)], {}).get("scored", {}).get(test_set))
            for cell in by_place[row, "dadee" if column == FINAL else column]
        )
        return {seed: part for seed, part in found if part}

    def entry(test_set: str, title: str, among: list[DomainPair], column: str) -> Entry:
        ours = [scored(test_set, row, column) for row in among]
        first = [scored(test_set, row, sweep.methods[0]) for row in among]
        places = [by_place[row, "dadee" if column == FINAL else column][0] for row in among]
        quoted = [papers_figure(sweep.name, cell, column) for cell in places]
        paper = None if None in quoted else float(np.mean(np.array(quoted)))
        figures = summarise(ours, None if column == sweep.methods[0] else first, column == FINAL)
        return Entry(test_set, title, column, *figures)._replace(paper=paper)

    table = []
    for test_set in sweep.scored_on:
        having = [row for row in rows if any(scored(test_set, row, c) for c in columns)]
        shown = rows if test_set == "held_out" else having
        groups = [(row.title, [row]) for row in shown] + [(AVERAGE, shown)] * (len(shown) > 1)
        table += [entry(test_set, *group, column) for group in groups for column in columns]
    return table


def summarise(ours: list[Scored], baseline: list[Scored] | None, final: bool) -> tuple[Any, ...]:
    """An entry's figures, from the seeds that every one of the pairs has."""
    answer, seeds = "final_layer" if final else "early_exit", _common_seeds(ours)
    if not seeds:
        return (0,)
    by_seed = [100 * np.mean([unpack_bits(x[s], answer).mean() for x in ours]) for s in seeds]
    deviation = float(np.std(by_seed, ddof=1)) if len(seeds) > 1 else None
    speedup = 1.0 if final else float(np.mean([x[s]["speedup"] for x in ours for s in seeds]))
    gain = (None,) * 3 if baseline is None else paired(ours, baseline, answer)
    return len(seeds), float(np.mean(by_seed)), deviation, *gain, speedup


def paired(
    ours: list[Scored], baseline: list[Scored], answer: str, against: str = "early_exit"
) -> tuple[float | None, ...]:
    """The mean gain in points and its 95% interval, over the seeds that scored the same texts."""
    both = list(zip(ours, baseline, strict=True))
    seeds = [
        seed
        for seed in _common_seeds(ours + baseline)
        if all(x[seed]["fingerprint"] == b[seed]["fingerprint"] for x, b in both)
    ]
    if not seeds:
        return None, None, None
    gains = [
        [paired_gain(unpack_bits(b[s], against), unpack_bits(x[s], answer)) for s in seeds]
        for x, b in both
    ]
    test_sets = [len({x[seed]["fingerprint"] for seed in seeds}) for x in ours]
    return tuple(100 * x for x in gain_over_seeds(gains, test_sets).values())


def papers_figure(table: str, cell: Cell, column: str) -> float | None:
    """Only for a cell with the paper's backbone and settings."""
    if not _is_as_in_paper(table, cell.settings) or column not in (FINAL, cell.settings.method):
        return None
    line = _paper().get((table, *cell.row), {})
    return float(figure) if (figure := line.get(column.removeprefix("dadee "))) else None


def _is_as_in_paper(table: str, settings: Settings) -> bool:
    def essentials(s: Settings) -> tuple[object, ...]:
        schedules = (
            (x.epochs, x.max_steps, x.batch_size, x.learning_rate) for x in (s.train, s.adapt)
        )
        model = s.model.max_length, s.model.pooling, s.model.truncation, s.model.prefix
        s = with_method_defaults(s)
        return *schedules, *model, s.train.exit_learning_rate, s.adapt.guard, s.exit

    backbone = settings.model.name.rpartition("/")[2]
    is_same = essentials(settings) == essentials(Settings())
    return is_same and backbone == _BACKBONES.get(table, "bert-base-uncased")


@functools.cache
def _paper() -> dict[tuple[object, ...], dict[str, str]]:
    """Tables 1 to 5 of Bajpai and Hanawal (2024), by table and row."""
    with Path(__file__).with_name("paper.csv").open(newline="") as file:
        return {
            (x["table"], x["source"], x["target"], int(x["examples"] or 0) or None): x
            for x in csv.DictReader(file)
        }


def _common_seeds(parts: list[Scored]) -> list[int]:
    return sorted(set.intersection(*map(set, parts)))
