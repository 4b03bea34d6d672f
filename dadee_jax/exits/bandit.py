"""CeeBERT's bandit, which learns a threshold from the texts as they come, without labels."""

import numpy as np

from dadee_jax.exits.rules import ExitPolicy, exit_indices

DEPTH_COST, EXPLORATION = 0.1, 2.0
_ARMS = 10


def arms(num_classes: int) -> list[ExitPolicy]:
    """Even steps up from chance: 0.5, 0.55, ... 0.95 for two classes."""
    steps = np.linspace(1 / num_classes, 1, _ARMS, endpoint=False)
    return [ExitPolicy.of(round(float(step), 4)) for step in steps]


class Bandit:
    """UCB over thresholds. It sees only the reward of the one that it played."""

    def __init__(self, classes: int, exits: int, depth_cost: float, exploration: float) -> None:
        self.arms, self._exploration = arms(classes), exploration
        self._cost_an_exit = depth_cost / max(1, exits - 1)
        self._totals, self._plays = np.zeros((2, len(self.arms)))

    def next_arm(self) -> int:
        if not self._plays.all():
            return int(self._plays.argmin())
        bonus = self._exploration * np.sqrt(np.log(self._plays.sum() + 1) / self._plays)
        return int(np.argmax(self._totals / self._plays + bonus))

    def learn(self, arm: int, gained: float, exit_index: int) -> None:
        """The reward is the confidence gained after the first exit, less the cost of gaining it."""
        self._totals[arm] += gained - self._cost_an_exit * exit_index
        self._plays[arm] += 1

    @property
    def best(self) -> ExitPolicy:
        played = np.flatnonzero(self._plays)
        return self.arms[played[np.argmax(self._totals[played] / self._plays[played])]]


def replay(bandit: Bandit, stream: np.ndarray) -> np.ndarray:
    """Each text's exit, from 0, as the bandit learns down a full pass [texts, exits, classes]."""
    offered = np.stack([exit_indices(rule, stream) for rule in bandit.arms], axis=1)
    taken = np.empty(len(stream), int)
    for text, confidences in enumerate(stream.max(-1)):
        taken[text] = offered[text, arm := bandit.next_arm()]
        bandit.learn(arm, confidences[taken[text]] - confidences[0], taken[text])
    return taken
