"""Removes each rule of the default in turn, on the suite's jobs that may choose one.

A rule earns its place once its removal costs a job a point, or 5% of its speed-up. It is then not
tried on the later jobs, unless `--every-job` is given. A teacher's rule is scored at full
depth, and a student's with early exit.
"""

import argparse
import dataclasses
import functools
import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import dadee_jax
from benchmarks.common import RESULTS, processor, write_json
from benchmarks.suite.additions import with_addition
from benchmarks.suite.answers import class_members
from benchmarks.suite.record import recipe as recipe_record
from benchmarks.suite.record import rounded
from benchmarks.suite.rows import select
from benchmarks.suite.scores import decided, score
from benchmarks.suite.splits import Split, job_splits
from benchmarks.suite.training import write_files
from dadee_jax.assembly.model import JaxModel
from dadee_jax.config import override
from dadee_jax.engine.devices import to_host
from dadee_jax.evaluation.cost import estimated_speedup
from dadee_jax.exits.rules import FULL_DEPTH
from dadee_jax.fitting.descriptions import with_described_votes
from dadee_jax.fitting.evidence import Evidence
from dadee_jax.fitting.fit import one_blas_thread
from dadee_jax.fitting.inputs import read_data
from dadee_jax.fitting.job import Job
from dadee_jax.fitting.recipe import RECIPE, Recipe
from dadee_jax.fitting.store import Store
from dadee_jax.fitting.students import RidgeStudent
from dadee_jax.settings import DEFAULT_DATA_DIR, validate
from dadee_jax.students import ridge
from dadee_jax.teachers.linear import linear_teacher
from dadee_jax.teachers.unadapted import fit_unadapted
from dadee_jax.training.lesson import Teacher, write_lesson
from dadee_jax.training.texts import with_features

_A_POINT, _SPEED_SHARE = 0.01, 0.05
# The quick jobs come first, so that most rules never meet the slow ones.
_PLAIN = (
    *("finance", "banking", "airline-books", "spam", "intent", "books-dvd", "qqp-mrpc", "mrpc-qqp"),
    *("rte-scitail", "issues", "mattresses", "gaming", "films", "requests"),
)
_FEW_A_CLASS = ("banking+noise", "banking", "intent", "mattresses", "gaming")
_PAIRS = ("qqp-mrpc", "mrpc-qqp", "rte-scitail")
_TINY_TARGET, _TINY_TARGET_TEXTS = "airline-books, 8 target texts", 8
_LABELS = ("spam+labels", "finance+labels")
_VOTES = (
    *("spam+rules", "finance+descriptions", "spam+descriptions"),
    *("airline-books+else", "finance+constant", "intent+random"),
)


class Removal(NamedTuple):
    constant: str  # Its path in `Recipe`.
    value: Any  # Under this, the rule does nothing.
    rows: Sequence[str] = _PLAIN


_HEAD, _ROUNDS = "linear_teacher.head", "linear_teacher.self_training"
_FEW, _VOTERS = "linear_teacher.few_labels", "linear_teacher.voters"
_EXITS, _NETWORK = "ridge_student.exits", "ridge_student.network"
REMOVALS = {
    "a lower penalty for few texts": Removal(f"{_HEAD}.texts_for_full_penalty", 1),
    "a choice of penalty for labels": Removal(f"{_HEAD}.label_penalty_times", (1,), ["requests"]),
    "a choice of a higher penalty": Removal(f"{_HEAD}.penalty_times", (1,)),
    "a higher penalty for pairs": Removal(f"{_HEAD}.pair_penalty_times", (1, 4, 16), _PAIRS),
    "a low penalty in self-training": Removal(f"{_HEAD}.most_penalty_with_target", np.inf),
    "one view for few texts": Removal(f"{_HEAD}.texts_for_both_views", 1, _FEW_A_CLASS),
    "no self-training on outsiders": Removal(
        "linear_teacher.outsiders.most_for_self_training", 1, _FEW_A_CLASS
    ),
    "self-training": Removal(f"{_ROUNDS}.rounds", 0),
    "only confident answers": Removal(f"{_ROUNDS}.confident_share", 1),
    "half weight for the source": Removal(f"{_ROUNDS}.source_weight", 1),
    "a cap on a target text's weight": Removal(
        f"{_ROUNDS}.most_target_weight", np.inf, [_TINY_TARGET]
    ),
    "removing the covariate shift": Removal(f"{_ROUNDS}.shift_removed", 0),
    "leaving a quarter of the shift": Removal(f"{_ROUNDS}.shift_removed", 1),
    "more weight for a rare label": Removal(f"{_ROUNDS}.most_rare_weight", 1, ["requests"]),
    "no self-training on boilerplate": Removal(f"{_ROUNDS}.skips_boilerplate", False, ["issues"]),
    "a choice of the source's weight": Removal(f"{_FEW}.source_weights", (0.4,), _LABELS),
    "caution with few labels": Removal(f"{_FEW}.least_covered", 0, _LABELS),
    "labels from a search": Removal(f"{_FEW}.lopsided_excess", 1, _LABELS),
    "softening before the votes": Removal(f"{_VOTERS}.most_initial_confidence", 1, _VOTES),
    "a test of each voter": Removal(f"{_VOTERS}.weighing_standard_errors", -np.inf, _VOTES),
    "the test between the heads": Removal(f"{_VOTERS}.head_start", 1e-3, _VOTES),
    "the test of crowding": Removal(f"{_VOTERS}.crowding_power", 0, _VOTES),
    "words of five texts, not two": Removal("ridge_student.privacy.fewest_texts", 2),
    "exit 0 as a later exit's input": Removal(f"{_EXITS}.first_logits_scale", 0),
    "a choice of the last penalty": Removal(f"{_EXITS}.last_penalties", (1e-6,)),
    "dropping a weak network": Removal(f"{_EXITS}.least_network_gain", -1),
    "temperatures for probabilities": Removal(f"{_EXITS}.matches_probabilities", False),
    "temperatures for agreement": Removal(f"{_EXITS}.estimates_agreement", False),
    "the word network": Removal(f"{_NETWORK}.fewest_texts", 10**9),
    "the loss on tokens": Removal(f"{_NETWORK}.token_loss_weight", 0),
    "learnt word vectors": Removal(f"{_NETWORK}.learnt_words", 0),
    "more epochs for small jobs": Removal(f"{_NETWORK}.wanted_steps", 0),
    "counting tokens": Removal("calibration.counts_tokens", False),
    "finds wait for full depth": Removal("calibration.background_share", 2),
}


class Answers(NamedTuple):
    chosen: np.ndarray  # [test texts, classes]
    layers_run: np.ndarray


class Trials:
    """One split's job, whose steps are each worked out once for all the recipes that share them."""

    def __init__(self, split: Split, folder: Path) -> None:
        config = dadee_jax.load_config("auto")
        for key, path in write_files(split, folder).items():
            override(config, key, str(path))
        settings = validate(config)
        self.job = job = Job(settings, read_data(settings).corpus, Store(settings))
        self.inputs = job.inputs
        if split.descriptions:
            unadapted = RidgeStudent(job, job.inputs).fit_unadapted()
            self.inputs = with_described_votes(job, job.inputs, unadapted)
        tokens = job.backbone.text_tokenizer.encode(example.texts for example in split.test)
        self.test = with_features(tokens, None, job.pretrained.encode)
        self.truth = class_members(split.test, job.config.label_names)
        self._steps: dict[Any, Any] = {}

    def at_full_depth(self, recipe: Recipe) -> Answers:
        logits = self._teacher(recipe).soft_labels(self.test)
        layers = np.full(len(logits), self.job.config.num_layers)
        return Answers(self._decided(self.inputs.label_space.probabilities(logits)), layers)

    def with_early_exit(self, recipe: Recipe) -> Answers:
        job, aim = self.job, self.job.settings.exit
        learnt = self._once(recipe.ridge_student, lambda: self._student(recipe))
        params = {"encoder": job.pretrained.weights, **learnt.heads}
        model = JaxModel(job.config, "adapt", job.backbone.text_tokenizer, FULL_DEPTH, None, params)
        evidence = Evidence.of(job.config, job.corpus, job.tokenize, aim, learnt.left_out)
        policy, _ = evidence.calibrate(model, aim, recipe.calibration)
        probabilities, exits = model.outputs(self.test.tokens).under(policy)
        return Answers(self._decided(probabilities), exits)

    def _teacher(self, recipe: Recipe) -> Teacher:
        linear = recipe.linear_teacher
        start = linear.head, linear.few_labels, linear.outsiders
        heads = self._once(
            start, lambda: fit_unadapted(self.inputs, *start, learns_validation=True)
        )
        return self._once(linear, lambda: linear_teacher(self.inputs, heads, linear))

    def _student(self, recipe: Recipe) -> ridge.Learnt:
        own, settings = recipe.ridge_student, self.job.settings
        lesson = write_lesson(
            self.inputs, ridge.ridge_syllabus(self.inputs, own), self._teacher(recipe)
        )
        words = to_host(self.job.pretrained.weights["embeddings"]["words"])
        learn_network, key = ridge.learn_network, (own.network, own.privacy)

        def remembered(*inputs: Any) -> Any:
            return self._once(key, functools.partial(learn_network, *inputs))

        with mock.patch.object(ridge, "learn_network", remembered):
            most = settings.exit.max_calibration_examples
            return ridge.ridge_student(self.inputs, lesson, words, most, settings.seed, own)

    def _once(self, key: Any, work: Any) -> Any:
        if key not in self._steps:
            self._steps[key] = work()
        return self._steps[key]

    def _decided(self, probabilities: np.ndarray) -> np.ndarray:
        return decided(probabilities, self.job.config.multi_label)


def changed(recipe: Any, constant: str, value: Any) -> Any:
    name, _, inner = constant.partition(".")
    new = changed(getattr(recipe, name), inner, value) if inner else value
    return dataclasses.replace(recipe, **{name: new})


def effect(trials: Sequence[Trials], removal: Removal) -> dict[str, float]:
    """What the removal adds to a job's score, and the factor on its speed-up."""
    config, is_teachers = trials[0].job.config, removal.constant.startswith("linear_teacher")
    truth = np.concatenate([x.truth for x in trials])
    lengths = np.concatenate([x.test.tokens.lengths for x in trials])

    def measured(recipe: Recipe) -> tuple[float, float]:
        answer = Trials.at_full_depth if is_teachers else Trials.with_early_exit
        by_split = [x._once((recipe, answer), functools.partial(answer, x, recipe)) for x in trials]
        chosen, layers_run = map(np.concatenate, zip(*by_split, strict=True))
        speedup = estimated_speedup(config.architecture, lengths, layers_run, config.max_length)
        return score(chosen, truth, config.multi_label), speedup

    (before, speed_before), (after, speed_after) = (
        measured(RECIPE),
        measured(changed(RECIPE, *removal[:2])),
    )
    return {"score": after - before, "speedup": speed_after / speed_before}


def importance(found: dict[str, float]) -> float:
    """The harm of a removal, which earns the rule its place from 1."""
    return max(-found["score"] / _A_POINT, (1 - found["speedup"]) / _SPEED_SHARE)


def _splits(name: str, data_dir: Path) -> list[Split]:
    (row,) = select([name.partition(",")[0]])
    splits = [with_addition(split, row) for split in job_splits(row.job, data_dir)]
    if name != _TINY_TARGET:
        return splits
    return [dataclasses.replace(x, target=x.target[:_TINY_TARGET_TEXTS]) for x in splits]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy.ablation", description=__doc__)
    parser.add_argument(
        "stages", nargs="*", help="beginnings of paths in the recipe (default: all)"
    )
    parser.add_argument("--every-job", action="store_true")
    parser.add_argument("--data-dir", type=Path, default=DEFAULT_DATA_DIR)
    parser.add_argument("--out", type=Path, default=RESULTS / "ablation.json")
    flags = parser.parse_args()
    logging.getLogger("dadee_jax").setLevel(logging.ERROR)
    wanted = {k: x for k, x in REMOVALS.items() if x.constant.startswith((*flags.stages,) or "")}
    effects: dict[str, dict[str, Any]] = {rule: {} for rule in wanted}
    for name in (*_LABELS, *_VOTES, "banking+noise", _TINY_TARGET, *_PLAIN):
        due = [
            rule
            for rule, removal in wanted.items()
            if name in removal.rows
            and (flags.every_job or all(importance(x) < 1 for x in effects[rule].values()))
        ]
        if not due:
            continue
        splits = _splits(name, flags.data_dir.expanduser())
        with tempfile.TemporaryDirectory() as folder, one_blas_thread():
            trials = [
                Trials(split, Path(folder, str(number))) for number, split in enumerate(splits)
            ]
            for rule in due:
                effects[rule][name] = found = rounded(effect(trials, wanted[rule]))
                points, speed = 100 * found["score"], found["speedup"]
                print(f"{name}, without {rule}: {points:+.1f}, speed x{speed:.2f}", flush=True)
        write_json(
            flags.out, {"recipe": recipe_record(), "hardware": processor(), "rules": effects}
        )


if __name__ == "__main__":
    main()
