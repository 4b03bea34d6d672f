"""The tables of `probe`'s accuracy."""

import csv
import statistics
from collections.abc import Callable, Iterable
from importlib.resources import files
from typing import Any

from benchmarks.pages.study_blocks import by_name
from benchmarks.pages.sweep_blocks import markdown_table
from dadee_jax.base.tables import Rows

_MODELS = {
    "tfidf": "TF-IDF",
    "last_layer": "Last layer",
    "unadapted": "Unadapted",
    "teacher": "Teacher",
    "early_exit": "Early exit",
}
_COLUMNS = *_MODELS.values(), "Times fewer layers"
_AMAZON = {"books", "dvd", "electronics", "kitchen"}


def percent(shares: Iterable[float]) -> str:
    return f"{100 * statistics.fmean(shares):.1f}"


def arrow(pair: str) -> str:
    return pair.replace(":", "→")


def mean_scores(tasks: list[Any]) -> list[str]:
    speedup = sum(x["num_layers"] for x in tasks) / sum(x["mean_exit"] for x in tasks)
    return [*(percent(x["accuracy"][key] for x in tasks) for key in _MODELS), f"{speedup:.1f}"]


def pair_rows(groups: Iterable[tuple[str, str, Iterable[str]]]) -> Rows:
    """Each group is a title, a result file and the pairs to average."""
    lines = csv.DictReader((files("dadee_jax.sweeps") / "paper.csv").read_text().splitlines())
    paper = {f"{x['source']}:{x['target']}": x["dadee"] for x in lines if x["table"] == "table1"}
    results = by_name("probe")
    return [["Pairs", *_COLUMNS, "The paper's DAdEE"]] + [
        [
            title,
            *mean_scores([results[file]["even"][pair] for pair in pairs]),
            percent(float(paper[pair]) / 100 for pair in pairs),
        ]
        for title, file, pairs in groups
    ]


def pairs_block() -> str:
    results = by_name("probe")
    pairs = [*results["e5-small"]["even"]]
    groups = [
        ("all 30", "e5-small", pairs),
        ("the 10 with imdb", "e5-small", [x for x in pairs if "imdb" in x]),
        ("the other 20", "e5-small", [x for x in pairs if "imdb" not in x]),
        ("the 12 within Amazon", "e5-small", [x for x in pairs if {*x.split(":")} <= _AMAZON]),
    ]
    four = [*results["bert-base"]["even"]]
    groups += [("the four", "e5-small", four), ("the four, on BERT-base", "bert-base", four)]
    return markdown_table(pair_rows(groups))


def each_pair_block() -> str:
    runs = {name: x["even"] for name, x in by_name("probe").items() if "even" in x}
    groups = [(f"{arrow(pair)}, {name}", name, [pair]) for name in runs for pair in runs[name]]
    return markdown_table(pair_rows(groups))


def skews_block() -> str:
    rows = [
        [
            "Target",
            "Unadapted",
            "Early exit",
            "Worst pair's gain",
            "Macro-F1, unadapted",
            "Early exit",
        ]
    ]
    for skew in ("mostly negative", "mostly positive"):
        tasks, models = by_name("probe")["e5-small"][skew].values(), ("unadapted", "early_exit")
        accuracy, f1 = (
            [percent(x[score][key] for x in tasks) for key in models]
            for score in ("accuracy", "macro_f1")
        )
        worst = min(x["accuracy"]["early_exit"] - x["accuracy"]["unadapted"] for x in tasks)
        rows.append([skew, *accuracy, f"{100 * worst:+.1f}", *f1])
    return markdown_table(rows)


def jobs_block() -> str:
    results = by_name("probe")["e5-small"]
    jobs, told = results["jobs"], results["jobs with shares"]
    rows = [
        [
            title,
            *mean_scores([jobs[name] for name in names]),
            percent(told[name]["accuracy"]["early_exit"] for name in names),
        ]
        for title, names in ({name: [name] for name in jobs} | {"mean": [*jobs]}).items()
    ]
    return markdown_table([["Job", *_COLUMNS, "Given the class shares"], *rows])


def by_task(header: list[str], cells: Callable[[Any], list[str]]) -> str:
    rows = [[arrow(name), *cells(x)] for name, x in by_name("probe")["labels"].items()]
    return markdown_table([["Task", *header], *rows])


def labels_block() -> str:
    def cells(x: Any) -> list[str]:
        found = x["confidences"]["early exit"]["accuracy"], *x["fifty_labels"].values()
        return [percent([share]) for share in found]

    return by_task(["Ours, no labels", "The 50 alone", "With the source", "Ours"], cells)


def choices_block() -> str:
    def cells(x: Any) -> list[str]:
        random, unsure = x["choices"]["random"], x["choices"]["unsure"]
        return [f"{percent([random[n]])} / {percent([unsure[n]])}" for n in random]

    return by_task(["20 labels", "50", "100"], cells)


def confidences_block() -> str:
    def cells(x: Any) -> list[str]:
        rules = x["confidences"].values()
        return [
            " / ".join(f"{rule[key]:.2f}" for rule in rules if rule[key] is not None)
            for key in ("errors", "out_of_scope", "mean_confidence")
        ]

    return by_task(["Errors", "Texts of no class", "Mean confidence"], cells)


def cost_block() -> str:
    def cells(x: Any) -> list[str]:
        stopped = "" if x.get("finished", True) else ", and stopped unfinished"
        return [f"{x['seconds']:,.0f}{stopped}", f"{x['peak_mb']:,}" if "peak_mb" in x else ""]

    rows = [[name, *cells(x)] for name, x in by_name("probe")["cost"].items()]
    return markdown_table([["Run", "Seconds", "Peak MB"], *rows])


BLOCKS: dict[str, Callable[[], str]] = {
    "choices": choices_block,
    "confidences": confidences_block,
    "cost": cost_block,
    "fifty labels": labels_block,
    "probe, each pair": each_pair_block,
    "probe, jobs": jobs_block,
    "probe, pairs": pairs_block,
    "probe, skews": skews_block,
}
