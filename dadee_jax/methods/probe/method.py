"""The teacher and the exits, fitted to a run's texts."""

import numpy as np
from scipy.special import softmax

from dadee_jax.data.tokens import Tokens
from dadee_jax.engine.frozen import frozen_features
from dadee_jax.methods.common.context import Context
from dadee_jax.methods.common.method import Defaults, Method, ModelSpec
from dadee_jax.methods.probe.distillation import Encoded, fit_exits
from dadee_jax.methods.probe.teacher import Examples, Probe, fit_teacher, rounds
from dadee_jax.models.classifier import Params
from dadee_jax.models.pretrained import load_encoder


def fit(context: Context, encoder: Params, adapts: bool) -> tuple[Params, int]:
    """The whole model, and its rounds of self-training. Without `adapts` it sees no target."""
    tokens = context.target if adapts else context.target.subset(np.arange(0))
    teacher, source, target = _teacher(context, encoder, tokens)
    exits = fit_exits(teacher, Encoded(context.source.tokens, source), Encoded(tokens, target))
    params = {"encoder": encoder, **context.devices.put_state(exits)}
    return params, rounds(context.target_shares) if adapts else 0


def teacher_probabilities(context: Context) -> np.ndarray:
    """For the target's texts, from the backbone as it was pretrained."""
    encoder = load_encoder(context.settings.model.name, context.classifier.architecture)
    teacher, _, target = _teacher(context, context.devices.put_state(encoder), context.target)
    return softmax(teacher.logits(target).astype(np.float64), axis=1)


def _teacher(
    context: Context, encoder: Params, tokens: Tokens
) -> tuple[Probe, np.ndarray, np.ndarray]:
    """Also the features of the source's training texts, and of `tokens`."""
    source, validation, target = (
        frozen_features(context.classifier, encoder, x, context.devices)
        for x in (context.source.tokens, context.validation.tokens, tokens)
    )
    labelled = (
        Examples(source, context.source.labels),
        Examples(validation, context.validation.labels),
    )
    weighting = context.settings.train.class_weights
    return fit_teacher(*labelled, target, weighting, context.target_shares), source, target


METHOD = Method(
    model_spec=lambda _: ModelSpec(first_exit=0),
    fit=fit,
    defaults=lambda _: Defaults(tolerance=0.05, saving_kept=0.9),
    uses_class_shares=lambda _: True,
)
