"""A run's results in words and as a short table."""

from typing import Any

_ROWS = {"unadapted": "unadapted", "final_layer": "final layer", "early_exit": "early exit"}


def verdict(results: dict[str, Any]) -> list[str]:
    """Did adaptation help, how sure is that, and how fast is the model."""
    target, texts = results["target"], results["data"]["target_test"]["examples"]
    gain, early = target["adaptation_gain"], target["early_exit"]
    if results["training"]["adapt"]["steps"] == 0:
        first = "The model was not adapted."
    elif gain is None:
        first = (
            f"Adaptation changed {1 - target['unadapted']['agreement']:.1%} of the answers on "
            f"{texts:,} held-out target texts. Without labels, accuracy is unknown."
        )
    else:
        outcome = (
            "helped"
            if gain["low"] > 0
            else "hurt"
            if gain["high"] < 0
            else "made no clear difference"
        )
        first = (
            f"Adaptation {outcome}: {100 * gain['mean']:+.1f} points of accuracy on held-out "
            f"target texts (95% interval {100 * gain['low']:+.1f} to {100 * gain['high']:+.1f})."
        )
    second = (
        f"Early exit at confidence {results['exit_rule']['confidence']:g} runs "
        f"{results['num_layers'] / early['speedup']:.1f} of {results['num_layers']} layers "
        f"on average and keeps {early['agreement']:.1%} of the final layer's answers."
    )
    return [first, second]


def score_table(results: dict[str, Any]) -> list[list[str]]:
    """A header, then a row for each way of answering."""
    title = f"{results['data']['target_test']['examples']:,} target texts"
    rows = [[title, "accuracy", "macro-F1", "speed-up in layers", "exits per layer"]]
    for key, name in _ROWS.items():
        row = results["target"][key]
        exits = " ".join(map(str, row["exits_per_layer"]))
        rows.append(
            [
                name,
                percent(row["accuracy"]),
                percent(row["macro_f1"]),
                f"{row['speedup']:.2f}x",
                exits,
            ]
        )
    return rows


def format_summary(results: dict[str, Any]) -> str:
    rows = score_table(results)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([*lines, "", *verdict(results)])


def percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.1f}"
