"""Logistic heads on the frozen encoder's deep layers, adapted by all that is known of the target.

There is a head for each domain of a tree. Without named domains, the tree has one leaf.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_softmax

from dadee_jax.data.templates import is_templated
from dadee_jax.data.weak_labels import Votes
from dadee_jax.paper.source import source_weights
from dadee_jax.teachers.logistic import Examples, Heads, fit_heads, path_scales
from dadee_jax.teachers.self_training import Fit, adapted, rounds_for, usual_penalty, with_priors
from dadee_jax.teachers.voters import corrected_by_votes
from dadee_jax.training.context import Context
from dadee_jax.training.method import Teacher
from dadee_jax.training.regression import Views, fit_temperature, logit_scale
from dadee_jax.training.texts import Texts

OWN_SHARES = (0.25, 0.6, 0.95)  # The nodes below the root hold one of these shares of a head.


class Question(NamedTuple):
    """A choice of one among `classes`. A target label of -1 is unknown."""

    source: Examples
    validation: Examples
    target: Examples
    classes: int
    priors: np.ndarray | None
    paths: np.ndarray

    def fitter(self, own_share: float) -> Fit:
        penalty = usual_penalty(self.source, self.classes)
        scales = path_scales(self.paths, own_share)
        return partial(fit_heads, scales=scales, classes=self.classes, penalty=penalty)


def linear_teacher(context: Context, *_: Any) -> Teacher:
    """With nothing known of the target, it is the unadapted head."""
    layers = context.classifier.architecture.num_layers
    views = Views.of(context.source if len(context.source) else context.target, layers)
    question, facts = _question(context, views), dict[str, Any]()
    own_share, heads = _unadapted(question)
    if len(context.paths) > 1:
        facts["own_share"] = own_share
    elif len(context.target):  # The held-out source has done its work, and can teach too.
        question = question._replace(source=question.source.joined(question.validation))
    target = question.target
    trains = (target.labels >= 0) | ~np.isin(target.domains, skipped := _templated(context))
    if len(skipped):
        facts["templated"] = True
    if len(target.labels) and not context.advice:
        heads, more = _adapted(heads, question._replace(target=target.take(trains)), own_share)
        facts |= more
    elif len(target.labels):
        assert context.advice
        unlabelled = question._replace(target=target.take(trains & (target.labels < 0)))
        heads = _adapted(heads, unlabelled, own_share)[0]
        votes = context.advice(heads(target.inputs, target.domains))
        heads, more = _advised(heads, question, votes, own_share)
        facts |= more
    rounds = rounds_for(context.class_priors) if len(context.target) else min(len(trains), 1)
    return Teacher(lambda texts: heads(views(texts), texts.domains), facts, rounds)


def _question(context: Context, views: Views) -> Question:
    def examples(texts: Texts) -> Examples:
        known = np.full(len(texts), -1) if texts.labels is None else texts.labels
        return Examples(views(texts), known, np.ones(len(texts)), texts.domains)

    source, validation = examples(context.source), examples(context.validation)
    if len(source.labels):
        classes = source.labels.max() + 1
        source = source.weighted(source_weights(context, classes))
        totals, counts = (np.bincount(source.labels, x, classes) for x in (source.weights, None))
        validation = validation.weighted((totals / counts.clip(1))[validation.labels])
    target = examples(context.target).joined(examples(context.target_labelled))
    facts = context.classifier.num_classes, context.class_priors, context.paths
    return Question(source, validation, target, *facts)


def _templated(context: Context) -> np.ndarray:
    """The domains in which self-training would follow the texts' forms, and not their classes."""
    tokens = context.target.tokens
    domains = np.unique(tokens.domains) if context.class_priors is None else ()
    return np.array([x for x in domains if is_templated(tokens.subset(tokens.domains == x))], int)


def _unadapted(question: Question) -> tuple[float, Heads]:
    """The one of `OWN_SHARES` that suits source validation, and its heads at their temperature."""
    source, validation, target, classes, _, paths = question
    if len(source.labels) == 0:
        kernels = np.zeros((len(paths), target.inputs.shape[1], classes), np.float32)
        return OWN_SHARES[0], Heads(kernels, kernels[:, 0].copy())

    def tried(own_share: float) -> tuple[float, float, Heads]:
        heads = question.fitter(own_share)(source)
        logits = heads(validation.inputs, validation.domains)
        scale = fit_temperature(logits, validation.labels)[0]
        log_p = log_softmax(scale * logits, axis=1)[np.arange(len(logits)), validation.labels]
        return -log_p.mean(), own_share, heads.times(scale)

    return min(map(tried, OWN_SHARES if len(paths) > 1 else [0.0]), key=lambda x: x[0])[1:]


def _adapted(heads: Heads, question: Question, own_share: float) -> tuple[Heads, dict[str, Any]]:
    """After self-training, and learning from any labelled target texts."""
    source, _, target, _, priors, paths = question
    if len(source.labels) == 0:
        return heads, {}
    fit = question.fitter(own_share)
    found, unseen, facts = adapted(heads, source, target, paths, priors, fit)
    # Pseudo-labels make a head more confident, and give it no more reason to be.
    texts, known = target if len(target.labels) else source, np.unique(source.labels)
    before, after = (logit_scale(x(texts.inputs, texts.domains)[:, known]) for x in (heads, found))
    scale = before / after
    if unseen is not None:  # The labels set the temperature anew.
        scale *= fit_temperature(before * unseen, target.labels[target.labels >= 0])[0]
    return found.times(scale), facts


def _advised(
    heads: Heads, question: Question, votes: list[Votes], own_share: float
) -> tuple[Heads, dict[str, Any]]:
    """Corrected by the votes, and then by any labelled target texts, which outrank them."""
    source, _, target, classes, priors, _ = question
    is_new, biases = ~np.isin(range(classes), source.labels), heads.biases.copy()
    if not is_new.all():  # A class that the source lacks starts as an average one.
        biases[:, is_new] = biases[:, ~is_new].mean(1, keepdims=True)
    logits = Heads(heads.kernels, biases)(target.inputs, target.domains)
    scale, change, record = corrected_by_votes(target.inputs, logits, votes)
    if any(voter["is_used"] for voter in record):
        own = np.isin(range(len(biases)), target.domains)
        corrected = Heads(scale * heads.kernels + change.kernel, scale * biases + change.bias)
        heads = with_priors(corrected.where(own, heads), target, priors)
    facts: dict[str, Any] = {"voters": record}
    if (is_labelled := target.labels >= 0).any():  # Its own answers now stand in for the source.
        answers = heads(target.inputs, target.domains).argmax(1)
        others = source.take(~np.isin(source.domains, target.domains))
        stand_in = target._replace(labels=answers).take(~is_labelled).joined(others)
        found, more = _adapted(heads, question._replace(source=stand_in), own_share)
        heads = found.where(np.isin(range(len(biases)), target.domains[is_labelled]), heads)
        facts |= more
    return heads, facts
