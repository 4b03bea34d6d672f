"""Computes a sweep's means, deviations and paired intervals, and quotes the paper's figures."""

import csv
import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from more_itertools import map_reduce

from dadee_jax.evaluation.intervals import gain_over_seeds, paired_gain
from dadee_jax.fitting.registry import with_method_defaults
from dadee_jax.settings import Settings
from dadee_jax.sweeps.plan import Cell, DomainPair, Sweep
from dadee_jax.sweeps.records import CellRecord, unpack_bits

FINAL, ONLINE = "dadee final", "ceebert online"
# A view is a column that shows another of a method's answers, before that method's own.
VIEWS = {FINAL: ("dadee", "final_layer"), ONLINE: ("ceebert", "online")}
AVERAGE = "average"
_BACKBONES = {"table2": "roberta-base"}

Scored = dict[int, CellRecord]  # This maps a seed to one test set's part of its cell's record.


class Entry(NamedTuple):
    """Holds one method on one pair, or on the average of all. Figures are in per cent."""

    test_set: str
    pair: str
    method: str
    seeds: int
    accuracy: float | None = None
    deviation: float | None = None
    gain: float | None = None  # The gain is over the first method.
    gain_low: float | None = None
    gain_high: float | None = None
    speedup: float | None = None
    paper: float | None = None
    # These describe the last layer, and the gains are over the method's own unadapted model.
    own_gain: float | None = None
    own_gain_low: float | None = None
    own_gain_high: float | None = None
    auroc: float | None = None
    auroc_gain: float | None = None
    auroc_gain_low: float | None = None
    auroc_gain_high: float | None = None


def entries(sweep: Sweep, cells: Sequence[Cell], records: dict[str, CellRecord]) -> list[Entry]:
    rows = list(dict.fromkeys(cell.row for cell in cells))
    names = list(dict.fromkeys(cell.column for cell in cells))
    views = {method: [view] for view, (method, _) in VIEWS.items() if len(names) > 1}
    columns = [x for name in names for x in (*views.get(name, []), name)]
    by_place = map_reduce(cells, lambda cell: (cell.row, cell.column))

    def scored(test_set: str, row: DomainPair, column: str) -> Scored:
        method, answer = _view(column)
        found = {
            cell.settings.seed: records.get(cell.key, {}).get("scored", {}).get(test_set)
            for cell in by_place[row, method]
        }
        return {seed: part for seed, part in found.items() if part and answer in part["right"]}

    def entry(test_set: str, title: str, among: list[DomainPair], column: str) -> Entry:
        ours = [scored(test_set, row, column) for row in among]
        first = [scored(test_set, row, names[0]) for row in among]
        method, answer = _view(column)
        places = [by_place[row, method][0] for row in among]
        quoted = [papers_figure(sweep.name, cell, column) for cell in places]
        paper = None if None in quoted else float(np.mean(np.array(quoted)))
        figures = summarise(ours, None if column == names[0] else first, answer)
        learnt = {} if column in VIEWS else adaptation(ours)
        return Entry(test_set, title, column, *figures)._replace(paper=paper, **learnt)

    table = []
    for test_set in sweep.scored_on:
        having = [row for row in rows if any(scored(test_set, row, c) for c in columns)]
        shown = rows if test_set == "held_out" else having
        groups = [(row.title, [row]) for row in shown] + [(AVERAGE, shown)] * (len(shown) > 1)
        table += [entry(test_set, *group, column) for group in groups for column in columns]
    return table


def summarise(ours: list[Scored], baseline: list[Scored] | None, answer: str) -> tuple[Any, ...]:
    """Returns an entry's figures, from the seeds that every one of the pairs has."""
    if not (seeds := _common_seeds(ours)):
        return (0,)
    by_seed = [100 * np.mean([unpack_bits(x[s], answer).mean() for x in ours]) for s in seeds]
    deviation = float(np.std(by_seed, ddof=1)) if len(seeds) > 1 else None
    key = {"early_exit": "speedup", "online": "online_speedup"}.get(answer)
    speedup = float(np.mean([x[s][key] for x in ours for s in seeds])) if key else 1.0
    gain = (None,) * 3 if baseline is None else paired(ours, baseline, answer)
    return len(seeds), float(np.mean(by_seed)), deviation, *gain, speedup


def adaptation(ours: list[Scored]) -> dict[str, Any]:
    """Measures what adaptation did to the last layer. AUROC ignores a moved decision boundary."""
    seeds = _common_seeds(ours)
    found: dict[str, Any] = {}
    parts = [x[seed] for x in ours for seed in seeds]
    has_auroc = bool(parts) and all(x.get("auroc") for x in parts)
    if has_auroc:
        found["auroc"] = 100 * float(np.mean([x["auroc"]["final_layer"] for x in parts]))
    if not any(map(_has_changed, parts)):
        return found
    gains = {"own_gain": paired(ours, ours, "final_layer", against="unadapted")}
    if has_auroc:
        by_seed = [[x[seed]["auroc"]["gain"] for seed in seeds] for x in ours]
        gains["auroc_gain"] = _over_seeds(by_seed, ours, seeds)
    for name, values in gains.items():
        found |= dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))
    return found


def paired(
    ours: list[Scored], baseline: list[Scored], answer: str, against: str = "early_exit"
) -> tuple[float | None, ...]:
    """Returns the mean gain in points and its 95% interval, over seeds with matching texts."""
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
    return _over_seeds(gains, ours, seeds)


def _over_seeds(gains: list[Any], ours: list[Scored], seeds: list[int]) -> tuple[float | None, ...]:
    test_sets = [len({x[seed]["fingerprint"] for seed in seeds}) for x in ours]
    return tuple(100 * x for x in gain_over_seeds(gains, test_sets).values())


def papers_figure(table: str, cell: Cell, column: str) -> float | None:
    """Returns the paper's figure, but only for a cell with the paper's backbone and settings."""
    if not _is_as_in_paper(table, cell.settings) or column not in (FINAL, cell.settings.method):
        return None
    line = papers_row(table, cell.row)
    return float(figure) if (figure := line.get(column.removeprefix("dadee "))) else None


def papers_row(table: str, row: DomainPair) -> dict[str, str]:
    """Returns the paper's figures by column, or none if its table lacks the row."""
    return _paper().get((table, *row), {})


def _is_as_in_paper(table: str, settings: Settings) -> bool:
    def essentials(s: Settings) -> tuple[object, ...]:
        both = s.train, s.adapt
        stages = [(x.epochs, x.max_steps, x.batch_size, x.learning_rate) for x in both]
        model = s.model.max_length, s.model.pooling, s.model.truncation, s.model.prefix
        train, guard = s.train, with_method_defaults(s).adapt.guard
        rates = train.schedule, train.warmup_share, train.exit_learning_rate
        regularisers = train.weight_decay, train.gradient_clip, s.model.dropout
        return stages, model, rates, regularisers, guard, with_method_defaults(s).exit

    unguarded = dataclasses.replace(Settings().adapt, guard=False)
    backbone = settings.model.name.rpartition("/")[2]
    is_same = essentials(settings) == essentials(Settings(adapt=unguarded))
    return is_same and backbone == _BACKBONES.get(table, "bert-base-uncased")


@functools.cache
def _paper() -> dict[tuple[object, ...], dict[str, str]]:
    """Reads Tables 1 to 5 of Bajpai and Hanawal (2024), by table and row."""
    with Path(__file__).with_name("paper.csv").open(newline="") as file:
        return {
            (x["table"], x["source"], x["target"], int(x["examples"] or 0) or None): x
            for x in csv.DictReader(file)
        }


def _view(column: str) -> tuple[str, str]:
    return VIEWS.get(column, (column, "early_exit"))


def _has_changed(part: CellRecord) -> bool:
    right, ranking = part["right"], part.get("auroc")
    return right["unadapted"] != right["final_layer"] or bool(ranking and ranking["gain"]["high"])


def _common_seeds(parts: list[Scored]) -> list[int]:
    return sorted(set.intersection(*map(set, parts)))
