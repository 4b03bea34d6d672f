"""The tables and the plot of the paper's test. A claim has no verdict while it lacks a cell."""

import statistics
from collections.abc import Callable, Mapping

from benchmarks.pages.study_blocks import gain
from benchmarks.pages.sweep_blocks import markdown_table
from benchmarks.verdict.claims import (
    CLAIMS,
    DADEE,
    ITS_SOURCE_MODEL,
    Cells,
    Claim,
    finished_cells,
    is_right,
    jackknife,
    papers_lead,
    verdict,
)
from benchmarks.verdict.parts import PARTS
from dadee_jax.evaluation.intervals import paired_gain
from dadee_jax.reports.page import drawing, rendered
from dadee_jax.sweeps.plan import DomainPair
from dadee_jax.sweeps.records import CellRecord

Records = Mapping[str, CellRecord]
_BACKBONES = {
    "MiniLM": ("amazon", "other-reviews", "authors-options"),
    "BERT-base": ("bert-base",),
}


def claims_block(records: Records) -> str:
    lines = [["Claim", "Backbone", "Pairs", "Ours", "The paper's", "Verdict"]]
    for backbone, names in _BACKBONES.items():
        parts = [PARTS[name] for name in names]
        by_pair = finished_cells(parts, records)
        for claim in CLAIMS:
            due = {x for part in parts if {*claim.methods} <= {*part.methods} for x in part.pairs}
            own = {x: cells for x, cells in by_pair.items() if f"{x.source}:{x.target}" in due}
            if own:
                lines.append([claim.title, backbone, *_judged(claim, own)])
    return markdown_table(lines)


def _judged(claim: Claim, by_pair: Mapping[DomainPair, Cells]) -> list[str]:
    ours = {x: claim.ours(cells) for x, cells in by_pair.items() if {*claim.methods} <= {*cells}}
    papers = claim.papers and statistics.fmean(map(claim.papers, ours or by_pair))
    claimed, interval = claim.negligible if papers is None else papers, jackknife(ours)
    is_whole = len(ours) == len(by_pair)
    return [
        f"{len(ours)} of {len(by_pair)}",
        "{:+.2f} ({:+.2f} to {:+.2f})".format(*interval) if interval else "",
        "" if papers is None else f"{papers:+.2f}",
        verdict(interval, claimed) if is_whole and interval and claimed is not None else "",
    ]


def pairs_block(records: Records) -> str:
    """The tasks of sentence pairs, singly."""
    lines = [["Task", "Gain from adaptation", "The paper's"]]
    for pair, cells in finished_cells([PARTS["sentence-pairs"]], records).items():
        papers = papers_lead("table3", "source_only", pair)
        ours = gain(_own_gain(cells)) if "dadee" in cells else "not run"
        lines.append([pair.title, ours, f"{papers:+.1f}"])
    return markdown_table(lines)


def cells_block(records: Records) -> str:
    lines = [["Part", "Cells that have run"]]
    for name, part in PARTS.items():
        done = sum(map(len, finished_cells([part], records).values()))
        lines.append([name, f"{done} of {len(part.pairs) * len(part.methods)}"])
    return markdown_table(lines)


def gains_plot(records: Records) -> bytes | None:
    """Each pair's gain from adaptation, with its paired interval over the test texts."""
    gains = {
        f"{pair.title}, {backbone}": (_own_gain(cells), papers_lead("table1", "source_only", pair))
        for backbone, names in _BACKBONES.items()
        for pair, cells in finished_cells([PARTS[name] for name in names], records).items()
        if "dadee" in cells
    }
    if not gains:
        return None
    with drawing() as new_figure:
        figure = new_figure(figsize=(6.5, 1.2 + 0.22 * len(gains)), layout="constrained")
        axes = figure.subplots()
        for place, (ours, papers) in enumerate(gains.values()):
            (line,) = axes.plot([100 * ours["low"], 100 * ours["high"]], [place] * 2, color="C0")
            axes.plot(100 * ours["mean"], place, "o", color="C0")
            (cross,) = axes.plot(papers, place, "x", color="C1")
        axes.axvline(0, color="grey", linewidth=0.8)
        axes.set_yticks(range(len(gains)), [*gains])
        axes.set(xlabel="DAdEE less its source model, in points", ylim=(len(gains) - 0.5, -0.5))
        labels = ["ours, with its 95% interval", "the paper's, on BERT-base"]
        figure.legend([line, cross], labels, loc="outside upper center", ncols=2)
        return rendered(figure, "png")


def _own_gain(cells: Cells) -> dict[str, float]:
    return paired_gain(is_right(cells, ITS_SOURCE_MODEL), is_right(cells, DADEE))


BLOCKS: dict[str, Callable[[Records], str]] = {
    "verdict": claims_block,
    "verdict on sentence pairs": pairs_block,
    "cells of the verdict": cells_block,
}
