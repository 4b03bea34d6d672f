"""`python -m benchmarks.pages` rebuilds the marked tables of the docs from the result files."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.common import RESULTS
from benchmarks.pages import default_blocks as default
from benchmarks.pages import study_blocks as studies
from benchmarks.pages import sweep_blocks as sweeps
from benchmarks.pages import verdict_blocks as verdict
from dadee_jax.base import storage
from dadee_jax.reports.clusters import draw_clusters
from dadee_jax.reports.tree_report import draw_tree
from dadee_jax.sweeps.figures import pair_figures
from dadee_jax.sweeps.outputs import by_row
from dadee_jax.sweeps.records import CellRecord, read_records

_MARKED = re.compile(r"<!-- built: (.+?) -->.*?<!-- end -->", re.DOTALL)
_ROOT = RESULTS.parents[1]
PAGES = (
    _ROOT / "README.md",
    _ROOT / "docs/results.md",
    _ROOT / "benchmarks/README.md",
    RESULTS / "TABLES.md",
)


def rebuilt_pages(records: dict[str, CellRecord]) -> dict[Path, str]:
    blocks: dict[str, Callable[[], str]] = {
        **{k: partial(sweeps.sweep_block, *x, records) for k, x in sweeps.SWEEPS.items()},
        "best": partial(sweeps.best_block, records),
        "schedule": partial(sweeps.schedule_block, records),
        "guarded": partial(sweeps.guarded_block, records),
        **{k: partial(sweeps.last_layer_block, *x, records) for k, x in sweeps.PLUS_SWEEPS.items()},
        **{k: partial(block, records) for k, block in verdict.BLOCKS.items()},
        **default.BLOCKS,
        **studies.BLOCKS,
    }

    def rebuilt(marked: re.Match[str]) -> str:
        return f"<!-- built: {marked[1]} -->\n{blocks[marked[1]]()}<!-- end -->"

    return {page: _MARKED.sub(rebuilt, page.read_text(encoding="utf-8")) for page in PAGES}


def pictures(records: dict[str, CellRecord]) -> Iterator[tuple[str, bytes]]:
    yield "tree.png", draw_tree(studies.hierarchy_results("many"), "png")
    yield "clusters.png", draw_clusters(studies.hierarchy_results("many"), "png")
    if gains := verdict.gains_plot(records):
        yield "verdict.png", gains
    cells = sweeps.planned(*sweeps.SWEEPS["every method"])[1]
    for row, columns in by_row([(cell, records.get(cell.key, {})) for cell in cells]).items():
        for name, png in pair_figures(row.title, columns):
            yield f"{name}-{row.source}-{row.target}.png", png


def main() -> None:
    records = read_records(storage.resolve(RESULTS / "cells"))
    for page, text in rebuilt_pages(records).items():
        page.write_text(text, encoding="utf-8")
    for name, png in pictures(records):
        (RESULTS / name).write_bytes(png)


if __name__ == "__main__":
    main()
