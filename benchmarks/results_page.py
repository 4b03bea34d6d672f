"""`python -m benchmarks.results_page` rebuilds docs/results.md's tables from the result files."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dadee_jax
from dadee_jax import storage
from dadee_jax.analysis.perplexity import MODELS, SETTINGS, perplexity_tables
from dadee_jax.analysis.tree_report import draw_tree, model_table, path_table
from dadee_jax.config import override
from dadee_jax.sweeps.figures import pair_figures
from dadee_jax.sweeps.outputs import by_row, markdown_table, shown_tables
from dadee_jax.sweeps.plan import Cell, Sweep, plan
from dadee_jax.sweeps.records import Record, read_records
from dadee_jax.sweeps.tables import entries

RESULTS = Path(__file__).with_name("results")
PAGE = RESULTS.parents[1] / "docs/results.md"
FOUR = "books:dvd,dvd:electronics,kitchen:airline,airline:books"
DEVELOPMENT = {"seeds": "0", "scored_on": "held_out,extra"}
SWEEPS = {
    "options": ("options,cpu", DEVELOPMENT),
    "ablation": ("ablation,cpu", DEVELOPMENT),
    "plus": ("plus,cpu", DEVELOPMENT),
    "plus on the standard four": (
        "table1,cpu",
        {"pairs": FOUR, "methods": "dadee,dadee_plus", "seeds": "0,1,2"},
    ),
    "standard four": (
        "table1,cpu",
        {"pairs": FOUR, "methods": "source_only,dadee", "seeds": "0,1,2"},
    ),
    "every method": ("table1,cpu", {"pairs": "dvd:electronics,airline:books", "seeds": "0"}),
    "bert-base": ("table1", {"pairs": "books:dvd", "methods": "source_only,dadee", "seeds": "0"}),
}


def planned(table: str, keys: dict[str, str]) -> tuple[Sweep, list[Cell]]:
    config = dadee_jax.load_config(f"tables:{table}")
    for key, value in keys.items():
        override(config, f"sweep.{key}", value)
    return plan(config.to_dict())


def finished(cells: list[Cell], records: dict[str, Record]) -> int:
    return sum("results" in records.get(cell.key, {}) for cell in cells)


def machines(cells: list[Cell], records: dict[str, Record]) -> str:
    found = (records.get(cell.key, {}).get("machine") for cell in cells)
    names = sorted({f"{x['cores']} cores of an {x['processor']}" for x in found if x})
    return f", on {' or '.join(names)}" * bool(names)


def sweep_block(table: str, keys: dict[str, str], records: dict[str, Record]) -> str:
    sweep, cells = planned(table, keys)
    flags = " \\\n  ".join(f"--config.sweep.{key}={value}" for key, value in keys.items())
    command = f"```sh\npython -m dadee_jax.main --config tables:{table} \\\n  {flags}\n```\n"
    done = finished(cells, records)
    parts = [
        command,
        f"**{done} of {len(cells)} cells have been run**{machines(cells, records)}.\n",
    ]
    if done:
        figures = [e for e in entries(sweep, cells, records) if e.seeds]
        tables = shown_tables(figures, len(sweep.seeds))
        parts += [f"{title}:\n\n{markdown_table(rows)}" for title, rows in tables]
    return "\n".join(parts)


def coverage_block(records: dict[str, Record]) -> str:
    rows = [["The paper's table", "Cells run", "Command"]]
    for number in range(1, 6):
        cells = planned(f"table{number}", {})[1]
        command = f"python -m dadee_jax.main --config tables:table{number}"
        rows.append([str(number), f"{finished(cells, records)} of {len(cells):,}", command])
    return markdown_table(rows)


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


def guard_block() -> str:
    def gain(x: dict[str, float]) -> str:
        return "{:+.1f} ({:+.1f} to {:+.1f})".format(*(100 * x[k] for k in ("mean", "low", "high")))

    rows = [["Run", "Unadapted", "Gain at the last step", "Gain with the guard", "Step kept"]]
    for path in sorted((RESULTS / "guard").glob("*.json"), key=lambda path: path.stem):
        x = json.loads(path.read_text())
        kept = "{chosen_step} of {steps}".format(**x["adaptation"])
        gains = gain(x["last_step"]), gain(x["guarded"])
        rows.append([path.stem, f"{100 * x['unadapted']:.1f}", *gains, kept])
    return markdown_table(rows)


def teacher_block() -> str:
    rows = []
    for path in sorted((RESULTS / "teacher").glob("*.json")):
        for target, steps in json.loads(path.read_text()).items():
            figures = {step: f"{100 * accuracy:.1f}" for step, accuracy in steps.items()}
            rows.append({"Pair": path.stem.replace("-", "→"), "Target": target, **figures})
    return markdown_table([[*rows[0]], *([*row.values()] for row in rows)])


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
        "coverage": coverage_block(records),
        "guard": guard_block(),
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
