"""Chooses among the checkpoints of adaptation, and the unadapted model, without target labels."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from dadee_jax.data.splits import evenly_spaced
from dadee_jax.evaluation.intervals import paired_gain
from dadee_jax.evaluation.scores import class_shares
from dadee_jax.fitting.store import Store
from dadee_jax.models.classifier import Params
from dadee_jax.teachers.corrected import corrected_logits
from dadee_jax.training.context import Context
from dadee_jax.training.loop import Metrics, Task
from dadee_jax.training.method import Trained

_MOST_TEXTS = 1000  # A candidate is judged on so many texts of each domain.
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


def train_guarded(
    context: Context, store: Store, task: Task, taught: np.ndarray | None, anneals: bool
) -> Trained:
    """The candidates are the unadapted model, snapshots at even steps, and the task's result."""
    parts = () if anneals else range(_PARTS)
    snapshots = {task.total_steps * part // _PARTS for part in parts} - {0}

    def step(state: Any, number: int) -> tuple[Any, Metrics]:
        state, metrics = task.step(state, number)
        if number + 1 in snapshots:  # It precedes the step's checkpoint, so no resume lacks it.
            store.save(number + 1, task.weights(state))
        return state, metrics

    result, summary = store.train("adapt", dataclasses.replace(task, step=step))

    def weights(step: int) -> Params:
        return result if step == summary["chosen_step"] else store.weights(step or "source")

    # A method with patience may stop early, and its result is its best epoch.
    steps = sorted({0, summary["chosen_step"], *(x for x in snapshots if x <= summary["steps"])})
    chosen, signals = judge(context, steps, weights, taught)
    return Trained(weights(chosen), summary | {"chosen_step": chosen, "guard": signals})


def judge(
    context: Context,
    steps: Sequence[int],
    weights: Callable[[int], Params],
    taught: np.ndarray | None = None,
) -> tuple[int, list[dict[str, Any]]]:
    """`choose` among `steps`, the first of which is 0, on a sample of each domain.

    It judges by the target's soft labels that were `taught`, or else by the corrected teacher.
    """
    sources, targets = (
        evenly_spaced(len(x), _MOST_TEXTS) for x in (context.validation, context.target)
    )
    validation, target = context.validation.take(sources), context.target.take(targets)
    passes = [[context.full_pass(w, x) for x in (validation, target)] for w in map(weights, steps)]
    if taught is not None:
        logits = taught[targets]
    else:
        sample = dataclasses.replace(context, validation=validation)
        logits = corrected_logits(sample, passes[0][0].logits, passes[0][1].logits, target.tokens)
    candidates = [
        Candidate(step, on_validation.answers == validation.labels, on_target.answers)
        for step, (on_validation, on_target) in zip(steps, passes, strict=True)
    ]
    return choose(candidates, softmax(logits, axis=-1))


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
    """How far its class shares are from the teacher's, since the true priors are unknown."""
    ours, theirs = (
        class_shares(x, teacher.shape[1]) for x in (candidate.answers, teacher.argmax(-1))
    )
    return float(np.abs(ours - theirs).sum() / 2)
