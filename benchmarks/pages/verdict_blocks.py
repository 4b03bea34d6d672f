"""The tables and the plot of the paper's test. A claim has no verdict while it lacks a cell."""

import statistics
from collections.abc import Callable, Mapping

from benchmarks.pages.study_blocks import gain
from benchmarks.pages.sweep_blocks import markdown_table
from benchmarks.verdict.claims import (
    AAD,
    ALL_THREE,
    CLAIMS,
    DADEE,
    ITS_LAST_LAYER,
    ITS_SOURCE_MODEL,
    PLAIN,
    Cells,
    Claim,
    accuracy,
    finished_cells,
    gain_in_auroc,
    is_right,
    jackknife,
    lean,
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
_ACCURACIES = {
    "source_only": PLAIN,
    "aad": AAD,
    "dadee unadapted": ITS_SOURCE_MODEL,
    "dadee final": ITS_LAST_LAYER,
    "dadee": DADEE,
    "all_three": ALL_THREE,
}


def claims_block(records: Records) -> str:
    """A line for each claim and backbone of which some pair has run."""
    lines = [["Claim", "Backbone", "Pairs", "Ours", "The paper's", "Verdict"]]
    for backbone, names in _BACKBONES.items():
        parts = [PARTS[name] for name in names]
        by_pair = finished_cells(parts, records)
        for claim in CLAIMS:
            due = {x for part in parts if claim.is_measured_by(part.methods) for x in part.pairs}
            own = {x: cells for x, cells in by_pair.items() if f"{x.source}:{x.target}" in due}
            if any(map(claim.is_measured_by, own.values())):
                lines.append([claim.title, backbone, *_judged(claim, own)])
    return markdown_table(lines)


def _judged(claim: Claim, by_pair: Mapping[DomainPair, Cells]) -> list[str]:
    ours = {x: claim.ours(cells) for x, cells in by_pair.items() if claim.is_measured_by(cells)}
    papers = claim.papers and statistics.fmean(map(claim.papers, ours))
    claimed, interval = claim.negligible if papers is None else papers, jackknife(ours)
    is_whole = len(ours) == len(by_pair)
    return [
        f"{len(ours)} of {len(by_pair)}",
        "{:+.2f} ({:+.2f} to {:+.2f})".format(*interval) if interval else "",
        "" if papers is None else f"{papers:+.2f}",
        verdict(interval, claimed) if is_whole and interval and claimed is not None else "",
    ]


def boundary_block(records: Records) -> str:
    """The last layer's gains on MiniLM, in the halves of the pairs by the source model's lean."""
    by_lean = sorted(
        _adapted_pairs(records, "MiniLM").values(), key=lambda cells: lean(cells, ITS_SOURCE_MODEL)
    )
    measures: dict[str, Callable[[Cells], float]] = {
        "Lean before": lambda cells: lean(cells, ITS_SOURCE_MODEL),
        "Lean after": lambda cells: lean(cells, ITS_LAST_LAYER),
        "Gain in accuracy": lambda x: accuracy(x, ITS_LAST_LAYER) - accuracy(x, ITS_SOURCE_MODEL),
        "Gain in AUROC": gain_in_auroc,
    }
    half = len(by_lean) // 2
    lines = [["Pairs", *measures]]
    for title, pairs in (("least", by_lean[:half]), ("most", by_lean[half:])):
        means = (statistics.fmean(map(measure, pairs)) for measure in measures.values())
        lines.append([f"the {len(pairs)} that lean {title}", *(f"{x:.1f}" for x in means)])
    return markdown_table(lines)


def every_pair_block(records: Records) -> str:
    """Each method's accuracy, and what DAdEE's adaptation did to its last layer."""
    lines = [["Pair", "Texts", *_ACCURACIES, "Speed-up", "AUROC", "Lean", "A-distance"]]
    for backbone in _BACKBONES:
        for pair, cells in _adapted_pairs(records, backbone).items():
            scored = cells["dadee"]["scored"]["held_out"]
            auroc, distance = scored["auroc"], cells["dadee"]["results"]["a_distance"]
            answers = _ACCURACIES.values()
            line = [
                f"{pair.title}, {backbone}",
                f"{scored['texts']:,}",
                *(f"{accuracy(cells, x):.1f}" if x.method in cells else "" for x in answers),
                f"{scored['speedup']:.2f}",
                f"{100 * auroc['unadapted']:.1f}→{100 * auroc['final_layer']:.1f}",
                f"{lean(cells, ITS_SOURCE_MODEL):.0f}→{lean(cells, ITS_LAST_LAYER):.0f}",
                f"{distance['unadapted'][-1]:.2f}→{distance['adapted'][-1]:.2f}",
            ]
            lines.append(line)
    return markdown_table(lines)


def pairs_block(records: Records) -> str:
    """The tasks of sentence pairs, singly, with intervals over their test texts."""
    answers = {"source_only": PLAIN, "Unadapted": ITS_SOURCE_MODEL, "DAdEE": DADEE}
    lines = [["Task", "Texts", *answers, "Gain", "The paper's", "Gain in AUROC", "Speed-up"]]
    for pair, cells in finished_cells([PARTS["sentence-pairs"]], records).items():
        if not all(answer.method in cells for answer in answers.values()):
            continue
        scored = cells["dadee"]["scored"]["held_out"]
        line = [
            pair.title,
            f"{scored['texts']:,}",
            *(f"{accuracy(cells, answer):.1f}" for answer in answers.values()),
            gain(_own_gain(cells)),
            f"{papers_lead('table3', 'source_only', pair):+.1f}",
            gain(scored["auroc"]["gain"]),
            f"{scored['speedup']:.2f}",
        ]
        lines.append(line)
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
        for backbone in _BACKBONES
        for pair, cells in _adapted_pairs(records, backbone).items()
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


def _adapted_pairs(records: Records, backbone: str) -> dict[DomainPair, Cells]:
    """The pairs of review domains on which DAdEE has run."""
    by_pair = finished_cells([PARTS[name] for name in _BACKBONES[backbone]], records)
    return {pair: cells for pair, cells in by_pair.items() if "dadee" in cells}


def _own_gain(cells: Cells) -> dict[str, float]:
    return paired_gain(is_right(cells, ITS_SOURCE_MODEL), is_right(cells, DADEE))


BLOCKS: dict[str, Callable[[Records], str]] = {
    "verdict": claims_block,
    "learning or a moved boundary": boundary_block,
    "every pair of the verdict": every_pair_block,
    "verdict on sentence pairs": pairs_block,
    "cells of the verdict": cells_block,
}
