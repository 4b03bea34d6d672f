"""A run's results in words and as a short table."""

from typing import Any

from dadee_jax.base.tables import Rows, draw_table, first_rows, listed, percent
from dadee_jax.reports.domains import (
    Lister,
    domain_table,
    headline,
    routing_verdict,
    speed,
    threshold_text,
    thresholds_table,
    thresholds_verdict,
    tolerance_wording,
)
from dadee_jax.reports.outlook import more_texts, outlook, samples, warnings_of
from dadee_jax.reports.perplexity import perplexity_tables, perplexity_verdict
from dadee_jax.reports.voters import voters_verdict

_ROWS = {
    "unadapted": "unadapted",
    "final_layer": "final layer",
    "early_exit": "early exit",
    "online": "learning online",
}
MOST_CLASSES_LISTED = 15  # A table of more classes has only the worst.
CLASS_COLUMNS = ("precision", "recall", "F1", "texts")
_RULE_ORIGINS = {
    "ceebert": "was learnt on unlabelled target texts",
    "pabee": "was set, or chosen on held-out source texts",
}
WITHDRAWN = (
    "The threshold was calibrated before quantising, so no guarantee on disagreement holds for "
    "this export. To have one, export the run itself, or give dadee calibrate the export and a "
    "--tolerance, before any promise."
)
_FAULTS = {
    "forgetting": "accuracy on source validation fell",
    "drift": "the classes' shares of the answers moved too far",
}


def verdict(results: dict[str, Any]) -> list[str]:
    """How good the model is as far as is known, how fast it is, and what to beware of."""
    adaptation = results["training"]["adapt"]
    guarded = [guard_verdict(adaptation)] if "guard" in adaptation else []
    lines = [_adaptation_verdict(results), *guarded, *_teacher_verdict(results)]
    lines += [*outlook(results), *samples(results)]
    lines += _exit_verdict(results)
    routing = [routing_verdict(results)] if "routing" in results else []
    return lines + routing + warnings_of(results) + method_caveats(results)


def method_caveats(results: dict[str, Any]) -> list[str]:
    """Where the run could not follow its method's paper."""
    if results["training"]["adapt"].get("preparation", {}).get("pretrained_masked_lm", True):
        return []
    return [
        f"Warning: {results['backbone']} has no masked-LM head, so daat post-trained with an "
        "untrained one. That is not DAAT as published."
    ]


def _adaptation_verdict(results: dict[str, Any]) -> str:
    target, data, adaptation = results["target"], results["data"], results["training"]["adapt"]
    unknown = "Without labels, accuracy is unknown on the target."
    if results["test_domain"] == "source":
        text = (
            "There was no target text to score, so these scores are of source texts, as they were "
            f"answered before their labels were learnt. {unknown}"
        )
    elif target["unadapted"] is None:
        has_score = target["early_exit"]["accuracy"] is not None
        text = "There was no labelled source." + ("" if has_score else f" {unknown}")
    elif adaptation["chosen_step"] == 0:
        text = "The model was not adapted." + ("" if target["adaptation_gain"] else f" {unknown}")
    elif target["adaptation_gain"] is None:
        changed, texts = 1 - target["unadapted"]["agreement"], data["target_test"]["examples"]
        text = f"{unknown} Adaptation changed {round(changed * texts):,} of {texts:,} answers."
    else:
        text = gain_verdict(
            target["adaptation_gain"], "held-out target texts", results["multi_label"]
        )
    if "source_weight" in adaptation:
        text += (
            f" It learnt from {data['target_labelled']['examples']:,} labelled target texts, "
            f"beside which the source has a weight of {adaptation['source_weight']:g} in 1."
        )
        knew_them = "source_weight" in results["training"]["source"]
        if target["unadapted"] and not knew_them:
            text += " The unadapted model lacks those labels, so any gain is theirs too."
    return text


def _extent(reading: dict[str, Any]) -> str:
    if reading["truncation"] == "chunks":
        return "each text whole"
    return f"up to {reading['max_length']} tokens of a text"


def _teacher_verdict(results: dict[str, Any]) -> list[str]:
    facts = results["training"]["source"] | results["training"]["adapt"]
    lines = voters_verdict(facts)
    if facts.get("templated"):
        lines.append(
            "It did not self-train on texts that are full of boilerplate, since it would learn "
            f"their forms. It reads {_extent(results['reading'])}."
        )
    if share := facts.get("outsiders"):
        lines.append(
            f"{share:.0%} or more of the target's texts seem to belong to none of the classes, so "
            "it did not self-train on them."
            + ("" if results.get("none_label") else " --none-label other lets a model say so.")
        )
    return lines


def gain_verdict(gain: dict[str, float], texts: str, multi_label: bool = False) -> str:
    measure = "wholly right answers" if multi_label else "accuracy"
    unclear = "made no clear difference"
    outcome = "helped" if gain["low"] > 0 else "hurt" if gain["high"] < 0 else unclear
    return (
        f"Adaptation {outcome}: {100 * gain['mean']:+.1f} points of {measure} on {texts} "
        f"(95% interval {100 * gain['low']:+.1f} to {100 * gain['high']:+.1f})."
    )


def _exit_verdict(results: dict[str, Any]) -> list[str]:
    if not results["early_exits"]:
        return ["It has one exit, at the last layer."]
    early, layers = results["target"]["early_exit"], results["num_layers"]
    changed = "texts' labels" if results["multi_label"] else "answers"
    depth = (
        f"Early exit runs {layers / early['speedup']:.1f} of "
        f"{layers} layers on average, and changes {1 - early['agreement']:.1%} of the {changed}."
    )
    if record := results["calibration"]:
        return [depth, calibration_verdict(record), *more_texts(results)]
    origin = "scored best on held-out source texts"
    if results["exit_rule"]["kind"] != "score":  # A named score replaces a method's own rule.
        origin = _RULE_ORIGINS.get(results["method"], origin)
    return [f"{depth} Its rule, {rule_name(results['exit_rule'])}, {origin}."]


def guard_verdict(adaptation: dict[str, Any]) -> str:
    step, rows = adaptation["chosen_step"], adaptation["guard"]
    kept = f"step {step:,} of {adaptation['steps']:,}" if step else "the unadapted model"
    sound = sum(row["rejected_for"] is None for row in rows)
    why = "which is nearest to its teacher" if sound > 1 else "the only one that passed its checks"
    sentences = [f"The guard kept {kept}, {why}."]
    for fault, wording in _FAULTS.items():
        if steps := [f"{row['step']:,}" for row in rows if row["rejected_for"] == fault]:
            noun = "steps" if len(steps) > 1 else "step"
            sentences.append(f"It rejected {noun} {', '.join(steps)}: {wording}.")
    return " ".join(sentences)


def guard_table(adaptation: dict[str, Any]) -> Rows:
    header = [
        "step",
        "% right on source validation",
        "% drift",
        "% agreement with the teacher",
        "verdict",
    ]
    return [header] + [
        [
            f"{row['step']:,}" if row["step"] else "unadapted",
            *(percent(row[key]) for key in ("validation_accuracy", "drift", "agreement")),
            "kept" if row["step"] == adaptation["chosen_step"] else row["rejected_for"] or "",
        ]
        for row in adaptation["guard"]
    ]


def rule_name(rule: dict[str, Any]) -> str:
    if rule["kind"] == "patience":
        return f"patience {rule['patience']}"
    measure = "chance of agreeing" if "sharpness" in rule else "confidence"
    if rule["kind"] == "score":
        measure = f"{rule['score']} score"
    table = rule.get("thresholds", rule)
    text = f"{measure} {threshold_text(table.get('confidences', table.get('confidence')))}"
    return f"{text} for a usual text at exit 0" if "saving" in rule else text


def rule_wording(rule: dict[str, Any]) -> str:
    if rule["kind"] == "patience":
        return f"a text leaves once {rule['patience'] + 1} exits in a row agree"
    if rule.get("thresholds", rule).get("confidence") == 1:
        return "every text runs through them all"
    return f"a text leaves at the first exit that reaches its threshold ({rule_name(rule)})"


def calibration_verdict(record: dict[str, Any], listed: Lister = listed) -> str:
    """`listed` writes the user's names for classes or domains."""
    if record.get("withdrawn"):
        return WITHDRAWN
    if "domains" in record:
        return thresholds_verdict(record["domains"], listed)
    on_source, tolerance = record.get("domain") == "source", record["tolerance"]
    texts = f"{record['texts']:,} {'held-out source' if on_source else 'unlabelled'} texts"
    if tolerance is None:
        return (
            f"On {texts}, the threshold meets the budget of {record['speedup_wanted']:g}x fewer "
            f"layers, and changes {record['disagreement']:.1%} of the full model's answers."
        )
    if record["texts"] < record["texts_needed"]:
        return (
            f"A tolerance of {100 * tolerance:g}% needs {record['texts_needed']:,} unlabelled "
            f"texts and there were {record['texts']:,}, so no text leaves early."
        )
    text = f"By {texts}, early exit should change {tolerance_wording([record], listed)}"
    caveat = " No target text calibrated it, so this holds only for text like the source's."
    return text + caveat if on_source else text


def calibration_table(record: dict[str, Any]) -> Rows:
    if "domains" in record:
        return thresholds_table(record["domains"])
    by_class = [(name, row) for name, row in record["by_class"].items() if row["texts"]]
    if len(by_class) > MOST_CLASSES_LISTED:
        by_class.sort(key=lambda pair: (-pair[1]["disagreement"], -pair[1]["texts"]))
    rows = [[name, f"{row['texts']:,}", percent(row["disagreement"])] for name, row in by_class]
    return first_rows([["class", "texts", "% changed by early exit"], *rows], MOST_CLASSES_LISTED)


def score_table(results: dict[str, Any]) -> Rows:
    """A header, then a row for each way of answering. Without labels there is no such row."""
    title = f"{results['data']['target_test']['examples']:,} {results['test_domain']} texts"
    ways = {name: results["target"].get(key) for key, name in _ROWS.items()}
    rows = [[name, *score_cells(x)] for name, x in ways.items() if x and x["accuracy"] is not None]
    return [[title, *score_titles(results["target"]["early_exit"])], *rows]


def format_summary(results: dict[str, Any]) -> str:
    if results["task"] == "hierarchy":
        tables, lines = [*perplexity_tables(results)], perplexity_verdict(results)
    else:
        tables = [score_table(results), domain_table(results) if "domains" in results else []]
        lines = verdict(results)
    return "\n\n".join([*(draw_table(rows) for rows in tables if rows[1:]), "\n".join(lines)])


def score_titles(scores: dict[str, Any]) -> list[str]:
    return [headline(scores)[0], "macro-F1", speed(scores)[0]]


def score_cells(scores: dict[str, Any]) -> list[str]:
    return [percent(headline(scores)[1]), percent(scores["macro_f1"]), speed(scores)[1]]


def worst_first(per_class: dict[str, Any]) -> dict[str, Any]:
    """By F1, and then the largest first. Classes without a text come last."""

    def rank(name: str) -> tuple[bool, float, int]:
        scores = per_class[name]
        return scores["support"] == 0, scores["f1"], -scores["support"]

    return {name: per_class[name] for name in sorted(per_class, key=rank)}


def class_cells(scores: dict[str, Any]) -> list[str]:
    return [
        *(percent(scores[key]) for key in ("precision", "recall", "f1")),
        str(scores["support"]),
    ]
