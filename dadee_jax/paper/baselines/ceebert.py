"""CeeBERT, reconstructed: no adaptation, and a bandit learns the threshold on target texts."""

import dataclasses

import numpy as np

from dadee_jax.base.schema import NonNegative
from dadee_jax.exits.bandit import DEPTH_COST, EXPLORATION, Bandit, replay
from dadee_jax.exits.rules import ExitPolicy
from dadee_jax.training.method import Method, RuleInputs


@dataclasses.dataclass(frozen=True)
class Options:
    depth_cost: NonNegative = DEPTH_COST
    exploration: NonNegative = EXPLORATION


def play(probabilities: np.ndarray, options: Options, seed: int) -> tuple[Bandit, np.ndarray]:
    """A new bandit after one pass, and each text's exit. Files are often sorted, so it shuffles."""
    texts, exits, classes = probabilities.shape
    bandit = Bandit(classes, exits, options.depth_cost, options.exploration)
    order = np.random.default_rng(seed).permutation(texts)
    return bandit, replay(bandit, probabilities[order])[np.argsort(order)]


def choose_rule(inputs: RuleInputs, options: Options) -> ExitPolicy:
    return play(inputs.target_pass(), options, inputs.seed)[0].best


METHOD = Method(Options, choose_rule=choose_rule, online_exits=lambda *inputs: play(*inputs)[1])
