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
_BACKBONES = {
    "languages-english": "e5-small-v2 ‡",
    "granite": "granite-embedding-small-english-r2 ‡",
}
_FOUR = "books:dvd", "dvd:electronics", "kitchen:airline", "airline:books"
_PAIR_FILES = {"suite": "", "e5-small": " †", "bert-base": ", on BERT-base †"}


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
    pairs, twenty = ([*results[file]["even"]] for file in ("e5-small", "suite"))
    groups = [
        ("the 20 without imdb", "suite", twenty),
        ("those 20 †", "e5-small", twenty),
        ("the 10 with imdb †", "e5-small", [x for x in pairs if "imdb" in x]),
        ("all 30 †", "e5-small", pairs),
        ("the four", "suite", _FOUR),
        ("the four, on BERT-base †", "bert-base", _FOUR),
    ]
    return markdown_table(pair_rows(groups))


def each_pair_block() -> str:
    groups = [
        (arrow(pair) + remark, file, [pair])
        for file, remark in _PAIR_FILES.items()
        for pair in by_name("probe")[file]["even"]
    ]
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
    jobs = by_name("probe")["suite"]["jobs"]
    rows = [[title, *mean_scores(x)] for title, x in with_mean(jobs, "mean").items()]
    return markdown_table([["Job", *_COLUMNS], *rows])


def with_mean(tasks: dict[str, Any], title: str) -> dict[str, list[Any]]:
    return {name: [x] for name, x in tasks.items()} | {title: [*tasks.values()]}


def backbones_block() -> str:
    results = by_name("probe")
    rows = [
        [f"{name}, {backbone}", *mean_scores([x])]
        for file, backbone in _BACKBONES.items()
        for name, x in results[file]["jobs"].items()
    ]
    return markdown_table([["Job and backbone", *_COLUMNS], *rows])


def suite() -> dict[str, list[Any]]:
    """Each job, and then the means of the jobs and of the reviews."""
    results = by_name("probe")
    return with_mean(results["suite"]["jobs"], "the seven jobs") | {
        "the four pairs": [results["suite"]["even"][pair] for pair in _FOUR],
        "those, 2% negative ‡": [*results["skewed"]["2% negative"].values()],
    }


def classes_block() -> str:
    def cells(tasks: list[Any]) -> list[str]:
        classes = [row for x in tasks for row in x["by_class"].values()]
        worst = max(classes, key=lambda row: row["changed"] / row["texts"])
        beyond = sum(row["changed"] > 0.05 * row["texts"] for row in classes)
        return [
            percent(x["disagreement"] for x in tasks),
            f"{worst['changed']} of {worst['texts']:,}",
            f"{beyond} of {len(classes)}",
        ]

    header = ["Task", "% of answers changed", "In the worst class", "Classes beyond 5%"]
    return markdown_table([header, *([name, *cells(x)] for name, x in suite().items())])


def confidences_block() -> str:
    def both(tasks: list[Any], key: str) -> str:
        ways = ([x["confidence"][way][key] for x in tasks] for way in ("teacher", "early_exit"))
        return " / ".join(f"{statistics.fmean(x):.3f}" for x in ways)

    header = ["Task", "Mean confidence", "AUROC for errors", "Rarest class's average precision"]
    keys = "mean", "errors_auroc", "rarest_average_precision"
    rows = [[name, *(both(x, key) for key in keys)] for name, x in suite().items()]
    return markdown_table([header, *rows])


def by_task(header: list[str], cells: Callable[[Any], list[str]]) -> str:
    files = {"labels": " †", "labels-sentiment3": ""}
    rows = [
        [arrow(name) + mark, *cells(x)]
        for file, mark in files.items()
        for name, x in by_name("probe")[file].items()
    ]
    return markdown_table([["Task", *header], *rows])


def labels_block() -> str:
    def cells(x: Any) -> list[str]:
        before, after = x["no_labels"], x["fifty_labels"]
        accuracies = before["accuracy"], *(after[key] for key in ("alone", "with_source", "ours"))
        return [percent([x]) for x in accuracies]

    return by_task(["Ours, no labels", "The 50 alone", "With the source", "Ours"], cells)


def choices_block() -> str:
    def cells(x: Any) -> list[str]:
        return [percent([x["choices"][key]]) for key in ("random", "unsure")]

    return by_task(["At random", "By dadee suggest"], cells)


def cost_block() -> str:
    def cells(x: Any) -> list[str]:
        stopped = "" if x.get("finished", True) else ", and stopped unfinished"
        return [f"{x['seconds']:,.0f}{stopped}", f"{x['peak_mb']:,}" if "peak_mb" in x else ""]

    rows = [[name, *cells(x)] for name, x in by_name("probe")["cost"].items()]
    return markdown_table([["Run", "Seconds", "Peak MB"], *rows])


BLOCKS: dict[str, Callable[[], str]] = {
    "backbones": backbones_block,
    "classes": classes_block,
    "choices": choices_block,
    "confidences": confidences_block,
    "cost": cost_block,
    "fifty labels": labels_block,
    "probe, each pair": each_pair_block,
    "probe, jobs": jobs_block,
    "probe, pairs": pairs_block,
    "probe, skews": skews_block,
}
