"""The tables that come from the result files of the other benchmarks."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.common import RESULTS
from benchmarks.pages.sweep_blocks import markdown_table
from dadee_jax.base.tables import Rows
from dadee_jax.evaluation.intervals import gain_over_seeds
from dadee_jax.reports.perplexity import MODELS, SETTINGS, perplexity_tables
from dadee_jax.reports.tree_report import model_table, path_table, route_table, two_path_table

GUARD_COLUMNS = "Unadapted", "Gain at the last step", "Gain with the guard", "Step kept"


def comparisons_table(comparisons: list[dict[str, Any]]) -> Rows:
    return [["Setting", "Model", "Against", "Perplexity, with its 95% interval", "Lower on"]] + [
        [
            SETTINGS[x["setting"]].lower(),
            MODELS[x["model"]],
            MODELS[x["against"]],
            f"{x['ratio'] - 1:+.1%} ({x['low'] - 1:+.1%} to {x['high'] - 1:+.1%})",
            f"{x['wins']} of {x['domains']}",
        ]
        for x in comparisons
    ]


def hierarchy_block(name: str) -> str:
    results = hierarchy_results(name)
    in_domain, unseen = perplexity_tables(results)
    choices = [path_table(results), two_path_table(results)] if results["tree"]["given"] else []
    tables = model_table(results), in_domain, unseen, route_table(results), *choices
    return "\n".join(map(markdown_table, (*tables, comparisons_table(results["comparisons"]))))


def by_votes_block() -> str:
    compared = hierarchy_results("many")["comparisons"]
    by_votes = [x for x in compared if x["model"] != "tree_by_loss"]
    return markdown_table(comparisons_table(by_votes))


def routed_domains() -> dict[str, dict[str, float]]:
    """The perplexities of the unseen domains of both settings."""
    settings = (hierarchy_results(name)["unseen"] for name in ("few", "many"))
    return {name: row["perplexity"] for unseen in settings for name, row in unseen.items()}


def routing_block() -> str:
    scores = routed_domains().values()
    rows = [["The tree by loss, against", "Perplexity", "Best domain", "Worst domain", "Lower on"]]
    for other in ("plain", "two_paths", "shared", "shared_by_loss", "per_domain_by_loss"):
        ratios = np.array([x["tree_by_loss"] / x[other] for x in scores])
        figures = np.exp(np.log(ratios).mean()), ratios.min(), ratios.max()
        lower = f"{(ratios < 1).sum()} of {len(ratios)}"
        rows.append([MODELS[other], *(f"{x - 1:+.1%}" for x in figures), lower])
    return markdown_table(rows)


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


def by_name(folder: str) -> dict[str, Any]:
    paths = sorted((RESULTS / folder).glob("*.json"), key=lambda path: path.stem)
    return {path.stem: json.loads(path.read_text()) for path in paths}


def guard_row(x: dict[str, Any]) -> list[str]:
    kept = "{chosen_step} of {steps}".format(**x["adaptation"])
    return [f"{100 * x['unadapted']:.1f}", gain(x["last_step"]), gain(x["guarded"]), kept]


def guard_block() -> str:
    rows = [[name, *guard_row(x)] for name, x in by_name("guard").items()]
    return markdown_table([["Run", *GUARD_COLUMNS], *rows])


def stress_block() -> str:
    rows = [["Case", "Pair", *GUARD_COLUMNS]]
    for case in ("skewed", "own-domain", "tenfold-rate"):
        runs = by_name(f"guard/{case}")
        rows += [[case, name.replace("-", "→"), *guard_row(x)] for name, x in runs.items()]
        if len(runs) > 1:
            means = (
                gain_over_seeds([[x[k]] for x in runs.values()], [1] * len(runs))
                for k in ("last_step", "guarded")
            )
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


def hierarchy_results(name: str) -> dict[str, Any]:
    return dict(json.loads((RESULTS / f"accuracy/{name}-domains.json").read_text()))


def skew_block() -> str:
    rows = [[name, *guard_row(x)[:-1]] for name, x in by_name("guard").items() if "mostly" in name]
    return markdown_table([["Method and target", *GUARD_COLUMNS[:-1]], *rows])


BLOCKS: dict[str, Callable[[], str]] = {
    "few domains": lambda: hierarchy_block("few"),
    "guard": guard_block,
    "routing": routing_block,
    "lengths": lengths_block,
    "many domains": lambda: hierarchy_block("many"),
    "many domains, in short": by_votes_block,
    "skew": skew_block,
    "stress": stress_block,
    "teacher": teacher_block,
}
