"""Thresholds from unlabelled texts, by how often early exit changes the full model's answer."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from dadee_jax.base.errors import InputError
from dadee_jax.data.label_space import ONE_CLASS, LabelSpace
from dadee_jax.data.tokens import Tokens
from dadee_jax.evaluation.answers import memberships
from dadee_jax.evaluation.cost import Work, layer_speedup
from dadee_jax.exits.by_layer import layer_candidates
from dadee_jax.exits.drift import Profile
from dadee_jax.exits.outputs import ExitOutputs
from dadee_jax.exits.rules import ExitPolicy
from dadee_jax.exits.scores import Score, check_score, find_score
from dadee_jax.exits.trials import Trials, texts_needed, within_each_class, within_tolerance
from dadee_jax.run_folder.configs import ModelConfig
from dadee_jax.settings import ExitSettings
from dadee_jax.tree.related import nearest_rows

# From the strictest to the loosest. The guarantee needs this list to be fixed before any data.
CANDIDATES = (
    1.0,  # Full depth.
    # From 0.99999 to 0.913, with 16 steps for each tenfold rise of the doubt, at two digits.
    *(round(1 - float(f"{10 ** (-n / 16):.2g}"), 6) for n in range(80, 16, -1)),
    *(n / 100 for n in range(90, -1, -1)),  # From 0.9 to 0, in hundredths.
)
# With `exit.per_layer`, every fourth text is used to design the candidates, and tests none of them.
_DESIGN_EVERY = 4

Record = dict[str, Any]  # What results.json holds under "calibration".


@dataclasses.dataclass(frozen=True)
class CalibrationRecipe:
    # A class that is rarer than this, or never the answer, is protected as if it had these texts.
    fewest_counted: int = 5
    # Where one class has this share of the answers, the job is to find the other classes.
    background_share: float = 0.85
    # A domain with too few texts borrows related domains' texts until it has this number.
    texts_with_borrowed: int = 400
    # Whether a frozen model eases its threshold for long texts. See `ExitPolicy.savings`.
    counts_tokens: bool = True


_RECIPE = CalibrationRecipe()
_EQUAL_WORK = Work(1)


def texts_to_calibrate(aim: ExitSettings) -> int:
    """The fewest texts with which any text can leave early."""
    if aim.tolerance is None:
        return 1
    tested = texts_needed(aim.tolerance)
    for_design = (tested - 1) // (_DESIGN_EVERY - 1) if aim.per_layer else 0
    return tested + for_design


def calibrate_policy(
    config: ModelConfig,
    policy: ExitPolicy,
    domains: Iterable[int],
    held_out: Tokens,
    full_pass: Callable[[Tokens], ExitOutputs],
    aim: ExitSettings,
    left_out: ExitOutputs | None = None,
    recipe: CalibrationRecipe = _RECIPE,
) -> tuple[ExitPolicy, Record]:
    """The policy with new thresholds for those domains, and the record of them.

    `left_out` has logits for training texts, each from fits without it, and counts as `held_out`
    does. A domain with too few texts borrows related domains' held-out ones, and has no guarantee.
    """
    by_domain = policy.of_domains(np.arange(len(config.paths)))
    tables = list(by_domain.thresholds)  # By domain: [exits or 1, classes or 1].
    records: dict[int, Record] = {}
    for domain in domains:
        passes = [left_out.take(left_out.domains == domain)] if left_out else []
        left_out_texts = sum(len(outputs.logits) for outputs in passes)
        rows = _held_out_rows(config, held_out, domain, left_out_texts, aim, recipe)
        borrowed = int(np.sum(held_out.domains[rows] != domain))
        if len(rows):
            passes.append(full_pass(held_out.subset(rows).in_domains(domain)))

        logits = np.concatenate([outputs.logits for outputs in passes])
        lengths = np.concatenate([outputs.lengths for outputs in passes])
        inverse_temperatures = by_domain.inverse_temperatures[domain]  # [exits]
        tempered_logits = inverse_temperatures[:, None].astype(np.float32) * logits
        tables[domain], record = calibrate(
            config.label_space.probabilities(tempered_logits),
            config.label_names,
            aim,
            config.first_exit,
            config.label_space,
            savings=lengths.clip(max=config.max_length)[:, None] * policy.savings,
            work=Work.of(config.architecture, lengths, config.max_length),
            recipe=recipe,
            score=policy.score,
        )

        # Left-out logits are less sure than those of new texts, so they are no reference for drift.
        if len(rows) and not borrowed:
            rule = ExitPolicy.of(tables[domain], inverse_temperatures, policy.savings, policy.score)
            record["profile"] = _profile(config, passes[-1], rule).to_json()
        if config.domains:
            threshold = tables[domain].min(1).squeeze().tolist()
            record |= {"threshold": threshold, "borrowed": borrowed}
        records[domain] = record

    policy = dataclasses.replace(policy, thresholds=np.stack(np.broadcast_arrays(*tables)))
    if not config.domains:
        return policy, records[0]
    return policy, {"domains": {config.domains[domain]: x for domain, x in records.items()}}


def _held_out_rows(
    config: ModelConfig,
    held_out: Tokens,
    domain: int,
    left_out_texts: int,
    aim: ExitSettings,
    recipe: CalibrationRecipe,
) -> np.ndarray:
    """The domain's own texts, and those of the nearest domains if its own are too few."""
    count, needed = int(np.sum(held_out.domains == domain)), texts_to_calibrate(aim)
    if count + left_out_texts < needed:
        count = max(needed, recipe.texts_with_borrowed)
    shared_nodes = config.paths @ config.paths[domain]  # [domains]
    return nearest_rows(shared_nodes[held_out.domains], count)


def _profile(config: ModelConfig, outputs: ExitOutputs, rule: ExitPolicy) -> Profile:
    probabilities, exits = outputs.under(rule)
    layers = exits + config.first_exit
    return Profile.of(probabilities, layers, config.num_layers, config.label_space)


def calibrate(
    probabilities: np.ndarray,
    names: list[str],
    aim: ExitSettings,
    first_exit: int = 1,
    label_space: LabelSpace = ONE_CLASS,
    savings: Any = 0,
    work: Work = _EQUAL_WORK,
    recipe: CalibrationRecipe = _RECIPE,
    score: Score | None = None,
) -> tuple[np.ndarray, Record]:
    """One domain's thresholds [exits or 1, classes or 1], and what they do to these texts.

    `probabilities` is [texts, exits, classes]. `savings` [texts, exits] ease the thresholds.
    Any `score` takes the place of confidence.
    """
    num_texts, num_exits, _ = probabilities.shape
    num_layers = num_exits + first_exit - 1
    savings = np.broadcast_to(savings, (num_texts, num_exits))
    candidates, tested = _candidates(label_space.as_questions(probabilities), aim, score)
    answers = label_space.answers(probabilities[:, -1])
    waiting = waiting_classes(answers, len(names), aim, recipe)

    trials = Trials.of(
        probabilities[tested], candidates, first_exit, label_space, waiting, savings[tested], score
    )
    work = Work._make(np.broadcast_to(flops, num_texts)[tested] for flops in work)
    chosen = candidates[choose(trials, aim, num_layers, work, recipe)]  # [exits or 1]
    thresholds = chosen[:, None]
    if len(waiting):
        thresholds = np.where(np.isin(range(len(names)), waiting), 1, thresholds)

    result = Trials.of(
        probabilities, chosen[None], first_exit, label_space, waiting, savings, score
    )
    counts = memberships(answers[tested], len(names)).sum(0)
    is_rare = counts < (texts_needed(aim.tolerance) if aim.tolerance else 0)
    return thresholds, {
        "tolerance": aim.tolerance,
        "speedup_wanted": aim.speedup,
        "texts_needed": None if aim.tolerance is None else texts_to_calibrate(aim),
        "speedup": layer_speedup(result.layers[0], num_layers),
        **_disagreement(result.changed[0].any(-1)),
        "by_class": dict(zip(names, _by_class(result, label_space, len(names)), strict=True)),
        "rare_classes": [names[index] for index in np.flatnonzero(is_rare)],
        "waiting_classes": [names[index] for index in waiting],
    }


def _candidates(
    probabilities: np.ndarray, aim: ExitSettings, score: Score | None
) -> tuple[np.ndarray, np.ndarray]:
    """Thresholds [candidates, exits or 1], and the rows of the texts that may test them.

    `probabilities` is [texts, exits, questions, options].
    """
    texts = np.arange(len(probabilities))
    if not aim.per_layer:
        return np.array(CANDIDATES)[:, None], texts
    if aim.tolerance is None:
        return layer_candidates(probabilities, CANDIDATES, score), texts
    # A guarantee needs texts that had no part in the candidates' design.
    for_design = texts % _DESIGN_EVERY == _DESIGN_EVERY - 1
    return layer_candidates(probabilities[for_design], CANDIDATES, score), texts[~for_design]


def choose(
    trials: Trials,
    aim: ExitSettings,
    num_layers: int,
    work: Work,
    recipe: CalibrationRecipe = _RECIPE,
) -> int:
    """The index of the strictest candidate that meets the aim.

    Under a tolerance, the candidate saves `saving_kept` of the work that all texts together allow,
    because the last of that saving costs most of the changed answers. No class may exceed the
    tolerance.
    """
    if aim.tolerance is None:
        assert aim.speedup is not None
        return int(np.argmax(trials.layers.mean(1) <= num_layers / aim.speedup))
    by_question = np.moveaxis(trials.changed, -1, 0)
    chosen = min(within_tolerance(changed, aim.tolerance) for changed in by_question)
    if _has_reserve(aim):
        full, early = (work.through(x, num_layers) for x in (num_layers, trials.layers))
        saved = (full - early).sum(1)  # [candidates]
        chosen = int(np.argmax(saved >= aim.saving_kept * saved[chosen]))
    return min(chosen, within_each_class(trials, aim.tolerance, recipe.fewest_counted))


def waiting_classes(
    answers: np.ndarray, num_classes: int, aim: ExitSettings, recipe: CalibrationRecipe
) -> np.ndarray:
    """The classes that the reserve sends to full depth: all but a class with most of the answers.

    Users rank such finds by confidence, which an early exit cannot do well, and finds are few.
    Several labels a text have no such background class.
    """
    if answers.ndim > 1 or not _has_reserve(aim):
        return np.arange(0)
    counts = np.bincount(answers, minlength=num_classes)
    has_background = counts.max() >= recipe.background_share * len(answers)
    return np.flatnonzero(has_background & (counts < counts.max()))


def _has_reserve(aim: ExitSettings) -> bool:
    """The *reserve* is the part of a tolerance's saving that `exit.saving_kept` leaves unused."""
    return aim.tolerance is not None and aim.saving_kept is not None and aim.saving_kept < 1


def _by_class(result: Trials, label_space: LabelSpace, num_classes: int) -> list[Record]:
    """The disagreement on the texts that the last exit gives each class or label."""
    num_questions, num_options = label_space.shape(num_classes)
    outcomes = np.arange(num_questions * num_options).reshape(num_questions, num_options)
    # A class is one of the options of the only question. A label is the yes of its own question.
    classes_a_question = num_classes // num_questions
    of_classes = outcomes[:, num_options - classes_a_question :].ravel()
    return [_disagreement(result.changes_among(outcome)[0]) for outcome in of_classes]


def _disagreement(changed: np.ndarray) -> Record:
    return {"texts": len(changed), "disagreement": float(changed.mean()) if len(changed) else None}


def check_exit_settings(aim: ExitSettings, config: ModelConfig, prefix: str) -> None:
    if score := find_score(aim.rule):
        if not config.early_exits:
            raise InputError(f"This model has only the last exit, so it cannot use {prefix}rule.")
        _, options = config.label_space.shape(len(config.label_names))
        check_score(score, len(config.depths), options)
    if aim.calibrates and not config.early_exits:
        raise InputError(
            f"{prefix}tolerance and {prefix}speedup need an exit on every layer, "
            "and this model has only the last."
        )
    if aim.speedup is not None and aim.speedup > (layers := config.num_layers):
        raise InputError(
            f"{prefix}speedup can be at most {layers} with {layers} layers, not {aim.speedup:g}."
        )
