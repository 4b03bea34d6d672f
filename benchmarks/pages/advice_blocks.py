"""The tables of descriptions, weak labels, SetFit and several labels a text."""

from collections.abc import Callable
from typing import Any

from benchmarks.pages.probe_blocks import percent
from benchmarks.pages.study_blocks import by_name
from benchmarks.pages.sweep_blocks import markdown_table

_WAYS = {
    "tfidf": "TF-IDF",
    "last_layer": "Last layer",
    "unadapted": "Unadapted",
    "teacher": "Teacher",
    "early_exit": "Early exit",
    "speedup_2": "With half the layers",
}


def descriptions_block() -> str:
    suite = by_name("probe")["suite"]

    def scores(job: str) -> list[float]:
        kinds = "jobs", "descriptions", "descriptions alone"
        return [suite[kind][job]["accuracy"]["early_exit"] for kind in kinds]

    def row(job: str) -> list[str]:
        rival = suite["descriptions alone"][job]["zero_shot"]
        beside = f"{percent([rival['ours']])} / {percent([rival['theirs']])}", f"{rival['texts']:,}"
        return [job, *(percent([x]) for x in scores(job)), *beside]

    header = ["Job", "Source", "Source and descriptions", "Descriptions alone"]
    header += ["Those / the NLI model", "On texts"]
    jobs = sorted(suite["descriptions alone"], key=lambda job: job == "toxic")
    return markdown_table([header, *map(row, jobs)])


def weak_labels_block() -> str:
    suite = by_name("probe")["suite"]
    rows = [
        [
            f"{job}, {kind}",
            *(percent([x["accuracy"]["early_exit"]]) for x in (suite["jobs"][job], y)),
        ]
        for kind in ("rules", "rules alone", "random answers")
        for job, y in suite[kind].items()
    ]
    return markdown_table([["Job and weak labels", "The source alone", "With them"], *rows])


def setfit_block() -> str:
    rivals = {k: x["setfit"] for k, x in by_name("probe")["suite"]["jobs"].items() if "setfit" in x}
    rows = [[job, percent([x["theirs"]]), percent([x["ours"]])] for job, x in rivals.items()]
    return markdown_table([["Job", "SetFit", "Ours, with early exit"], *rows])


def students_block() -> str:
    def cell(x: Any) -> str:
        return (
            f"{percent([x['full_depth']])} / {percent([x['early_exit']])} in {x['mean_exit']:.1f}"
        )

    rows = [[job, *map(cell, x.values())] for job, x in by_name("probe")["students"].items()]
    return markdown_table([["Job and advice", "Linear", "Fine-tuned"], *rows])


def zero_shot_speed_block() -> str:
    rows = [
        [job, f"{x['zero_shot']:.0f}", *(f"{x['zero_shot'] / x[k]:.0f}" for k in ("run", "onnx"))]
        for job, x in by_name("probe")["zero-shot-speed"]["milliseconds"].items()
    ]
    header = ["Job", "The NLI model, ms a text", "Times faster: the run", "Its int8 export"]
    return markdown_table([header, *rows])


def multi_label_block() -> str:
    def both(x: Any) -> str:
        return f"{percent([x['micro']])} / {percent([x['macro']])}"

    jobs = (results := by_name("probe")["multi-label"]).values()
    rows = [[title, *(both(x["f1"][way]) for x in jobs)] for way, title in _WAYS.items()]
    layers = (f"{x['mean_exit']:.1f}, {x['mean_exit_at_speedup_2']:.1f}" for x in jobs)
    rows.append(["Layers of 12, for those two", *layers])
    for title, key in (("SetFit, on up to 1,000", "theirs"), ("Early exit, on the same", "ours")):
        rows.append([title, *(both(x["setfit"][key]) for x in jobs)])
    return markdown_table([["Micro-F1 / macro-F1", *results], *rows])


BLOCKS: dict[str, Callable[[], str]] = {
    "descriptions": descriptions_block,
    "multi-label": multi_label_block,
    "setfit": setfit_block,
    "students": students_block,
    "weak labels": weak_labels_block,
    "zero-shot speed": zero_shot_speed_block,
}
