"""Measures each of the paper's claims on the finished cells, as docs/verdict.md lays down."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from benchmarks.verdict.parts import Part
from dadee_jax.sweeps.plan import DomainPair, plan
from dadee_jax.sweeps.records import CellRecord, unpack_bits
from dadee_jax.sweeps.tables import papers_row

Cells = Mapping[str, CellRecord]  # One pair's finished cells, by method.


class Answer(NamedTuple):
    method: str
    way: str  # "unadapted", "final_layer" or "early_exit".


DADEE = Answer("dadee", "early_exit")
ITS_LAST_LAYER = Answer("dadee", "final_layer")
ITS_SOURCE_MODEL = Answer("dadee", "unadapted")
PLAIN = Answer("source_only", "final_layer")
AAD = Answer("aad", "final_layer")
ALL_THREE = Answer("all_three", "early_exit")

_PAPERS_SPEEDUP = 1.61
_NEGLIGIBLE_FALL = 0.1  # Of the A-distance, which runs from 0 to 2.


class Interval(NamedTuple):
    mean: float
    low: float
    high: float


class Claim(NamedTuple):
    title: str
    methods: tuple[str, ...]  # The cells that it needs.
    ours: Callable[[Cells], float]
    papers: Callable[[DomainPair], float] | None = None
    # Where the paper has no figure, a smaller effect than this refutes the claim.
    negligible: float | None = None

    def is_measured_by(self, methods: Iterable[str]) -> bool:
        return {*self.methods} <= {*methods}


def finished_cells(
    parts: Sequence[Part], records: Mapping[str, CellRecord]
) -> dict[DomainPair, dict[str, CellRecord]]:
    """Every pair of the parts, with whichever of its cells have a result."""
    by_pair: dict[DomainPair, dict[str, CellRecord]] = {}
    for part in parts:
        for cell in plan(part.config().to_dict())[1]:
            own = by_pair.setdefault(cell.row, {})
            if "results" in records.get(cell.key, {}):
                own[cell.column] = records[cell.key]
    return by_pair


def is_right(cells: Cells, answer: Answer) -> np.ndarray:
    return unpack_bits(cells[answer.method]["scored"]["held_out"], answer.way)


def accuracy(cells: Cells, answer: Answer) -> float:
    return float(100 * is_right(cells, answer).mean())


def lean(cells: Cells, answer: Answer) -> float:
    """Points between the share of reviews that are called positive and the share that are."""
    scores = cells[answer.method]["results"]["target"][answer.way]
    texts = {name: of_class["support"] for name, of_class in scores["per_class"].items()}
    true_share = texts["positive"] / sum(texts.values())
    return float(100 * abs(scores["predicted_shares"]["positive"] - true_share))


def papers_lead(table: str, over: str, pair: DomainPair) -> float:
    row = papers_row(table, pair)
    return float(row["dadee"]) - float(row[over])


def _lead(title: str, ours: Answer, over: Answer, papers_over: str) -> Claim:
    """In points of accuracy. `papers_over` is the column of Table 1 that stands for `over`."""

    def measured(cells: Cells) -> float:
        return accuracy(cells, ours) - accuracy(cells, over)

    methods = ours.method, over.method
    return Claim(title, methods, measured, partial(papers_lead, "table1", papers_over))


def _extra_speed(cells: Cells) -> float:
    return float(cells["dadee"]["scored"]["held_out"]["speedup"] - 1)


def _fall_in_distance(cells: Cells) -> float:
    by_layer = cells["dadee"]["results"]["a_distance"]
    return float(by_layer["unadapted"][-1] - by_layer["adapted"][-1])


def gain_in_auroc(cells: Cells) -> float:
    return float(100 * cells["dadee"]["scored"]["held_out"]["auroc"]["gain"]["mean"])


CLAIMS = (
    _lead("Adaptation gains", DADEE, ITS_SOURCE_MODEL, "source_only"),
    _lead("It beats a model without exits", DADEE, PLAIN, "source_only"),
    _lead("It beats adapting the last layer", DADEE, AAD, "aad"),
    _lead("Early exit gains accuracy", DADEE, ITS_LAST_LAYER, "final"),
    Claim("Early exit is faster", ("dadee",), _extra_speed, lambda _: _PAPERS_SPEEDUP - 1),
    Claim("The domains come closer", ("dadee",), _fall_in_distance, negligible=_NEGLIGIBLE_FALL),
    Claim("The last layer's AUROC rises", ("dadee",), gain_in_auroc),
    _lead(
        "Adaptation gains with the authors' options",
        ALL_THREE,
        Answer("all_three", "unadapted"),
        "source_only",
    ),
)


def jackknife(by_pair: Mapping[DomainPair, float]) -> Interval | None:
    """The mean over pairs, with a 95% interval from leaving each domain out in turn.

    None if some domain is in every pair.
    """
    values = np.array([*by_pair.values()])
    domains = sorted({domain for pair in by_pair for domain in pair[:2]})
    is_kept = np.array([[domain not in pair[:2] for pair in by_pair] for domain in domains])
    if not by_pair or not is_kept.any(1).all():
        return None
    means = is_kept @ values / is_kept.sum(1)
    degrees = len(domains) - 1
    margin = special.stdtrit(degrees, 0.975) * np.sqrt(degrees * means.var())
    return Interval(values.mean(), values.mean() - margin, values.mean() + margin)


def verdict(interval: Interval, claimed: float) -> str:
    is_real, reaches_claim = interval.low > 0, interval.high >= claimed
    if is_real:
        return "confirmed" if reaches_claim else "real, but smaller"
    return "open" if reaches_claim else "refuted"
