"""The tables that come from sweeps' cells."""

import numpy as np

import dadee_jax
from dadee_jax.base.tables import Rows, draw_table
from dadee_jax.config import override
from dadee_jax.sweeps.outputs import shown_tables
from dadee_jax.sweeps.plan import Cell, Sweep, plan
from dadee_jax.sweeps.records import CellRecord, unpack_bits
from dadee_jax.sweeps.tables import entries, paired

FOUR = "books:dvd,dvd:electronics,kitchen:airline,airline:books"
TWO = "airline:books,airline:electronics"
CONSTANT = {"train.schedule": "constant"}
# The paper's split: a fifth of the target, drawn by each cell's own seed.
A_FIFTH = {"target.test_share": "0.2", "test_seed": "None"}
ONE_SEED = {"seeds": "0", "scored_on": "held_out,extra"} | CONSTANT | A_FIFTH
HELD_OUT = {"pairs": TWO, "scored_on": "held_out"}
SWEEPS = {
    "options": ("options,cpu", ONE_SEED),
    "ablation": ("ablation,cpu", ONE_SEED),
    "three seeds": ("table1,cpu", HELD_OUT | {"methods": "source_only,dadee", "seeds": "0,1,2"}),
    "every method": ("table1,cpu", HELD_OUT | {"seeds": "0"}),
    "bert-base": (
        "table1",
        {"pairs": "books:dvd", "methods": "source_only,dadee", "seeds": "0"} | A_FIFTH,
    ),
}
# These cells calibrated one threshold for all classes together, so only their last layer is shown.
PLUS_SWEEPS = {
    "plus": ("plus,cpu", ONE_SEED),
    "plus on four pairs": (
        "table1,cpu",
        {"pairs": FOUR, "methods": "dadee,dadee_plus", "seeds": "0,1,2"} | CONSTANT | A_FIFTH,
    ),
}
_STEPS_TO_BEST = (
    ("table1,cpu", {"methods": "dadee"}),
    ("table1,best", {"methods": "dadee", "model.max_length": "128", "adapt.epochs": "0"}),
    ("table1,best", {"methods": "dadee_plus"}),
)


def markdown_table(rows: Rows) -> str:
    return draw_table(rows, "markdown") + "\n"


def planned(table: str, keys: dict[str, str]) -> tuple[Sweep, list[Cell]]:
    config = dadee_jax.load_config(f"tables:{table}")
    for key, value in keys.items():
        override(config, _in_full(key), value)
    return plan(config.to_dict())


def _in_full(key: str) -> str:
    """A key without a dot is one of the sweep's."""
    return key if "." in key else f"sweep.{key}"


def finished(cells: list[Cell], records: dict[str, CellRecord]) -> int:
    return sum("results" in records.get(cell.key, {}) for cell in cells)


def machines(cells: list[Cell], records: dict[str, CellRecord]) -> str:
    used = [records[cell.key]["machine"] for cell in cells if cell.key in records]
    cores = " or ".join(sorted({str(x["cores"]) for x in used}))
    processors = "; ".join(sorted({x["processor"] for x in used}))
    return f", on {cores} cores ({processors})" if used else ""


def sweep_block(
    table: str, keys: dict[str, str], records: dict[str, CellRecord], titled: str = ""
) -> str:
    """The command, and those of its tables whose title starts with `titled`."""
    sweep, cells = planned(table, keys)
    flags = " \\\n  ".join(f"--config.{_in_full(key)}={value}" for key, value in keys.items())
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
        parts += [
            f"{title}:\n\n{markdown_table(rows)}"
            for title, rows in tables
            if title.startswith(titled)
        ]
    return "\n".join(parts)


def last_layer_block(table: str, keys: dict[str, str], records: dict[str, CellRecord]) -> str:
    return sweep_block(table, keys, records, titled="The last layer")


def schedule_block(records: dict[str, CellRecord]) -> str:
    """The plain model on the extra book reviews, which are the same under either split."""
    keys = {"pairs": "airline:books", "methods": "source_only", "seeds": "0,1,2"}
    rows = [["train.schedule", "Seed 0", "Seed 1", "Seed 2", "Range", "Source validation"]]
    for more in (CONSTANT | A_FIFTH, {}):
        cells = planned("table1,cpu", keys | more)[1]
        found = [records[cell.key] for cell in cells]
        right = [100 * unpack_bits(x["scored"]["extra"], "final_layer").mean() for x in found]
        on_source = [x["results"]["source_validation"]["source"][-1]["accuracy"] for x in found]
        figures = *right, np.ptp(right), 100 * np.mean(on_source)
        rows.append([cells[0].settings.train.schedule, *(f"{x:.1f}" for x in figures)])
    return markdown_table(rows)


def guarded_block(records: dict[str, CellRecord]) -> str:
    """The gain of `dadee_plus` over its own unadapted model, both at full depth."""
    table, keys = PLUS_SWEEPS["plus on four pairs"]
    cells = planned(table, keys | {"methods": "dadee_plus"})[1]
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


def best_block(records: dict[str, CellRecord]) -> str:
    """From the `cpu` preset's source model to `best`, one change at a time, with seed 0."""

    def accuracies(table: str, keys: dict[str, str], answer: str) -> list[float]:
        cells = planned(table, {"pairs": FOUR, "seeds": "0"} | CONSTANT | A_FIFTH | keys)[1]
        held_out = (records[cell.key]["scored"]["held_out"] for cell in cells)
        return [100 * unpack_bits(scored, answer).mean() for scored in held_out]

    small, short, best = _STEPS_TO_BEST
    columns = {
        "MiniLM, 128 tokens": accuracies(*small, "unadapted"),
        "e5-small-v2": accuracies(*short, "unadapted"),
        "256 tokens": accuracies(*best, "unadapted"),
        "Adapted": accuracies(*best, "final_layer"),
    }
    figures, titles = np.array([*columns.values()]).T, FOUR.replace(":", "→").split(",")
    rows = [*zip(titles, figures, strict=True), ("mean", figures.mean(0))]
    shown = [[title, *(f"{x:.1f}" for x in row)] for title, row in rows]
    return markdown_table([["Pair", *columns], *shown])
