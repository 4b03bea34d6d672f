"""The tables of the default: the suite, and the benchmarks that go on from its runs."""

import json
import statistics
from collections.abc import Callable, Sequence
from typing import Any

from tabulate import tabulate

from benchmarks.accuracy.ablation import importance
from benchmarks.common import RESULTS
from benchmarks.jobs.catalogue import JOBS, Credit
from benchmarks.pages.study_blocks import gain
from benchmarks.pages.sweep_blocks import markdown_table
from benchmarks.speed.deployed import EXPORT, FULL_DEPTH, PYTORCH, STOCK
from benchmarks.suite.rows import REVIEW_PAIRS, ROWS, Group
from dadee_jax.base.tables import percent

Figures = dict[str, Any]  # One row's, as suite.json holds them.

_WAYS = {
    "tfidf": "TF-IDF",
    "last_layer": "Last layer",
    "unadapted": "Unadapted",
    "full_depth": "Full depth",
    "early_exit": "Early exit",
}
_GROUPS: dict[Group, str] = {
    "choosing": "mean of the choosing jobs",
    "added": "mean with additions",
    "harmful": "mean with bad advice",
    "apart": "mean of those kept apart",
}
_KINDS = {  # The README's rows.
    "Reviews, 4 pairs of domains": REVIEW_PAIRS,
    "Short texts, 5 jobs": ("spam", "finance", "sentiment3", "toxic", "languages"),
    "Intents, 4 jobs": ("intent", "banking", "mattresses", "gaming"),
    "Long texts, 2 jobs": ("films", "issues"),
    "Several labels, 2 jobs (micro-F1)": ("requests", "emotions"),
    "Sentence pairs, 3 jobs": ("qqp-mrpc", "mrpc-qqp", "rte-scitail"),
}


def result_file(name: str) -> dict[str, Any]:
    return dict(json.loads((RESULTS / f"{name}.json").read_text(encoding="utf-8")))


def suite_block() -> str:
    measured = result_file("suite")["rows"]
    header = ["Row", "Texts", *_WAYS.values(), "Lead", "Worst class", "Speed-up", "AUROC"]
    lines = []
    for group, title in _GROUPS.items():
        own = {row.name: measured[row.name] for row in ROWS if row.group == group}
        lines += [_suite_line(name, figures) for name, figures in own.items()]
        lines.append([f"**{title}**", *_mean_line([*own.values()])])
    return _marked_up_table([header, *lines])


def _suite_line(name: str, figures: Figures) -> list[str]:
    lead = gain(figures["lead"])
    return [
        name,
        f"{figures['test_texts']:,}",
        *(percent(figures["scores"][way]) for way in _WAYS),
        f"**loses** {lead}" if figures["loses"] else lead,
        _changed(figures["worst_class"]),
        f"{figures['estimated_speedup']:.1f}",
        _aurocs(figures),
    ]


def _mean_line(rows: Sequence[Figures]) -> list[str]:
    scores = (_mean_score(rows, way) for way in _WAYS)
    lead = 100 * statistics.fmean(row["lead"]["mean"] for row in rows)
    return ["", *scores, f"{lead:+.1f}", "", _mean_speedup(rows), ""]


def _aurocs(figures: Figures) -> str:
    if (aurocs := figures["auroc"]) is None:
        return ""
    theirs = aurocs[figures["lead"]["over"]]
    sought = ", no class" if aurocs["finds"] == "no class" else ""
    return f"{aurocs['early_exit']:.2f} / {theirs:.2f}{sought}"


def headline_block() -> str:
    measured = result_file("suite")["rows"]
    lines = [["", "TF-IDF", "Logistic regression", "`dadee train`", "Speed-up", "Jobs lost"]]
    for kind, names in _KINDS.items():
        rows = [measured[name] for name in names]
        scores = (_mean_score(rows, way) for way in ("tfidf", "last_layer", "early_exit"))
        lines.append([kind, *scores, _mean_speedup(rows), str(sum(x["loses"] for x in rows))])
    return _marked_up_table(lines)


def jobs_block() -> str:
    def credit(x: Credit) -> str:
        return f"{x.title} ({x.authors}; {x.licence})"

    lines = []
    for name, job in JOBS.items():
        credits = dict.fromkeys(credit(side.credit) for side in (job.source, job.target))
        lines.append([name, job.about, " to ".join(credits)])
    return markdown_table([["Job", "What it is", "From"], *lines])


def deployed_block() -> str:
    rivals = {FULL_DEPTH: "Own full depth", STOCK: "Stock int8", PYTORCH: "PyTorch"}
    scores = ["Float32, full depth", "Export", "Worst class"]
    lines = [["Row", *scores, "ms a text", "Estimate", *rivals.values()]]
    for name, figures in result_file("deployed")["rows"].items():
        times = figures["ms_a_text"]
        lines.append(
            [
                name,
                percent(figures["float32_full_depth"]),
                percent(figures["export"]),
                _changed(figures["worst_class"]),
                f"{times[EXPORT]['bulk']:.1f}",
                f"{figures['estimated_speedup']:.1f}",
                *(_times_slower(times[x], times[EXPORT]) if x in times else "" for x in rivals),
            ]
        )
    return markdown_table(lines)


def _times_slower(theirs: dict[str, float], ours: dict[str, float]) -> str:
    return " / ".join(f"{theirs[mode] / ours[mode]:.1f}" for mode in ("bulk", "single"))


def added_domain_block() -> str:
    lines = [["Added domain", "Texts", "Float32, full depth", "Export", "Mean exit, of 12"]]
    for name, x in result_file("added_domain")["domains"].items():
        scores = percent(x["float32_full_depth"]), percent(x["export"])
        lines.append([name, f"{x['test_texts']:,}", *scores, f"{x['mean_exit_layer']:.1f}"])
    return markdown_table(lines)


def cost_block() -> str:
    runs = result_file("cost")["runs"]
    lines = [[name, str(x["seconds"]), f"{x['peak_mb']:,}"] for name, x in runs.items()]
    return markdown_table([["Source + target", "Seconds", "Peak MB"], *lines])


def host_block() -> str:
    return (
        "With the device's programs replaced by stubs, `python -m benchmarks.speed.host` trains on "
        "{reviews:,} reviews in {cpu_seconds:.0f} CPU-seconds.\n".format(**result_file("host"))
    )


def tuning_block() -> str:
    measured, frozen = result_file("tuning"), result_file("suite")["rows"]["banking"]["scores"]
    ways = ("unadapted", "full_depth", "early_exit")
    rows = {"dadee train": frozen, "with --tune": measured["tuned"], "SetFit": measured["setfit"]}
    lines = [["", *(_WAYS[way] for way in ways), "Minutes"]]
    for name, figures in rows.items():
        minutes = f"{figures['seconds'] / 60:.0f}" if "seconds" in figures else ""
        lines.append([name, *(percent(figures.get(way)) for way in ways), minutes])
    return markdown_table(lines)


def promises_block() -> str:
    header = ["Row", "Promise", "Labels", "Made", "False", "Recall", "Precision", "% flagged"]
    lines = [
        [
            x["row"],
            f"{x['measure']} {x['level']:.0%}",
            *(f"{x[key]:,}" for key in ("labels_drawn", "made", "false")),
            *(percent(x[key]) for key in ("recall", "precision", "flagged")),
        ]
        for x in result_file("promises")["promises"]
    ]
    return markdown_table([header, *lines])


def finds_block() -> str:
    found = result_file("promises")["finds"]["toxic"]
    return (
        "Of the {chosen} test texts that `dadee suggest --find` chooses on `toxic`, "
        "{found} are toxic. Chance would give {at_random:g}.\n".format(**found)
    )


def none_block() -> str:
    header = ["Row", "Right", "Baseline", "% of known texts rejected", "% of outsiders rejected"]
    lines = [
        [
            name,
            *(percent(x["scores"][way]) for way in ("early_exit", x["lead"]["over"])),
            *(percent(x["none"][key]) for key in ("known_rejected", "outsiders_rejected")),
        ]
        for name, x in result_file("suite")["rows"].items()
        if "none" in x
    ]
    return markdown_table([header, *lines])


def mislabelled_block() -> str:
    lines = [
        [name, str(x["flips"]), str(x["found"]), percent(x["found"] / x["flips"])]
        for name, figures in result_file("suite")["rows"].items()
        if (x := figures.get("mislabelled"))
    ]
    return markdown_table([["Row", "Flipped", "In a sheet of that size", "%"], *lines])


def explanations_block() -> str:
    lines = [
        [name, str(x["texts"]), percent(x["weightiest"]), percent(x["at_random"])]
        for name, x in result_file("promises")["explanations"].items()
    ]
    return markdown_table([["Row", "Texts", "The five weightiest", "Five at random"], *lines])


def ablation_block() -> str:
    """For each rule, the job that its removal harmed most, in score or in speed."""
    lines = [["Without", "Jobs tried", "Most harmed", "Points", "Speed-up times"]]
    for rule, by_job in result_file("ablation")["rules"].items():
        job = max(by_job, key=lambda name: importance(by_job[name]))
        points, speedup = 100 * by_job[job]["score"], by_job[job]["speedup"]
        lines.append([rule, str(len(by_job)), job, f"{points:+.1f}", f"{speedup:.2f}"])
    return markdown_table(lines)


def serving_block() -> str:
    served = result_file("serving")
    answers, latency = served["answers"], served["latency_ms"]
    header = ["Share of bulk throughput", "Wrong or lost", "Median ms", "99th percentile"]
    line = [
        f"{served['share_of_bulk']['median']:.0%}",
        f"{answers['wrong'] + answers['asked'] - answers['received']} of {answers['asked']:,}",
        f"{latency['p50']:,}",
        f"{latency['p99']:,}",
        f"{max(served['overload']['mb_every_3_seconds']):,}",
    ]
    return markdown_table([[*header, "Peak MB at ten times the load"], line])


def drift_block() -> str:
    header = ["Model", "Fresh texts", "Trained on", "Its source", "The six other targets"]
    lines = [
        [
            name,
            *(str(warned[part]) for part in ("test", "target", "source")),
            ", ".join(map(str, sorted(warned["other_targets"].values()))),
        ]
        for name, warned in result_file("promises")["drift"].items()
    ]
    return markdown_table([header, *lines])


def _mean_score(rows: Sequence[Figures], way: str) -> str:
    return percent(statistics.fmean(row["scores"][way] for row in rows))


def _mean_speedup(rows: Sequence[Figures]) -> str:
    return f"{statistics.geometric_mean(row['estimated_speedup'] for row in rows):.1f}"


def _changed(worst_class: dict[str, Any]) -> str:
    return f"{worst_class['changed']:,} of {worst_class['texts']:,}"


def _marked_up_table(lines: list[list[str]]) -> str:
    """Unlike `markdown_table`, this lets a cell hold Markdown."""
    return tabulate(lines, "firstrow", "github", disable_numparse=True, stralign=None) + "\n"


BLOCKS: dict[str, Callable[[], str]] = {
    "ablation": ablation_block,
    "explanations": explanations_block,
    "mislabelled": mislabelled_block,
    "none": none_block,
    "added domain": added_domain_block,
    "cost": cost_block,
    "host": host_block,
    "tuning": tuning_block,
    "deployed": deployed_block,
    "drift": drift_block,
    "finds": finds_block,
    "serving": serving_block,
    "headline": headline_block,
    "jobs": jobs_block,
    "promises": promises_block,
    "suite": suite_block,
}
