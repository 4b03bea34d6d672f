"""Chooses among the checkpoints of adaptation, and the unadapted model, without target labels."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dadee_jax.analysis.scores import paired_gain
from dadee_jax.data.batches import Labelled
from dadee_jax.data.splits import spread
from dadee_jax.data.tokens import Tokens
from dadee_jax.inference.full_pass import all_logits, softmax
from dadee_jax.methods.context import Context
from dadee_jax.models.classifier import Params
from dadee_jax.training.loop import Metrics, Task

_MOST_TEXTS = 1000  # Of each domain, that a candidate is judged on.
_MOST_DRIFT = 0.1
_PARTS = 4


class Candidate(NamedTuple):
    """One model's last layer."""

    step: int
    right: np.ndarray  # On source validation.
    probabilities: np.ndarray  # [unlabelled target texts, classes]


def snapshot_steps(task: Task) -> list[int]:
    """Evenly between the unadapted model and the last step, which are candidates anyway."""
    return sorted({task.total_steps * part // _PARTS for part in range(_PARTS)} - {0})


def with_snapshots(task: Task, keep: Callable[[int, Params], None]) -> Task:
    """A snapshot is written before its step's checkpoint, so a resume never lacks one."""
    wanted = snapshot_steps(task)

    def step(state: Any, number: int) -> tuple[Any, Metrics]:
        state, metrics = task.step(state, number)
        if number + 1 in wanted:
            keep(number + 1, task.weights(state))
        return state, metrics

    return dataclasses.replace(task, step=step)


def examine(context: Context, validation: Labelled, step: int, params: Params) -> Candidate:
    def last_layer(tokens: Tokens) -> np.ndarray:
        sample = tokens.subset(spread(len(tokens), _MOST_TEXTS))
        return all_logits(context.classifier, params, sample, context.devices)[:, -1]

    labels = validation.labels[spread(len(validation.labels), _MOST_TEXTS)]
    right = last_layer(validation.tokens).argmax(-1) == labels
    return Candidate(step, right, softmax(last_layer(context.target)))


def choose(candidates: Sequence[Candidate]) -> tuple[int, list[dict[str, Any]]]:
    """The chosen step, and each candidate's signals. The first is the unadapted model.

    Of those that are not rejected, the one that agrees most with their mean wins (EnsV, Hu et
    al., 2024). Ties go to the earlier, which has moved less.
    """
    rows = [_signals(candidates[0], candidate) for candidate in candidates]
    sound = [x for x, row in zip(candidates, rows, strict=True) if row["rejected_for"] is None]
    consensus = np.mean([x.probabilities for x in sound], axis=0).argmax(-1)
    for candidate, row in zip(candidates, rows, strict=True):
        row["agreement"] = float((candidate.probabilities.argmax(-1) == consensus).mean())
    best = max((row for row in rows if not row["rejected_for"]), key=lambda row: row["agreement"])
    return best["step"], rows


def _signals(unadapted: Candidate, candidate: Candidate) -> dict[str, Any]:
    # From the unadapted model's own shares, since the target's true ones may be anything.
    drift = float(np.abs(_shares(candidate) - _shares(unadapted)).sum() / 2)
    forgot = paired_gain(unadapted.right, candidate.right)["high"] < 0
    return {
        "step": candidate.step,
        "validation_accuracy": float(candidate.right.mean()),
        "drift": drift,
        "rejected_for": "forgetting" if forgot else "drift" if drift > _MOST_DRIFT else None,
    }


def _shares(candidate: Candidate) -> np.ndarray:
    texts, classes = candidate.probabilities.shape
    return np.bincount(candidate.probabilities.argmax(-1), minlength=classes) / texts
