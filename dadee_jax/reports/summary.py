"""A run's results in words and as a short table."""

from typing import Any

from dadee_jax.base.tables import Rows, draw_table
from dadee_jax.reports.perplexity import perplexity_tables, perplexity_verdict

_ROWS = {"unadapted": "unadapted", "final_layer": "final layer", "early_exit": "early exit"}
_FAULTS = {
    "forgetting": "accuracy on source validation fell",
    "drift": "the classes' shares of the answers moved too far",
}


def verdict(results: dict[str, Any]) -> list[str]:
    """Did adaptation help, how sure is that, and how fast is the model."""
    target, texts = results["target"], results["data"]["target_test"]["examples"]
    gain, early = target["adaptation_gain"], target["early_exit"]
    adaptation = results["training"]["adapt"]
    if results.get("test_domain") == "source":
        first = "There was no target text, so these scores are of held-out source texts."
    elif adaptation["chosen_step"] == 0:
        first = "The model was not adapted."
    elif gain is None:
        first = (
            f"Adaptation changed {1 - target['unadapted']['agreement']:.1%} of the answers on "
            f"{texts:,} held-out target texts. Without labels, accuracy is unknown."
        )
    else:
        unclear = "made no clear difference"
        outcome = "helped" if gain["low"] > 0 else "hurt" if gain["high"] < 0 else unclear
        first = (
            f"Adaptation {outcome}: {100 * gain['mean']:+.1f} points of accuracy on held-out "
            f"target texts (95% interval {100 * gain['low']:+.1f} to {100 * gain['high']:+.1f})."
        )
    lines = [first, "It has one exit, at the last layer."]
    if results.get("early_exits", True):  # Format version 1 has neither this nor a calibration.
        lines[1] = (
            f"Early exit at {rule_name(results['exit_rule'])} runs "
            f"{results['num_layers'] / early['speedup']:.1f} of {results['num_layers']} layers "
            f"on average and keeps {early['agreement']:.1%} of the final layer's answers."
        )
    if "guard" in adaptation:
        lines.insert(1, guard_verdict(adaptation))
    return lines + ([calibration_verdict(c)] if (c := results.get("calibration")) else [])


def guard_verdict(adaptation: dict[str, Any]) -> str:
    step, rows = adaptation["chosen_step"], adaptation["guard"]
    kept = f"step {step:,} of {adaptation['steps']:,}" if step else "the unadapted model"
    unadapted, *sound = (row["agreement"] for row in rows if row["rejected_for"] is None)
    why = "the only one that passed its checks"
    if sound:
        why = f"going by agreement: {unadapted:.1%} unadapted, and at best {max(sound):.1%} adapted"
    sentences = [f"The guard kept {kept}, {why}."]
    for fault, wording in _FAULTS.items():
        if steps := [f"{row['step']:,}" for row in rows if row["rejected_for"] == fault]:
            noun = "steps" if len(steps) > 1 else "step"
            sentences.append(f"It rejected {noun} {', '.join(steps)}: {wording}.")
    return " ".join(sentences)


def guard_table(adaptation: dict[str, Any]) -> Rows:
    header = ["step", "% right on source validation", "% drift", "% agreement", "verdict"]
    return [header] + [
        [
            f"{row['step']:,}" if row["step"] else "unadapted",
            *(percent(row[key]) for key in ("validation_accuracy", "drift", "agreement")),
            "kept" if row["step"] == adaptation["chosen_step"] else row["rejected_for"] or "",
        ]
        for row in adaptation["guard"]
    ]


def rule_name(rule: dict[str, Any]) -> str:
    key = "patience" if rule["kind"] == "patience" else "confidence"
    return f"{key} {rule[key]:g}"


def rule_wording(rule: dict[str, Any]) -> str:
    if rule["kind"] == "patience":
        return f"a text leaves once {rule['patience'] + 1} exits in a row agree"
    if rule["confidence"] == 1:
        return "every text runs through them all"
    return f"a text leaves at the first exit whose confidence reaches {rule['confidence']:g}"


def calibration_verdict(record: dict[str, Any]) -> str:
    on_source = record.get("domain") == "source"
    kind = "held-out source" if on_source else "unlabelled"
    seen = (
        f"On {record['texts']:,} {kind} texts it changed {record['disagreement']:.1%} of the "
        f"full model's answers, in {record['speedup']:.2f}x fewer layers."
    )
    if on_source:
        seen += " No target text calibrated it, so this holds only for text like the source's."
    if (tolerance := record["tolerance"]) is None:
        return f"The threshold meets the budget of {record['speedup_wanted']:g}x. {seen}"
    if record["texts"] < record["texts_needed"]:
        return (
            f"A tolerance of {100 * tolerance:g}% needs {record['texts_needed']:,} unlabelled "
            f"texts and there were {record['texts']:,}, so no text leaves early."
        )
    return (
        f"With 95% confidence, early exit changes at most {100 * tolerance:g}% of the full model's "
        f"answers. That bounds disagreement, not error, and no single class. {seen}"
    )


def calibration_table(record: dict[str, Any]) -> Rows:
    return [["class", "texts", "% changed by early exit"]] + [
        [name, f"{row['texts']:,}", percent(row["disagreement"])]
        for name, row in record["by_class"].items()
    ]


def score_table(results: dict[str, Any]) -> Rows:
    """A header, then a row for each way of answering."""
    domain = results.get("test_domain", "target")
    from_zero = ", from 0" if results.get("first_exit") == 0 else ""
    title = f"{results['data']['target_test']['examples']:,} {domain} texts"
    rows = [[title, "accuracy", "macro-F1", "speed-up in layers", f"exits per layer{from_zero}"]]
    for key, name in _ROWS.items():
        row = results["target"][key]
        exits = " ".join(map(str, row["exits_per_layer"]))
        rows.append([name, *score_cells(row), exits])
    return rows


def format_summary(results: dict[str, Any]) -> str:
    if results["task"] == "hierarchy":
        tables = (draw_table(rows) for rows in perplexity_tables(results) if rows[1:])
        return "\n\n".join([*tables, "\n".join(perplexity_verdict(results))])
    return "\n".join([draw_table(score_table(results)), "", *verdict(results)])


def score_cells(scores: dict[str, Any]) -> list[str]:
    return [percent(scores["accuracy"]), percent(scores["macro_f1"]), f"{scores['speedup']:.2f}x"]


def percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.1f}"
