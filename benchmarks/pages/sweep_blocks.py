"""The tables that come from sweeps' cells."""

import numpy as np

import dadee_jax
from dadee_jax.base.tables import Rows, draw_table
from dadee_jax.config import override
from dadee_jax.sweeps.outputs import shown_tables
from dadee_jax.sweeps.plan import Cell, Sweep, plan
from dadee_jax.sweeps.records import CellRecord, unpack_bits
from dadee_jax.sweeps.tables import FINAL, entries, paired

FOUR = "books:dvd,dvd:electronics,kitchen:airline,airline:books"
ONE_SEED = {"seeds": "0", "scored_on": "held_out,extra"}
SWEEPS = {
    "options": ("options,cpu", ONE_SEED),
    "ablation": ("ablation,cpu", ONE_SEED),
    "plus": ("plus,cpu", ONE_SEED),
    "plus on four pairs": (
        "table1,cpu",
        {"pairs": FOUR, "methods": "dadee,dadee_plus", "seeds": "0,1,2"},
    ),
    "four pairs": (
        "table1,cpu",
        {"pairs": FOUR, "methods": "source_only,dadee", "seeds": "0,1,2"},
    ),
    "every method": ("table1,cpu", {"pairs": "dvd:electronics,airline:books", "seeds": "0"}),
    "bert-base": ("table1", {"pairs": "books:dvd", "methods": "source_only,dadee", "seeds": "0"}),
}
_STEPS_TO_BEST = (
    ("table1,cpu", {"methods": "dadee"}),
    ("table1,best", {"methods": "dadee", "model.max_length": "128", "adapt.epochs": "0"}),
    ("table1,best", {"methods": "dadee_plus"}),
)


def markdown_table(rows: Rows) -> str:
    return draw_table(rows, "markdown") + "\n"


def planned(table: str, keys: dict[str, str]) -> tuple[Sweep, list[Cell]]:
    """A key without a dot is one of the sweep's."""
    config = dadee_jax.load_config(f"tables:{table}")
    for key, value in keys.items():
        override(config, key if "." in key else f"sweep.{key}", value)
    return plan(config.to_dict())


def finished(cells: list[Cell], records: dict[str, CellRecord]) -> int:
    return sum("results" in records.get(cell.key, {}) for cell in cells)


def machines(cells: list[Cell], records: dict[str, CellRecord]) -> str:
    used = [records[cell.key]["machine"] for cell in cells if cell.key in records]
    cores = " or ".join(sorted({str(x["cores"]) for x in used}))
    processors = "; ".join(sorted({x["processor"] for x in used}))
    return f", on {cores} cores ({processors})" if used else ""


def sweep_block(table: str, keys: dict[str, str], records: dict[str, CellRecord]) -> str:
    sweep, cells = planned(table, keys)
    flags = " \\\n  ".join(f"--config.sweep.{key}={value}" for key, value in keys.items())
    command = f"```sh\npython -m dadee_jax.main --config tables:{table} \\\n  {flags}\n```\n"
    done = finished(cells, records)
    parts = [
        command,
        f"**{done} of {len(cells)} cells have been run**{machines(cells, records)}.\n",
    ]
    if done:
        figures = entries(sweep, cells, records)
        # Whole methods are dropped, so that the one that the gains are over stays first.
        started = {e.method for e in figures if e.seeds}
        tables = shown_tables([e for e in figures if e.method in started], len(sweep.seeds))
        parts += [f"{title}:\n\n{markdown_table(rows)}" for title, rows in tables]
    return "\n".join(parts)


def summary_block(table: str, keys: dict[str, str], records: dict[str, CellRecord]) -> str:
    """A line a method, on the held-out texts of all the sweep's pairs."""
    figures = [e for e in entries(*planned(table, keys), records) if e.test_set == "held_out"]
    overall = [e for e in figures if e.pair == figures[-1].pair and e.method != FINAL]
    ((_, rows),) = shown_tables(overall, overall[0].seeds)
    return markdown_table(rows)


def coverage_block(records: dict[str, CellRecord]) -> str:
    rows = [["The paper's table", "Cells run", "Command"]]
    for number in range(1, 6):
        cells = planned(f"table{number}", {})[1]
        command = f"python -m dadee_jax.main --config tables:table{number}"
        rows.append([str(number), f"{finished(cells, records)} of {len(cells):,}", command])
    return markdown_table(rows)


def guarded_block(records: dict[str, CellRecord]) -> str:
    """The gain of `dadee_plus` over its own unadapted model, both at full depth."""
    cells = planned("table1,cpu", {"pairs": FOUR, "methods": "dadee_plus", "seeds": "0,1,2"})[1]
    by_pair: dict[str, dict[int, CellRecord]] = {}
    for cell in cells:
        if "scored" in (record := records.get(cell.key, {})):
            by_pair.setdefault(cell.row.title, {})[cell.settings.seed] = record

    def gain(pairs: list[dict[int, CellRecord]], test_set: str) -> str:
        ours = [{seed: x["scored"][test_set] for seed, x in pair.items()} for pair in pairs]
        mean, low, high = paired(ours, ours, "final_layer", against="unadapted")
        return f"{mean:+.1f} ({low:+.1f} to {high:+.1f})"

    def kept(pairs: list[dict[int, CellRecord]]) -> str:
        stages = [x["results"]["training"]["adapt"] for pair in pairs for x in pair.values()]
        return f"{sum(x['chosen_step'] == x['steps'] for x in stages)} of {len(stages)}"

    groups = {title: [pair] for title, pair in by_pair.items()} | {"average": [*by_pair.values()]}
    rows = [[title, gain(x, "held_out"), gain(x, "all"), kept(x)] for title, x in groups.items()]
    header = ["Pair", "On held-out texts", "On all texts", "Runs that kept the last step"]
    return markdown_table([header, *rows])


def best_block(pairs: str, test_set: str, records: dict[str, CellRecord]) -> str:
    """From the `cpu` preset's source model to `best`, one change at a time, with seed 0."""

    def scored(table: str, keys: dict[str, str]) -> list[CellRecord | None]:
        cells = planned(table, {"pairs": pairs, "seeds": "0"} | keys)[1]
        return [records.get(cell.key, {}).get("scored", {}).get(test_set) for cell in cells]

    def accuracies(parts: list[CellRecord | None], answer: str) -> list[float]:
        return [100 * unpack_bits(x, answer).mean() if x else np.nan for x in parts]

    small, short, best = (scored(*sweep) for sweep in _STEPS_TO_BEST)
    columns = {
        "MiniLM, 128 tokens": accuracies(small, "unadapted"),
        "e5-small-v2": accuracies(short, "unadapted"),
        "256 tokens": accuracies(best, "unadapted"),
        "Adapted": accuracies(best, "final_layer"),
        "Early exit": accuracies(best, "early_exit"),
        "Speed-up in layers": [x["speedup"] if x else np.nan for x in best],
        "GFLOP a text": [x["gflop"] if x else np.nan for x in best],
    }
    figures, titles = np.array([*columns.values()]).T, pairs.replace(":", "→").split(",")
    # A mean is missing until every pair has run.
    rows = [*zip(titles, figures, strict=True), *[("mean", figures.mean(0))] * (len(titles) > 1)]
    shown = [[title, *("-" if np.isnan(x) else f"{x:.1f}" for x in row)] for title, row in rows]
    return markdown_table([["Pair", *columns], *shown])
