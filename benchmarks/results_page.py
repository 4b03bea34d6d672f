"""`python -m benchmarks.results_page` rebuilds docs/results.md's tables from the result files."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.sweep_blocks import (
    FOUR,
    SWEEPS,
    best_block,
    coverage_block,
    guarded_block,
    planned,
    sweep_block,
)
from dadee_jax import storage
from dadee_jax.analysis.perplexity import MODELS, SETTINGS, perplexity_tables
from dadee_jax.analysis.tree_report import draw_tree, model_table, path_table
from dadee_jax.sweeps.figures import pair_figures
from dadee_jax.sweeps.outputs import by_row, markdown_table
from dadee_jax.sweeps.records import Record, read_records

RESULTS = Path(__file__).with_name("results")
PAGE = RESULTS.parents[1] / "docs/results.md"


def hierarchy_block(results: dict[str, Any]) -> str:
    claims = [["Setting", "Model", "Against", "Perplexity, with its 95% interval", "Lower on"]] + [
        [
            SETTINGS[x["setting"]].lower(),
            MODELS[x["model"]],
            MODELS[x["against"]],
            f"{x['ratio'] - 1:+.1%} ({x['low'] - 1:+.1%} to {x['high'] - 1:+.1%})",
            f"{x['wins']} of {x['domains']}",
        ]
        for x in results["comparisons"]
    ]
    in_domain, unseen = perplexity_tables(results)
    routes = ["; ".join(map(" + ".join, x["paths"])) for x in results["unseen"].values()]
    unseen = [[*row, route] for row, route in zip(unseen, ["paths", *routes, ""], strict=True)]
    single = [path_table(results)] * results["tree"]["given"]
    tables = model_table(results), in_domain, unseen, *single, claims
    return "\n".join(map(markdown_table, tables))


def gain(x: dict[str, float]) -> str:
    return "{:+.1f} ({:+.1f} to {:+.1f})".format(*(100 * x[k] for k in ("mean", "low", "high")))


def lengths_block() -> str:
    first, *others = json.loads((RESULTS / "lengths.json").read_text())["readings"]
    rows = [
        [
            str(x["length"]),
            x["truncation"],
            f"{100 * x['accuracy']:.1f}",
            gain(x["gain"]) * (x is not first),
        ]
        for x in (first, *others)
    ]
    return markdown_table([["Tokens", "Truncation", "Accuracy", "Against the first"], *rows])


def clock_block() -> str:
    rows = [["Run", "Full depth, ms a text", "Early exit", "Speed-up on the clock", "In layers"]]
    for path in sorted((RESULTS / "clock").glob("*.json")):
        x = json.loads(path.read_text())
        times = (f"{spread['median']:.0f}" for spread in x["ms_a_text"].values())
        ratio = "{median:.2f} ({min:.2f} to {max:.2f})".format(**x["speedup_on_the_clock"])
        rows.append([path.stem, *times, ratio, f"{x['speedup_in_layers']:.2f}"])
    return markdown_table(rows)


def guard_block() -> str:
    rows = [["Run", "Unadapted", "Gain at the last step", "Gain with the guard", "Step kept"]]
    for path in sorted((RESULTS / "guard").glob("*.json"), key=lambda path: path.stem):
        x = json.loads(path.read_text())
        kept = "{chosen_step} of {steps}".format(**x["adaptation"])
        gains = gain(x["last_step"]), gain(x["guarded"])
        rows.append([path.stem, f"{100 * x['unadapted']:.1f}", *gains, kept])
    return markdown_table(rows)


def teacher_block() -> str:
    files = sorted((RESULTS / "teacher").glob("*.json"))
    pairs = [pair for path in files for pair in json.loads(path.read_text()).values()]
    rows = []
    for percent in pairs[0]:
        found = 100 * np.array([[*pair[percent].values()] for pair in pairs]).T
        gains = (f"{x.mean():+.1f} ({x.min():+.1f})" for x in found[1:] - found[0])
        rows.append([percent, f"{found[0].mean():.1f}", *gains])
    return markdown_table([["% positive", *pairs[0][percent]], *rows])


def tolerance_block() -> str:
    trials = json.loads((RESULTS / "tolerance.json").read_text())["trials"]
    header = ["Texts in a set", "Sets over 5%", "% changed", "Speed-up in layers", "Accuracy"]
    rows = [
        [
            *(f"{x[key]:,}" for key in ("texts", "sets_over_tolerance")),
            f"{100 * x['disagreement']:.1f}",
            f"{x['speedup']:.2f}",
            f"{100 * x['accuracy']:.1f}",
        ]
        for x in trials
    ]
    return markdown_table([header, *rows])


def hierarchy_results(name: str) -> dict[str, Any]:
    return dict(json.loads((RESULTS / f"accuracy/{name}-domains.json").read_text()))


def rebuilt_page(records: dict[str, Record]) -> str:
    blocks = {name: sweep_block(*sweep, records) for name, sweep in SWEEPS.items()}
    blocks |= {
        f"{name} domains": hierarchy_block(hierarchy_results(name)) for name in ("few", "many")
    }
    blocks |= {
        "best, held out": best_block(FOUR, "held_out", records),
        "best, development": best_block("airline:kitchen", "extra", records),
        "clock": clock_block(),
        "lengths": lengths_block(),
        "coverage": coverage_block(records),
        "guard": guard_block(),
        "guarded": guarded_block(records),
        "teacher": teacher_block(),
        "tolerance": tolerance_block(),
    }
    marked = re.compile(r"<!-- built: (.+?) -->.*?<!-- end -->", re.DOTALL)
    page = PAGE.read_text(encoding="utf-8")
    return marked.sub(lambda m: f"<!-- built: {m[1]} -->\n{blocks[m[1]]}<!-- end -->", page)


def pictures(records: dict[str, Record]) -> Iterator[tuple[str, bytes]]:
    yield "tree.png", draw_tree(hierarchy_results("many"), "png")
    cells = planned(*SWEEPS["every method"])[1]
    for row, columns in by_row([(cell, records.get(cell.key, {})) for cell in cells]).items():
        for name, png in pair_figures(row.title, columns):
            yield f"{name}-{row.source}-{row.target}.png", png


def main() -> None:
    records = read_records(storage.resolve(RESULTS / "cells"))
    PAGE.write_text(rebuilt_page(records), encoding="utf-8")
    for name, png in pictures(records):
        (RESULTS / name).write_bytes(png)


if __name__ == "__main__":
    main()
