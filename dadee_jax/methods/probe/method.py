"""The teacher and the exits, fitted to a run's texts."""

import dataclasses
from functools import partial
from typing import Any

import numpy as np
from scipy.special import softmax

from dadee_jax.data.batches import Labelled
from dadee_jax.engine.frozen import frozen_features
from dadee_jax.methods.common.context import Context
from dadee_jax.methods.common.method import Defaults, Method, ModelSpec
from dadee_jax.methods.probe.distillation import Encoded, fit_exits
from dadee_jax.methods.probe.teacher import Examples, Probe, Target, fit_teacher, rounds
from dadee_jax.models.classifier import Params
from dadee_jax.models.pretrained import load_encoder


def fit(context: Context, encoder: Params, adapts: bool) -> tuple[Params, dict[str, Any]]:
    """The whole model, and the stage's summary. Without `adapts` it sees nothing of the target."""
    if not adapts:
        nothing = context.target.subset(np.arange(0))
        context = dataclasses.replace(context, target=nothing, target_labelled=None)
    teacher, source, target = _teacher(context, encoder)
    exits = fit_exits(
        teacher, Encoded(context.source.tokens, source), Encoded(context.target, target)
    )
    steps = rounds(context.target_shares) if len(target) else int(adapts)
    summary: dict[str, Any] = {"steps": steps, "chosen_step": steps}
    if teacher.source_weight is not None:
        summary["source_weight"] = teacher.source_weight
    return {"encoder": encoder, **context.devices.put_state(exits)}, summary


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
    defaults=lambda _: Defaults(tolerance=0.05, saving_kept=0.9),
    uses_class_shares=lambda _: True,
)
