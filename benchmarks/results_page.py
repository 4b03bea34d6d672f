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
GUARD_COLUMNS = "Unadapted", "Gain at the last step", "Gain with the guard", "Step kept"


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
    for name, x in by_name("clock").items():
        times = (f"{spread['median']:.0f}" for spread in x["ms_a_text"].values())
        ratio = "{median:.2f} ({min:.2f} to {max:.2f})".format(**x["speedup_on_the_clock"])
        rows.append([name, *times, ratio, f"{x['speedup_in_layers']:.2f}"])
    return markdown_table(rows)


def by_name(folder: str) -> dict[str, Any]:
    paths = sorted((RESULTS / folder).glob("*.json"), key=lambda path: path.stem)
    return {path.stem: json.loads(path.read_text()) for path in paths}


def guard_row(x: dict[str, Any]) -> list[str]:
    kept = "{chosen_step} of {steps}".format(**x["adaptation"])
    return [f"{100 * x['unadapted']:.1f}", gain(x["last_step"]), gain(x["guarded"]), kept]


def guard_block() -> str:
    rows = [[name, *guard_row(x)] for name, x in by_name("guard").items()]
    return markdown_table([["Run", *GUARD_COLUMNS], *rows])


def mean_gain(gains: list[dict[str, float]]) -> dict[str, float]:
    """Of pairs that were scored on different texts, so that their errors are independent."""
    mean = float(np.mean([x["mean"] for x in gains]))
    margin = float(np.linalg.norm([(x["high"] - x["low"]) / 2 for x in gains])) / len(gains)
    return {"mean": mean, "low": mean - margin, "high": mean + margin}


def stress_block() -> str:
    rows = [["Case", "Pair", *GUARD_COLUMNS]]
    for case in ("skewed", "own-domain", "tenfold-rate"):
        runs = by_name(f"guard/{case}")
        rows += [[case, name.replace("-", "→"), *guard_row(x)] for name, x in runs.items()]
        if len(runs) > 1:
            means = (mean_gain([x[k] for x in runs.values()]) for k in ("last_step", "guarded"))
            rows.append([case, "average", "", *map(gain, means), ""])
    return markdown_table(rows)


def teacher_block() -> str:
    pairs = [pair for source in by_name("teacher").values() for pair in source.values()]
    rows = []
    for percent in pairs[0]:
        found = 100 * np.array([[*pair[percent].values()] for pair in pairs]).T
        gains = (f"{x.mean():+.1f} ({x.min():+.1f})" for x in found[1:] - found[0])
        rows.append([percent, f"{found[0].mean():.1f}", *gains])
    return markdown_table([["% positive", *pairs[0][percent]], *rows])


def tolerance_block() -> str:
    header = ["Pair", "Full depth", "Texts in a set", "Sets over 5%", "% changed"]
    rows = [
        [
            name.replace("-", "→"),
            f"{100 * pool['full_depth_accuracy']:.1f}",
            *(f"{x[key]:,}" for key in ("texts", "sets_over_tolerance")),
            f"{100 * x['disagreement']:.1f}",
            f"{x['speedup']:.2f}",
            f"{100 * x['accuracy']:.1f}",
        ]
        for name, pool in by_name("tolerance").items()
        for x in pool["trials"]
    ]
    return markdown_table([[*header, "Speed-up in layers", "Accuracy"], *rows])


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
        "stress": stress_block(),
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
