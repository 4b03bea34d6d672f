"""CeeBERT, reconstructed: no adaptation, and a bandit learns the threshold on target texts."""

import dataclasses

import numpy as np

from dadee_jax.base.schema import NonNegative
from dadee_jax.exits.rules import Threshold, exit_indices
from dadee_jax.methods.common.method import Method, RuleInputs

_ARMS = 10


@dataclasses.dataclass(frozen=True)
class Options:
    depth_cost: NonNegative = 0.1
    exploration: NonNegative = 2.0


def arms(num_classes: int) -> list[Threshold]:
    """Even steps up from chance: 0.5, 0.55, ... 0.95 for two classes."""
    steps = np.linspace(1 / num_classes, 1, _ARMS, endpoint=False)
    return [Threshold(round(float(step), 4)) for step in steps]


def rewards(rule: Threshold, probabilities: np.ndarray, depth_cost: float) -> np.ndarray:
    """The confidence gained after the first exit, less the cost of the layers that gained it."""
    exits, confidences = exit_indices(rule, probabilities), probabilities.max(-1)
    gained = confidences[np.arange(len(exits)), exits] - confidences[:, 0]
    return gained - depth_cost * exits / max(1, probabilities.shape[1] - 1)


def best_arm(payoffs: np.ndarray, exploration: float) -> int:
    """Plays UCB down `payoffs` [texts, arms], seeing one arm's reward a text."""
    totals, plays = np.zeros((2, payoffs.shape[1]))
    for turn, offered in enumerate(payoffs):
        if turn < len(plays):
            arm = turn
        else:
            arm = int(np.argmax(totals / plays + exploration * np.sqrt(np.log(turn + 1) / plays)))
        totals[arm] += offered[arm]
        plays[arm] += 1
    return int(np.argmax(totals[plays > 0] / plays[plays > 0]))


def choose_rule(inputs: RuleInputs, options: Options) -> Threshold:
    # Shuffled, because files are often sorted by class.
    stream = np.random.default_rng(inputs.seed).permutation(inputs.target_pass())
    rules = arms(stream.shape[-1])
    payoffs = np.stack([rewards(rule, stream, options.depth_cost) for rule in rules], axis=1)
    return rules[best_arm(payoffs, options.exploration)]


METHOD = Method(Options, choose_rule=choose_rule)
