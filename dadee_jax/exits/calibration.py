"""Thresholds from unlabelled texts, by how often early exit changes the full model's answer."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from dadee_jax.base.errors import InputError
from dadee_jax.data.tokens import Tokens
from dadee_jax.evaluation.scores import layer_speedup
from dadee_jax.exits.by_layer import layer_candidates
from dadee_jax.exits.outputs import ExitOutputs
from dadee_jax.exits.rules import ExitPolicy, for_texts, sharpened
from dadee_jax.run_folder.configs import ModelConfig
from dadee_jax.settings import ExitSettings
from dadee_jax.tree.related import nearest_rows

RISK = 0.05  # The chance of drawing texts on which a tolerance seems to hold, though it does not.
# From the strictest to the loosest. The guarantee needs this list to be fixed before any data.
CANDIDATES = (1.0, 0.9999, 0.9995, 0.999, 0.998, 0.995, *(n / 100 for n in range(99, -1, -1)))
_SHAPING_EVERY = 4  # One text in so many shapes the thresholds of the exits.
_WITH_BORROWED = 400  # A domain with too few texts borrows related domains' up to this many.


class Trials(NamedTuple):
    """What each candidate does to each text. All but the last are [candidates, texts]."""

    layers: np.ndarray
    changed: np.ndarray  # Where early exit answers otherwise than the last layer.
    classes: np.ndarray  # [texts]: the last layer's answers.

    @classmethod
    def of(cls, probabilities: np.ndarray, candidates: np.ndarray, first_exit: int) -> "Trials":
        """`candidates` is [candidates, exits or 1], and `probabilities` a full pass."""
        confidences, answers = probabilities.max(-1), probabilities.argmax(-1)
        bars = np.where(candidates < 1, candidates, 2).astype(confidences.dtype)
        confidences[:, -1] = np.inf
        exits = np.stack([(confidences >= row).argmax(1) for row in bars])
        changed = answers[np.arange(len(answers)), exits] != answers[:, -1]
        return cls(exits + first_exit, changed, answers[:, -1])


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
    """Learn-then-Test in a fixed sequence: the last candidate before the first that fails.

    The first candidate is full depth, which needs no test.
    """
    passed = proves(changed[1:].sum(1), changed.shape[1], tolerance)
    return int(np.argmin([*passed, False]))


def choose(trials: Trials, aim: ExitSettings, num_layers: int) -> int:
    """The strictest candidate that runs few enough layers. The loosest always leaves at once.

    Under a tolerance, that is `saving_kept` of the saving which it allows, because the last layers
    to be saved cost most of the changed answers. Stricter candidates have passed its test too.
    """
    layers = trials.layers.mean(1)
    if aim.tolerance is None:
        assert aim.speedup is not None
        return int(np.argmax(layers <= num_layers / aim.speedup))
    loosest = within_tolerance(trials.changed, aim.tolerance)
    if aim.saving_kept in (None, 1):
        return loosest
    return int(np.argmax(num_layers - layers >= aim.saving_kept * (num_layers - layers[loosest])))


def calibrate(
    probabilities: np.ndarray, names: list[str], aim: ExitSettings, first_exit: int = 1
) -> tuple[np.ndarray, dict[str, Any]]:
    """One domain's threshold, or one for each exit, and a record of what it does to this pass."""
    candidates, tried = np.array(CANDIDATES)[:, None], probabilities
    if aim.per_layer:
        shaping = probabilities
        if aim.tolerance is not None:  # A guarantee needs texts that shaped no candidate.
            shapes = np.arange(len(probabilities)) % _SHAPING_EVERY == _SHAPING_EVERY - 1
            shaping, tried = probabilities[shapes], probabilities[~shapes]
        candidates = layer_candidates(shaping, CANDIDATES)
    num_layers = probabilities.shape[1] + first_exit - 1
    chosen = candidates[choose(Trials.of(tried, candidates, first_exit), aim, num_layers)]
    (layers,), (changed,), classes = Trials.of(probabilities, chosen[None], first_exit)

    def disagreement(rows: np.ndarray) -> dict[str, Any]:
        return {"texts": len(rows), "disagreement": float(rows.mean()) if len(rows) else None}

    return chosen, {
        "tolerance": aim.tolerance,
        "speedup_wanted": aim.speedup,
        "texts_needed": None if aim.tolerance is None else texts_to_calibrate(aim),
        "speedup": layer_speedup(layers, num_layers),
        **disagreement(changed),
        "by_class": {name: disagreement(changed[classes == i]) for i, name in enumerate(names)},
    }


def calibrate_policy(
    config: ModelConfig,
    policy: ExitPolicy,
    domains: Iterable[int],
    held_out: Tokens,
    full_pass: Callable[[Tokens], ExitOutputs],
    aim: ExitSettings,
) -> tuple[ExitPolicy, dict[str, Any]]:
    """The policy with new thresholds for those domains, and the record of them.

    A domain with too few of the held-out texts borrows related domains', and has no guarantee.
    """
    each, records = for_texts(policy, np.arange(len(config.paths))), {}
    tables, needed = list(each.thresholds), texts_to_calibrate(aim)
    for domain in domains:
        own = int(np.sum(held_out.domains == domain))
        closeness = (config.paths @ config.paths[domain])[held_out.domains]
        rows = nearest_rows(closeness, own if own >= needed else max(needed, _WITH_BORROWED))
        outputs = full_pass(held_out.subset(rows).in_domains(domain))
        probabilities = sharpened(outputs.probabilities, each.sharpness[domain])
        chosen, record = calibrate(probabilities, config.label_names, aim, config.first_exit)
        tables[domain] = chosen[:, None]
        if config.domains:
            more = {"threshold": chosen.squeeze().tolist(), "borrowed": len(rows) - own}
            records[config.domains[domain]] = record | more
    policy = ExitPolicy(np.stack(np.broadcast_arrays(*tables)), policy.sharpness)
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
