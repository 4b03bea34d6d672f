"""A threshold from unlabelled texts, by how often early exit changes the full model's answer."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from dadee_jax.base.errors import InputError
from dadee_jax.exits.by_layer import layer_candidates
from dadee_jax.exits.rules import FULL_DEPTH, LayerThresholds, Threshold, answers_under
from dadee_jax.exits.selection import score_rule
from dadee_jax.settings import ExitSettings

RISK = 0.05  # Of drawing texts on which the tolerance seems to hold, though it does not.
# From the strictest to the loosest. The guarantee needs this list to be fixed before any data.
CANDIDATES = (0.9999, 0.9995, 0.999, 0.998, 0.995, *(n / 100 for n in range(99, -1, -1)))
_SAME_FOR_ALL = tuple(map(Threshold, CANDIDATES))
_SHAPING_EVERY = 4  # One text in so many shapes the thresholds of the exits.

Rule = Threshold | LayerThresholds


def texts_needed(tolerance: float) -> int:
    """The fewest texts that can prove `tolerance`, if early exit changes none of them."""
    return math.ceil(math.log(RISK) / math.log1p(-tolerance))


def proves(changed: int, texts: int, tolerance: float) -> bool:
    """Whether so few changes would be too unlikely, were their true rate above `tolerance`."""
    return bool(special.bdtr(changed, texts, tolerance) <= RISK)


def changes(probabilities: np.ndarray, rules: Sequence[Rule] = _SAME_FOR_ALL) -> np.ndarray:
    """[candidates, texts]: where early exit answers otherwise than the last layer."""
    full = probabilities[:, -1].argmax(-1)
    return np.stack([answers_under(rule, probabilities)[0] != full for rule in rules])


def within_tolerance(
    changed: np.ndarray, tolerance: float, rules: Sequence[Rule] = _SAME_FOR_ALL
) -> Rule:
    """Learn-then-Test in a fixed sequence: the last candidate before the first that fails."""
    chosen: Rule = FULL_DEPTH
    for rule, row in zip(rules, changed, strict=True):
        if not proves(int(row.sum()), len(row), tolerance):
            break
        chosen = rule
    return chosen


def within_budget(
    probabilities: np.ndarray, layers: float, rules: Sequence[Rule] = _SAME_FOR_ALL
) -> Rule:
    """The strictest candidate whose mean exit is that early. The loosest always leaves at once."""
    return next(x for x in (FULL_DEPTH, *rules) if _mean_exit(x, probabilities) <= layers)


def with_reserve(
    probabilities: np.ndarray,
    loosest: Rule,
    saving_kept: float,
    rules: Sequence[Rule] = _SAME_FOR_ALL,
) -> Rule:
    """The strictest candidate that skips that share of the layers which `loosest` skips.

    The last layers to be saved cost most of the changed answers. Every candidate before `loosest`
    has passed its test too, so the guarantee holds.
    """
    if saving_kept == 1:
        return loosest
    fewest = _mean_exit(loosest, probabilities)
    given_back = (1 - saving_kept) * (probabilities.shape[1] - fewest)
    return within_budget(probabilities, fewest + given_back, rules)


def candidates(
    probabilities: np.ndarray, exit_settings: ExitSettings
) -> tuple[Sequence[Rule], np.ndarray]:
    """The rules to try, and the texts to try them on. A guarantee needs texts that shaped none."""
    if not exit_settings.per_layer:
        return _SAME_FOR_ALL, probabilities
    if exit_settings.tolerance is None:
        return layer_candidates(probabilities, CANDIDATES), probabilities
    shapes = np.arange(len(probabilities)) % _SHAPING_EVERY == _SHAPING_EVERY - 1
    return layer_candidates(probabilities[shapes], CANDIDATES), probabilities[~shapes]


def texts_to_calibrate(exit_settings: ExitSettings) -> int:
    """The fewest with which any text can leave early."""
    if exit_settings.tolerance is None:
        return 1
    tested = texts_needed(exit_settings.tolerance)
    return tested + ((tested - 1) // (_SHAPING_EVERY - 1) if exit_settings.per_layer else 0)


def calibrate(
    probabilities: np.ndarray,
    names: Sequence[str],
    exit_settings: ExitSettings,
    first_exit: int = 1,
) -> tuple[Rule, dict[str, Any]]:
    """The rule for a tolerance or a speed-up, and what it does to this full pass."""
    tolerance, speedup = exit_settings.tolerance, exit_settings.speedup
    rules, tried = candidates(probabilities, exit_settings)
    if tolerance is not None:
        rule = within_tolerance(changes(tried, rules), tolerance, rules)
        if exit_settings.saving_kept is not None:
            rule = with_reserve(tried, rule, exit_settings.saving_kept, rules)
    else:
        assert speedup is not None
        # A budget is counted in exits, and one before the first layer runs no layer.
        free = 1 - first_exit
        rule = within_budget(tried, free + (probabilities.shape[1] - free) / speedup, rules)
    # Scored with the full model's answers as the labels, so that recall is agreement by class.
    scores = score_rule(rule, probabilities, probabilities[:, -1].argmax(-1), names, first_exit)
    return rule, {
        "tolerance": tolerance,
        "speedup_wanted": speedup,
        "texts": len(probabilities),
        "texts_needed": None if tolerance is None else texts_to_calibrate(exit_settings),
        "speedup": scores["speedup"],
        "disagreement": _rest(scores["agreement"]),
        "by_class": {
            name: {"texts": x["support"], "disagreement": _rest(x["recall"])}
            for name, x in scores["per_class"].items()
        },
    }


def calibrate_domain(
    probabilities: np.ndarray, borrowed: int, names: Sequence[str], exit_settings: ExitSettings
) -> tuple[float, dict[str, Any]]:
    """A domain's threshold and its record. So many of the texts are other domains'."""
    rule, record = calibrate(probabilities, names, exit_settings, first_exit=0)
    assert isinstance(rule, Threshold)
    return rule.confidence, record | {"threshold": rule.confidence, "borrowed": borrowed}


def check_exit_settings(
    exit_settings: ExitSettings, num_layers: int, early_exits: bool, prefix: str
) -> None:
    if exit_settings.calibrates and not early_exits:
        raise InputError(
            f"{prefix}tolerance and {prefix}speedup need an exit on every layer, "
            "and this method trains only the last."
        )
    if exit_settings.speedup is not None and exit_settings.speedup > num_layers:
        raise InputError(
            f"{prefix}speedup can be at most {num_layers} with {num_layers} layers, "
            f"not {exit_settings.speedup:g}."
        )


def _mean_exit(rule: Rule, probabilities: np.ndarray) -> float:
    return float(answers_under(rule, probabilities)[1].mean())


def _rest(share: float | None) -> float | None:
    return None if share is None else round(1 - share, 12)  # 1 - 0.99 is not quite 0.01.
