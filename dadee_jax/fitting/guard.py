"""Chooses among the checkpoints of adaptation, and the unadapted model, without target labels."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dadee_jax.data.batches import Labelled
from dadee_jax.data.splits import evenly_spaced
from dadee_jax.engine.full_pass import full_pass
from dadee_jax.evaluation.intervals import paired_gain
from dadee_jax.evaluation.scores import class_shares
from dadee_jax.models.classifier import Params
from dadee_jax.teachers.corrected import make_teacher
from dadee_jax.training.context import Context, Teacher
from dadee_jax.training.loop import Metrics, Task

_MOST_TEXTS = 1000  # Of each domain, that a candidate is judged on.
_MOST_DRIFT = 0.1
_MOST_FORGOTTEN = 0.02  # A model that moves to the target may give up a little of the source.
# The teacher is made from the unadapted model and shares its errors, which flatters that model.
_HANDICAP = 0.01
_PARTS = 4


class Candidate(NamedTuple):
    """What the last layer of one checkpoint answers."""

    step: int
    right: np.ndarray  # Which source validation texts it gets right.
    answers: np.ndarray  # Its class for each target text.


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


def judge(
    context: Context, steps: Sequence[int], weights: Callable[[int], Params]
) -> tuple[int, list[dict[str, Any]]]:
    """`choose` among `steps`, the first of which is 0, on a sample of each domain."""
    whole = context.validation
    sources, targets = (evenly_spaced(len(x), _MOST_TEXTS) for x in (whole.tokens, context.target))
    validation = Labelled(whole.tokens.subset(sources), whole.labels[sources])
    sample = dataclasses.replace(
        context, validation=validation, target=context.target.subset(targets)
    )
    if (own := context.teacher) is None:
        teacher = make_teacher(sample, weights(0))
    else:  # The teacher that the method learnt from, not another made from the sample.
        teacher = Teacher(
            own.probabilities[targets], own.target_logits[targets], own.validation_answers[sources]
        )
    right = teacher.validation_answers == validation.labels
    unadapted = Candidate(0, right, teacher.target_logits.argmax(-1))
    others = [examine(sample, step, weights(step)) for step in steps[1:]]
    return choose([unadapted, *others], teacher.probabilities)


def examine(context: Context, step: int, params: Params) -> Candidate:
    on_validation, on_target = (
        full_pass(context.classifier, params, tokens, context.devices).logits[:, -1].argmax(-1)
        for tokens in (context.validation.tokens, context.target)
    )
    return Candidate(step, on_validation == context.validation.labels, on_target)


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
    answers, drift = candidate.answers, _drift(candidate, teacher)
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
        class_shares(x, teacher.shape[1]) for x in (candidate.answers, teacher.argmax(-1))
    )
    return float(np.abs(ours - theirs).sum() / 2)
