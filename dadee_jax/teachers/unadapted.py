"""The head that knows every label and no unlabelled text.

Adaptation starts from this head, and is measured against it.
"""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_softmax

from dadee_jax.teachers.few_labels import FewLabelsRecipe, learn_few_labels
from dadee_jax.teachers.logistic import Heads
from dadee_jax.teachers.outsiders import OutsidersRecipe, leads_over_none, none_cutoffs, with_none
from dadee_jax.teachers.questions import (
    HeadSettings,
    LinearModel,
    Question,
    each_question,
    questions_of,
)
from dadee_jax.training.inputs import Inputs
from dadee_jax.training.regression import Views, fit_scaling
from dadee_jax.training.texts import Texts


@dataclasses.dataclass(frozen=True)
class HeadRecipe:
    # The penalty is 1 from this number of texts a class. With fewer it is less in proportion, or it
    # would drown them.
    texts_for_full_penalty: int = 800
    # Source validation chooses among these multiples of it, since some labels may be wrong.
    penalty_times: tuple[float, ...] = (1, 4, 16)
    # A smaller fall in validation loss than this is a tie, which the first multiple wins.
    least_gain: float = 1e-3
    # A cross-encoder's main directions already compare two texts, and its others transfer badly.
    pair_penalty_times: tuple[float, ...] = (8, 32)
    # A head that also learns target texts has at most this penalty. Under a higher one, its bias
    # would outweigh its kernel, and self-training would drift towards the commonest answer.
    most_penalty_with_target: float = 1
    # The deeper half's view counts in full from this number of texts a class. With fewer it counts
    # less in proportion, or it would add more variance than it explains.
    texts_for_both_views: int = 100
    # With several labels a text, source validation chooses among these multiples instead.
    label_penalty_times: tuple[float, ...] = (1, 0.2, 4)
    # With domains, it chooses among these shares of a head for the nodes below the tree's root.
    own_shares: tuple[float, ...] = (0.25, 0.6, 0.95)

    def usual_penalty(self, texts: int, classes: int) -> float:
        return min(1, texts / (self.texts_for_full_penalty * classes))


class Start(NamedTuple):
    """Where one question stands before any unlabelled text is seen."""

    question: Question  # With any learnt validation texts added to its source.
    settings: HeadSettings  # For fits that learn target texts too.
    source_heads: Heads  # From the source's labels alone.
    heads: Heads  # From those and any labelled target texts. They never say "none".
    source_weight: float | None  # The source's share of the weight beside such texts.
    held_out_logits: np.ndarray  # [validation texts, classes], from a fit without them.


class UnadaptedHeads(NamedTuple):
    model: LinearModel
    starts: Sequence[Start]  # By question.

    @property
    def held_out_logits(self) -> np.ndarray:
        """[validation texts, classes]"""
        by_question = np.stack([start.held_out_logits for start in self.starts], 1)
        return self.model.label_space.logits_from_questions(by_question)

    @property
    def facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = {}
        if len(self.starts[0].question.paths) > 1:
            facts["own_share"] = self.starts[0].settings.own_share
        if weights := [start.source_weight for start in self.starts if start.source_weight]:
            facts["source_weight"] = float(np.quantile(weights, 0.5, method="lower"))
        return facts


class _Trial(NamedTuple):
    """Heads that were fitted without the validation texts."""

    settings: HeadSettings
    heads: Heads
    inverse_temperature: float
    validation_loss: float


def fit_unadapted(
    inputs: Inputs,
    recipe: HeadRecipe,
    few_labels: FewLabelsRecipe,
    outsiders: OutsidersRecipe,
    learns_validation: bool,
) -> UnadaptedHeads:
    """Source validation chooses the settings and the temperature, and may then be learnt too."""
    has_source = len(inputs.source) > 0
    views = views_for(inputs, inputs.source if has_source else inputs.whole_target, recipe)
    questions = questions_of(inputs, views)
    trials = (
        _best_trials(
            questions,
            _penalty_times(questions[0], inputs.source, recipe),
            recipe,
            learns_validation,
        )
        if has_source
        else _blank_trials(questions, recipe)
    )

    starts, model_heads = [], []
    for question, trial in each_question([*zip(questions, trials, strict=True)], "fitting heads"):
        penalty = min(trial.settings.penalty, recipe.most_penalty_with_target)
        settings = trial.settings._replace(penalty=penalty)
        source_heads = trial.heads.times(trial.inverse_temperature)
        heads, weight = learn_few_labels(question, settings, source_heads, few_labels)
        held_out = heads
        if has_source and learns_validation:
            question = question._replace(source=question.source.joined(question.validation))
            source_heads = question.fit(question.source, trial.settings)
            source_heads = source_heads.times(trial.inverse_temperature)
            heads, weight = learn_few_labels(question, settings, source_heads, few_labels)
        answering = heads
        if question.none_class is not None:
            answering, held_out = _with_none(heads, held_out, question, outsiders)
        held_out_logits = held_out.on(question.validation)
        starts.append(Start(question, settings, source_heads, heads, weight, held_out_logits))
        model_heads.append(answering)
    return UnadaptedHeads(LinearModel(views, model_heads, inputs.label_space), starts)


def views_for(inputs: Inputs, texts: Texts, recipe: HeadRecipe) -> Views:
    _, num_options = inputs.label_space.shape(inputs.num_classes)
    plenty = min(1, len(texts) / num_options / recipe.texts_for_both_views)
    return Views.of(texts, inputs.num_layers).for_few_texts(texts, plenty)


def _with_none(
    heads: Heads, held_out: Heads, question: Question, recipe: OutsidersRecipe
) -> tuple[Heads, Heads]:
    """Both with the cut-off for "none" that the heads `held_out` find on source validation."""
    known = question.validation.take(question.validation.labels != question.none_class)
    shares = np.full(len(question.paths), recipe.usual_source_rejected)
    cutoffs = none_cutoffs(leads_over_none(held_out, question, known), known.domains, shares)
    return with_none(heads, question, cutoffs), with_none(held_out, question, cutoffs)


def _penalty_times(question: Question, source: Texts, recipe: HeadRecipe) -> Sequence[float]:
    if question.is_label:
        return recipe.label_penalty_times
    return recipe.pair_penalty_times if source.tokens.is_pair.any() else recipe.penalty_times


def _best_trials(
    questions: Sequence[Question],
    penalty_times: Sequence[float],
    recipe: HeadRecipe,
    learns_validation: bool,
) -> list[_Trial]:
    """One for each question, under the settings that are best for all of them together."""
    first = questions[0]
    texts = first.source.count + (first.validation.count if learns_validation else 0)
    usual_penalty = recipe.usual_penalty(texts, first.num_classes)
    penalties = [times * usual_penalty for times in penalty_times]
    own_shares = recipe.own_shares if len(first.paths) > 1 else [0.0]
    candidates = [
        [_trial(question, HeadSettings(penalty, share)) for question in questions]
        for penalty, share in itertools.product(penalties, own_shares)
    ]

    def loss(trials: list[_Trial]) -> float:
        handicap = 0 if trials[0].settings.penalty == penalties[0] else recipe.least_gain
        return handicap + sum(trial.validation_loss for trial in trials)

    return min(candidates, key=loss)


def _trial(question: Question, settings: HeadSettings) -> _Trial:
    heads, labels = question.fit(question.source, settings), question.validation.labels
    logits = heads.on(question.validation)
    inverse_temperature = fit_scaling(logits, labels).inverse_temperature
    if question.is_label:  # Balanced weights shift a rare label's probabilities, not its ranking.
        from sklearn.metrics import average_precision_score  # Slow to import.

        loss = -average_precision_score(labels, logits[:, 1]) if labels.any() else 0
    else:
        log_probabilities = log_softmax(inverse_temperature * logits, axis=1)
        loss = -log_probabilities[np.arange(len(labels)), labels].mean()
    return _Trial(settings, heads, inverse_temperature, loss)


def _blank_trials(questions: Sequence[Question], recipe: HeadRecipe) -> list[_Trial]:
    """Heads that know nothing, for a job without a source."""
    first = questions[0]
    heads = Heads.zeros(len(first.paths), first.target.inputs.shape[1], first.num_classes)
    penalty = recipe.usual_penalty(first.target.count, first.num_classes)
    return [_Trial(HeadSettings(penalty, recipe.own_shares[0]), heads, 1, 0)] * len(questions)
