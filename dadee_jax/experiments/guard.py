"""Chooses among the checkpoints of adaptation, and the unadapted model, without target labels."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dadee_jax.analysis.scores import class_shares, paired_gain
from dadee_jax.data.batches import Labelled
from dadee_jax.data.splits import spread
from dadee_jax.inference.full_pass import all_logits, softmax
from dadee_jax.methods.context import Context
from dadee_jax.methods.teacher import corrected_logits
from dadee_jax.models.classifier import Params
from dadee_jax.training.loop import Metrics, Task

_MOST_TEXTS = 1000  # Of each domain, that a candidate is judged on.
_MOST_DRIFT = 0.1
_MOST_FORGOTTEN = 0.02  # A model that moves to the target may give up a little of the source.
# The teacher is made from the unadapted model and shares its errors, which flatters that model.
_HANDICAP = 0.01
_PARTS = 4


class Candidate(NamedTuple):
    step: int
    right: np.ndarray  # The last layer, on source validation.
    on_validation: np.ndarray  # Logits [texts, layers, classes].
    on_target: np.ndarray


def snapshot_steps(task: Task) -> list[int]:
    """Evenly between the unadapted model and the last step, which are candidates anyway."""
    return sorted({task.total_steps * part // _PARTS for part in range(_PARTS)} - {0})


def with_snapshots(task: Task, wanted: list[int], keep: Callable[[int, Params], None]) -> Task:
    """A snapshot is written before its step's checkpoint, so a resume never lacks one."""

    def step(state: Any, number: int) -> tuple[Any, Metrics]:
        state, metrics = task.step(state, number)
        if number + 1 in wanted:
            keep(number + 1, task.weights(state))
        return state, metrics

    return dataclasses.replace(task, step=step)


def sampled(context: Context) -> Context:
    """With only the texts that candidates are judged on."""
    whole, rows = context.validation, spread(len(context.validation.labels), _MOST_TEXTS)
    return dataclasses.replace(
        context,
        validation=Labelled(whole.tokens.subset(rows), whole.labels[rows]),
        target=context.target.subset(spread(len(context.target), _MOST_TEXTS)),
    )


def examine(context: Context, step: int, params: Params) -> Candidate:
    on_validation, on_target = (
        all_logits(context.classifier, params, tokens, context.devices)
        for tokens in (context.validation.tokens, context.target)
    )
    return _candidate(context, step, on_validation, on_target)


def recall(context: Context, whole: Sequence[np.ndarray]) -> Candidate:
    """The unadapted model, from its logits on all of source validation and all of the target."""
    return _candidate(context, 0, *(x[spread(len(x), _MOST_TEXTS)] for x in whole))


def _candidate(
    context: Context, step: int, on_validation: np.ndarray, on_target: np.ndarray
) -> Candidate:
    right = on_validation[:, -1].argmax(-1) == context.validation.labels
    return Candidate(step, right, on_validation, on_target)


def referee(context: Context, on_validation: np.ndarray, on_target: np.ndarray) -> np.ndarray:
    """The teacher's probabilities [sampled target texts, classes], from the unadapted logits."""
    probabilities = softmax(corrected_logits(context, on_validation, on_target))
    return probabilities[spread(len(probabilities), _MOST_TEXTS)]


def choose(
    candidates: Sequence[Candidate], teacher: np.ndarray
) -> tuple[int, list[dict[str, Any]]]:
    """The chosen step, and each candidate's signals. The first is the unadapted model.

    Of those that are not rejected, the one that agrees most with the teacher wins. Ties go to the
    earlier, which has moved less.
    """
    rows = [_signals(candidates[0], candidate, teacher) for candidate in candidates]
    sound = [row for row in rows if row["rejected_for"] is None]
    best = max(sound, key=lambda row: row["agreement"] - _HANDICAP * (row is rows[0]))
    return best["step"], rows


def _signals(unadapted: Candidate, candidate: Candidate, teacher: np.ndarray) -> dict[str, Any]:
    answers, drift = candidate.on_target[:, -1].argmax(-1), _drift(candidate, teacher)
    forgot = paired_gain(unadapted.right, candidate.right)["high"] < -_MOST_FORGOTTEN
    drifted = drift > max(_MOST_DRIFT, _drift(unadapted, teacher))
    return {
        "step": candidate.step,
        "validation_accuracy": float(candidate.right.mean()),
        "drift": drift,
        "agreement": float(teacher[np.arange(len(answers)), answers].mean()),
        "rejected_for": "forgetting" if forgot else "drift" if drifted else None,
    }


def _drift(candidate: Candidate, teacher: np.ndarray) -> float:
    """From the teacher's shares, since the target's true ones may be anything."""
    ours, theirs = (
        class_shares(x.argmax(-1), teacher.shape[1]) for x in (candidate.on_target[:, -1], teacher)
    )
    return float(np.abs(ours - theirs).sum() / 2)
