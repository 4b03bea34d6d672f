"""report.html: one page with no scripts and nothing to fetch."""

import html
from typing import Any

from dadee_jax.analysis.summary import percent, score_table, verdict

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 54rem; margin: 2rem auto; padding: 0 1rem }
h2 { font-size: 1.15rem; margin-top: 2rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .8rem; text-align: right; border-bottom: 1px solid #ccc }
th:first-child, td:first-child { text-align: left; padding-left: 0; overflow-wrap: anywhere }
"""


def render_report(results: dict[str, Any]) -> str:
    title = html.escape(f"{results['method']} on {results['backbone']}")
    sections = {
        "Scores": score_table(results),
        "Classes, with early exit": _class_table(results),
        "Thresholds, on source validation": _threshold_table(results),
        "Data": _data_table(results),
    }
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{title}</title><style>{_STYLE}</style><h1>{title}</h1>",
            *(f"<p>{html.escape(line)}</p>" for line in verdict(results)),
            *(f"<h2>{heading}</h2>{_table(rows)}" for heading, rows in sections.items()),
            "</html>\n",
        ]
    )


def _class_table(results: dict[str, Any]) -> list[list[str]]:
    early = results["target"]["early_exit"]
    rows = [["class", "% of answers"]]
    rows += [[name, percent(share)] for name, share in early["predicted_shares"].items()]
    if early["per_class"]:
        rows[0] += ["precision", "recall", "F1", "texts"]
        for row, scores in zip(rows[1:], early["per_class"].values(), strict=True):
            row += [
                *(percent(scores[key]) for key in ("precision", "recall", "f1")),
                str(scores["support"]),
            ]
    return rows


def _threshold_table(results: dict[str, Any]) -> list[list[str]]:
    chosen = results["exit_rule"]["confidence"]
    return [["threshold", "accuracy", "macro-F1", "speed-up in layers"]] + [
        [
            f"{row['threshold']:g}" + " (chosen)" * (row["threshold"] == chosen),
            percent(row["accuracy"]),
            percent(row["macro_f1"]),
            f"{row['speedup']:.2f}x",
        ]
        for row in results["source_validation"]["adapt"]
    ]


def _data_table(results: dict[str, Any]) -> list[list[str]]:
    return [["part", "texts", "% truncated"]] + [
        [part.replace("_", " "), f"{facts['examples']:,}", percent(facts["truncated_share"])]
        for part, facts in results["data"].items()
    ]


def _table(rows: list[list[str]]) -> str:
    def line(tag: str, cells: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    return (
        "<table>" + line("th", rows[0]) + "".join(line("td", row) for row in rows[1:]) + "</table>"
    )
