"""Thresholds from unlabelled texts, by how often early exit changes the full model's answer."""

import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from dadee_jax.base.errors import InputError
from dadee_jax.data.tokens import Tokens
from dadee_jax.evaluation.answers import choices, likeliest, memberships, to_probabilities
from dadee_jax.evaluation.cost import layer_speedup, layer_work
from dadee_jax.exits.by_layer import layer_candidates
from dadee_jax.exits.drift import Profile
from dadee_jax.exits.outputs import ExitOutputs
from dadee_jax.exits.rules import ExitPolicy, eased
from dadee_jax.run_folder.configs import ModelConfig
from dadee_jax.settings import ExitSettings
from dadee_jax.tree.related import nearest_rows

RISK = 0.05  # The chance of drawing texts on which a tolerance seems to hold, though it does not.
# From the strictest to the loosest. The guarantee needs this list to be fixed before any data.
CANDIDATES = (
    1.0,
    *(round(1 - float(f"{10 ** (-n / 16):.2g}"), 6) for n in range(80, 16, -1)),
    *(n / 100 for n in range(90, -1, -1)),
)
_SHAPING_EVERY = 4  # One text in so many shapes the thresholds of the exits.
_FEWEST_COUNTED = 5  # Classes that are rarer, or never the answer, are protected as so many texts.
_BACKGROUND = 0.85  # Where one class has this share of the answers, the job is to find the others.
_WITH_BORROWED = 400  # A domain with too few texts borrows related domains' up to this many.


class Trials(NamedTuple):
    """What each candidate does to each text.

    With several labels, `changed` and `classes` have a last axis for the label, and each label's no
    and yes count as two classes.
    """

    layers: np.ndarray  # [candidates, texts]
    changed: np.ndarray  # [candidates, texts]: where early exit answers otherwise than the last.
    classes: np.ndarray  # [texts]: the last layer's answers.
    # [candidates, classes]: how many of each class's answers the exits themselves expect to change.
    expected: np.ndarray

    @classmethod
    def of(
        cls,
        probabilities: np.ndarray,
        candidates: np.ndarray,
        first_exit: int,
        waiting: Any = (),
        multi_label: bool = False,
        savings: Any = 0,
    ) -> "Trials":
        """`candidates` is [candidates, exits or 1]. No answer of a `waiting` class leaves early.

        `savings` [texts, exits] ease the candidates, as they do an `ExitPolicy`.
        """
        options, texts = choices(probabilities, multi_label), np.arange(len(probabilities))
        confidences, answers = options.max(-1).min(-1), options.argmax(-1)
        others = options * (np.arange(options.shape[-1]) != answers[..., None])
        others[:, -1] = 0
        answers = answers + 2 * np.arange(answers.shape[-1]) if multi_label else answers[..., 0]
        confidences[np.isin(options[..., 0, :].argmax(-1), waiting)] = -1
        bars = (eased(row, np.asarray(savings)).astype(confidences.dtype) for row in candidates)
        confidences[:, -1] = np.inf
        exits = np.stack([(confidences >= np.where(x < 1, x, 2)).argmax(1) for x in bars])
        expected = np.stack([others[texts, row].sum(0).ravel() for row in exits])
        changed = np.stack([answers[texts, row] != answers[:, -1] for row in exits])
        return cls(exits + first_exit, changed, answers[:, -1], expected)

    def among(self, classes: Any) -> np.ndarray:
        """[candidates, texts that have any of these answers]: whether any of those changed."""
        has = np.isin(self.classes, classes).reshape(len(self.classes), -1)
        changed = self.changed.reshape(len(self.changed), *has.shape)
        rows = has.any(1)
        return (changed[:, rows] & has[rows]).any(-1)


def texts_needed(tolerance: float) -> int:
    """The fewest texts that can prove `tolerance`, if early exit changes none of them."""
    return math.ceil(math.log(RISK) / math.log1p(-tolerance))


def texts_to_calibrate(aim: ExitSettings) -> int:
    """The fewest with which any text can leave early."""
    if aim.tolerance is None:
        return 1
    tested = texts_needed(aim.tolerance)
    return tested + ((tested - 1) // (_SHAPING_EVERY - 1) if aim.per_layer else 0)


def proves(changed: Any, texts: int, tolerance: float) -> Any:
    """Whether so few changes would be too unlikely, were their true rate above `tolerance`."""
    return special.bdtr(changed, texts, tolerance) <= RISK


def within_tolerance(changed: np.ndarray, tolerance: float) -> int:
    """Learn-then-Test in a fixed sequence, on `changed` [candidates, texts]."""
    return _last(proves(changed.sum(1), changed.shape[1], tolerance))


def within_each_class(trials: Trials, tolerance: float) -> int:
    """The last candidate that keeps the tolerance for every class of the full model's answers.

    A candidate must pass every test, so the risk is that of one test. Classes with too few texts
    to prove anything are tested together. If they are too few even then, none of their answers
    may change, and the exits' own probabilities must expect the tolerance to hold.
    """
    counts = np.bincount(trials.classes.ravel(), minlength=trials.expected.shape[1])
    is_rare, needed = counts < texts_needed(tolerance), texts_needed(tolerance)
    each = [trials.among(label) for label in np.flatnonzero(counts)]
    limits = [within_tolerance(x, tolerance) for x in each if x.shape[1] >= needed]
    # No one rare class may take much more than its part of what they are allowed together.
    limits += [_last(x.sum(1) <= math.ceil(tolerance * x.shape[1])) for x in each]
    if (rare := trials.among(np.flatnonzero(is_rare))).shape[1] >= needed:
        limits.append(within_tolerance(rare, tolerance))
    elif is_rare.any():
        allowed = tolerance * max(rare.shape[1], _FEWEST_COUNTED)
        limits.append(_last(~rare.any(1) & (trials.expected[:, is_rare].sum(1) <= allowed)))
    return min(limits, default=0)


def _last(passed: np.ndarray) -> int:
    """The candidate before the first that fails. The first is full depth, which needs no test."""
    return int(np.argmin([*passed[1:], False]))


def choose(trials: Trials, aim: ExitSettings, num_layers: int, work: np.ndarray) -> int:
    """The strictest candidate that runs few enough layers. The loosest always leaves at once.

    Under a tolerance, it saves `saving_kept` of the work that all texts together allow, because the
    last of it costs most of the changed answers. No class may exceed the tolerance. `work` is what
    a layer costs for each text.
    """
    if aim.tolerance is None:
        assert aim.speedup is not None
        return int(np.argmax(trials.layers.mean(1) <= num_layers / aim.speedup))
    by_label = np.moveaxis(np.atleast_3d(trials.changed), -1, 0)
    chosen = min(within_tolerance(x, aim.tolerance) for x in by_label)
    saved = (num_layers - trials.layers) @ work
    if aim.saving_kept is not None and aim.saving_kept < 1:
        chosen = int(np.argmax(saved >= aim.saving_kept * saved[chosen]))
    return min(chosen, within_each_class(trials, aim.tolerance))


def waiting_classes(answers: np.ndarray, classes: int, aim: ExitSettings) -> np.ndarray:
    """Those that the reserve sends to full depth: all but a class that has most of the answers.

    Users rank such finds by confidence, which an early exit cannot do well, and they are few.
    """
    counts = np.bincount(answers, minlength=classes)
    has_reserve = aim.tolerance is not None and aim.saving_kept is not None and aim.saving_kept < 1
    if has_reserve and counts.max() >= _BACKGROUND * len(answers):
        return np.flatnonzero(counts < counts.max())
    return np.arange(0)


def calibrate(
    probabilities: np.ndarray,
    names: list[str],
    aim: ExitSettings,
    first_exit: int = 1,
    multi_label: bool = False,
    savings: Any = 0,
    work: Any = 1,
) -> tuple[np.ndarray, dict[str, Any]]:
    """One domain's thresholds [exits or 1, classes or 1], and what they do to this pass."""
    candidates, every = np.array(CANDIDATES)[:, None], np.arange(len(probabilities))
    savings, tried = np.broadcast_to(savings, probabilities.shape[:2]), every
    if aim.per_layer:
        shaping = every
        if aim.tolerance is not None:  # A guarantee needs texts that shaped no candidate.
            shapes = every % _SHAPING_EVERY == _SHAPING_EVERY - 1
            shaping, tried = every[shapes], every[~shapes]
        candidates = layer_candidates(choices(probabilities[shaping], multi_label), CANDIDATES)
    num_layers, waiting = probabilities.shape[1] + first_exit - 1, np.arange(0)
    if not multi_label:
        waiting = waiting_classes(probabilities[:, -1].argmax(-1), len(names), aim)

    def trials(rows: np.ndarray, bars: np.ndarray) -> Trials:
        return Trials.of(probabilities[rows], bars, first_exit, waiting, multi_label, savings[rows])

    work = np.broadcast_to(work, len(every))[tried]
    chosen = candidates[choose(trials(tried, candidates), aim, num_layers, work)]
    result = trials(every, chosen[None])
    waits = np.isin(np.arange(len(names) if len(waiting) else 1), waiting)
    counts = memberships(likeliest(probabilities[tried, -1], multi_label), len(names)).sum(0)
    needed = texts_needed(aim.tolerance) if aim.tolerance else 0
    each = 2 * np.arange(len(names)) + 1 if multi_label else np.arange(len(names))

    def disagreement(classes: Any) -> dict[str, Any]:
        (rows,) = result.among(classes)
        return {"texts": len(rows), "disagreement": float(rows.mean()) if len(rows) else None}

    return np.where(waits, 1, chosen[:, None]), {
        "tolerance": aim.tolerance,
        "speedup_wanted": aim.speedup,
        "texts_needed": None if aim.tolerance is None else texts_to_calibrate(aim),
        "speedup": layer_speedup(result.layers[0], num_layers),
        **disagreement(result.classes),
        "by_class": dict(zip(names, map(disagreement, each), strict=True)),
        "rare_classes": [names[i] for i in np.flatnonzero(counts < needed)],
        "waiting_classes": [names[i] for i in waiting],
    }


def calibrate_policy(
    config: ModelConfig,
    policy: ExitPolicy,
    domains: Iterable[int],
    held_out: Tokens,
    full_pass: Callable[[Tokens], ExitOutputs],
    aim: ExitSettings,
    left_out: ExitOutputs | None = None,
) -> tuple[ExitPolicy, dict[str, Any]]:
    """The policy with new thresholds for those domains, and the record of them.

    `left_out` has logits for training texts, each from fits without it, and counts as `held_out`
    does. A domain with too few texts borrows related domains' held-out ones, and has no guarantee.
    """
    each, records = policy.of_domains(np.arange(len(config.paths))), {}
    tables, needed = list(each.thresholds), texts_to_calibrate(aim)
    sharpness, is_multi = each.sharpness[..., None].astype(np.float32), config.multi_label
    for domain in domains:
        found = [left_out.take(left_out.domains == domain)] if left_out else []
        own, more = int(np.sum(held_out.domains == domain)), sum(len(x.logits) for x in found)
        closeness = (config.paths @ config.paths[domain])[held_out.domains]
        rows = nearest_rows(closeness, own if own + more >= needed else max(needed, _WITH_BORROWED))
        if len(rows):
            found.append(full_pass(held_out.subset(rows).in_domains(domain)))
        logits, lengths = map(
            np.concatenate, zip(*((x.logits, x.lengths) for x in found), strict=True)
        )
        sharp = to_probabilities(sharpness[domain] * logits, is_multi)
        costs = lengths[:, None] * policy.saving, layer_work(config.architecture, lengths)
        table, record = calibrate(
            sharp, config.label_names, aim, config.first_exit, is_multi, *costs
        )
        tables[domain] = table
        if len(rows) == own > 0:  # Left-out logits are less sure than those of new texts.
            rule = ExitPolicy.of(table, each.sharpness[domain], policy.saving)
            at_exit, exits = found[-1].under(rule)
            profile = Profile.of(at_exit, exits + config.first_exit, config.num_layers, is_multi)
            record["profile"] = profile.to_json()
        if config.domains:
            facts = {"threshold": table.min(1).squeeze().tolist(), "borrowed": len(rows) - own}
            records[config.domains[domain]] = record | facts
    policy = dataclasses.replace(policy, thresholds=np.stack(np.broadcast_arrays(*tables)))
    return policy, {"domains": records} if config.domains else record


def check_exit_settings(aim: ExitSettings, config: ModelConfig, prefix: str) -> None:
    if aim.calibrates and not config.early_exits:
        raise InputError(
            f"{prefix}tolerance and {prefix}speedup need an exit on every layer, "
            "and this method trains only the last."
        )
    if aim.speedup is not None and aim.speedup > (layers := config.num_layers):
        raise InputError(
            f"{prefix}speedup can be at most {layers} with {layers} layers, not {aim.speedup:g}."
        )
