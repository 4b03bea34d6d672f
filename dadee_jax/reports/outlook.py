"""What a run can say of its target without labels. Nothing here is the target's accuracy."""

from typing import Any

_NEARLY_ALL, _CLASSES_NAMED = 0.95, 6
_NEAR_CHANCE = 0.15  # This is a share of the way from guessing to a perfect score.
# A shift is large if the uncertainty grows by this factor and by this much.
_UNCERTAINTY_TIMES, _UNCERTAINTY_MORE = 3, 0.04


def outlook(results: dict[str, Any]) -> list[str]:
    """The source's score, the shares of the answers, and the distance between the domains."""
    if (source := results["source"]) is None:
        return []
    texts = results["data"]["source_validation"]["examples"]
    lines = [
        f"On {texts:,} held-out source texts, the unadapted model is {source['accuracy']:.1%} "
        f"right (macro-F1 {100 * source['macro_f1']:.1f}). Other domains usually score lower."
    ]
    if results["test_domain"] == "source":
        return lines
    answers = results["target"]["early_exit"]["predicted_shares"]
    commonest = sorted(answers, key=lambda name: -answers[name])[:_CLASSES_NAMED]
    shares = (f"{x!r} {answers[x]:.0%} (source {source['class_shares'][x]:.0%})" for x in commonest)
    rest = ", and other classes" if len(answers) > _CLASSES_NAMED else ""
    distance = results["a_distance"]["unadapted"][-1]
    apart = "" if distance is None else f" Their A-distance is {distance:.1f} of at most 2."
    return [
        *lines,
        f"The answers on the target are {', '.join(shares)}{rest}.",
        f"The target is {'far from' if is_far(source) else 'not far from'} the source for this "
        f"task: the model has {_uncertainty_ratio(source):.1f} times the uncertainty there.{apart}",
    ]


def warnings_of(results: dict[str, Any]) -> list[str]:
    if (source := results["source"]) is None:
        return []
    found, answers = [], results["target"]["early_exit"]["predicted_shares"]
    if answers[commonest := max(answers, key=answers.get)] >= _NEARLY_ALL:
        found.append(f"Nearly all answers are {commonest!r}. Check that this is what you expect.")
    guessing = 1 / sum(share > 0 for share in source["class_shares"].values())
    if source["macro_f1"] < guessing + _NEAR_CHANCE * (1 - guessing):
        found.append(
            "The model is near chance on its own source. Check the label column, add labelled "
            "texts, or try another method or backbone."
        )
    if is_far(source):
        advice = "Test the model on labelled target texts before you rely on it."
        found.append(
            f"The shift from source to target is large, so accuracy may fall a long way. {advice}"
        )
    return [f"Warning: {text}" for text in found]


def next_step(results: dict[str, Any], run: str = "RUN", target: str = "TARGET") -> str:
    if (
        results["test_domain"] == "target"
        and results["target"]["early_exit"]["accuracy"] is not None
    ):
        return f"Next, classify new texts:\n  dadee predict {run} FILE -o answers.csv"
    use = "train again with --labels" if results["method"] == "probe" else "add them to the source"
    return (
        f"Next, label these target texts, and {use}. To score the model with dadee evaluate "
        "instead, add --strategy random.\n"
        f"  dadee suggest {run} {target} -n 50 -o label_these.csv"
    )


def is_far(source: dict[str, Any]) -> bool:
    grown = source["doubt_on_target"] - source["doubt"]
    return bool(_uncertainty_ratio(source) >= _UNCERTAINTY_TIMES and grown >= _UNCERTAINTY_MORE)


def _uncertainty_ratio(source: dict[str, Any]) -> float:
    return float(max(source["doubt_on_target"], 1e-3) / max(source["doubt"], 1e-3))
