"""The teacher and the exits, fitted to a run's texts."""

import dataclasses
from functools import partial
from typing import Any

import numpy as np
from scipy.special import softmax

from dadee_jax.data.batches import Labelled
from dadee_jax.data.tokens import Tokens
from dadee_jax.engine.frozen import frozen_features
from dadee_jax.fitting.probe_domains import Placed, fit_domain_exits, fit_teachers
from dadee_jax.models.classifier import Params
from dadee_jax.models.pretrained import load_encoder
from dadee_jax.students.ridge import Encoded, fit_exits
from dadee_jax.teachers.linear import Examples, Probe, Target, fit_teacher, rounds
from dadee_jax.training.context import Context
from dadee_jax.training.method import Defaults, Method, ModelSpec
from dadee_jax.tree.kin import kinship

DEFAULTS = Defaults(tolerance=0.05, saving_kept=0.9)


def fit(context: Context, encoder: Params, adapts: bool) -> tuple[Params, dict[str, Any]]:
    """The whole model, and the stage's summary. Without `adapts` it sees nothing of the target."""
    if not adapts:
        nothing = context.target.subset(np.arange(0))
        context = dataclasses.replace(context, target=nothing, target_labelled=None)
    exits, summary = (_for_domains if context.tree else _for_one_target)(context, encoder)
    steps = rounds(context.target_shares) if len(context.target) else int(adapts)
    summary |= {"steps": steps, "chosen_step": steps}
    return {"encoder": encoder, **context.devices.put_state(exits)}, summary


def _for_one_target(context: Context, encoder: Params) -> tuple[Params, dict[str, Any]]:
    teacher, source, target = _teacher(context, encoder)
    exits = fit_exits(
        teacher, Encoded(context.source.tokens, source), Encoded(context.target, target)
    )
    return exits, {} if teacher.source_weight is None else {"source_weight": teacher.source_weight}


def _for_domains(context: Context, encoder: Params) -> tuple[Params, dict[str, Any]]:
    def encoded(tokens: Tokens, labels: np.ndarray | None = None) -> Placed:
        assert tokens.domains is not None
        features = frozen_features(context.classifier, encoder, tokens, context.devices)
        return Placed(features, tokens.domains, labels)

    assert context.tree is not None
    source, validation = (encoded(x.tokens, x.labels) for x in (context.source, context.validation))
    target, domains = encoded(context.target), (context.tree, context.domains)
    options = context.classifier.num_classes, context.settings.train.class_weights
    teachers, share = fit_teachers(source, validation, target, *domains, *options)
    tokens = context.source.tokens.joined(context.target)
    texts = Encoded(tokens, np.r_[source.features, target.features])
    return fit_domain_exits(teachers, texts, kinship(*domains)), {"own_share": share}


def teacher_probabilities(context: Context) -> np.ndarray:
    """For the target's texts, from the backbone as it was pretrained."""
    encoder = load_encoder(context.settings.model.reference, context.classifier.architecture)
    teacher, _, target = _teacher(context, context.devices.put_state(encoder))
    return softmax(teacher.logits(target).astype(np.float64), axis=1)


def _teacher(context: Context, encoder: Params) -> tuple[Probe, np.ndarray, np.ndarray]:
    """Also the features of the source's training texts, and of the target's unlabelled ones."""
    features = partial(frozen_features, context.classifier, encoder, devices=context.devices)

    def examples(texts: Labelled) -> Examples:
        return Examples(features(texts.tokens), texts.labels)

    source, validation, few = (
        examples(context.source),
        examples(context.validation),
        context.target_labelled,
    )
    target = Target(features(context.target), context.target_shares, examples(few) if few else None)
    classes, weighting = context.classifier.num_classes, context.settings.train.class_weights
    return (
        fit_teacher(source, validation, target, classes, weighting),
        source.features,
        target.features,
    )


METHOD = Method(
    model_spec=lambda _: ModelSpec(first_exit=0),
    fit=fit,
    defaults=lambda _: DEFAULTS,
    uses_class_shares=lambda _: True,
)
