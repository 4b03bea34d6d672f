"""The unadapted model's answers on target text, corrected without target labels or training.

`dadee_plus` learns from this teacher, and the guard judges checkpoints by it.
"""

import itertools
from typing import Any

import numpy as np

from dadee_jax.data.tokens import Tokens
from dadee_jax.models.classifier import Params
from dadee_jax.paper.source import class_weights
from dadee_jax.teachers.label_shift import cautious_shift
from dadee_jax.training.context import Context
from dadee_jax.training.method import Teacher
from dadee_jax.training.regression import fit_temperature
from dadee_jax.training.texts import Texts

_MOST_NEIGHBOURS = 3000  # One regression takes so many texts, since its cost is cubic.


def plain_teacher(context: Context, model: Params) -> Teacher:
    """The last layer as it is."""
    return Teacher(lambda texts: context.full_pass(model, texts).logits[:, -1], rounds=0)


def corrected_teacher(context: Context, model: Params) -> Teacher:
    """It labels texts together, since it learns from their words and their share of each class."""
    on_validation = context.full_pass(model, context.validation).logits

    def soft_labels(texts: Texts) -> np.ndarray:
        on_target = context.full_pass(model, texts).logits
        return corrected_logits(context, on_validation, on_target, texts.tokens)

    return Teacher(soft_labels)


def corrected_logits(
    context: Context, on_validation: np.ndarray, on_target: np.ndarray, tokens: Tokens
) -> np.ndarray:
    """[target texts, classes], from the unadapted model's logits [texts, layers, classes]."""
    validation, target = (
        deep_logits(x, context.classifier.early_exits) for x in (on_validation, on_target)
    )
    labels, weighting = context.validation.labels, context.settings.train.class_weights
    answers = on_target[:, -1].argmax(-1)
    steps = corrections(validation, labels, target, answers, tokens, weighting)
    return [*steps.values()][-1]


def corrections(
    validation: np.ndarray,
    labels: np.ndarray,
    target: np.ndarray,
    answers: np.ndarray,
    tokens: Tokens,
    weighting: str,
) -> dict[str, np.ndarray]:
    """The target's logits after each step, in order. `answers` are the unadapted model's."""
    classes = target.shape[1]
    weights = class_weights(labels, classes, weighting)[labels]
    scale, biases = fit_temperature(validation, labels, weights)
    steps = {"calibrated": scale * target + biases}
    steps["words"] = with_word_evidence(steps["calibrated"], tokens)
    # Balanced classes count the same whatever their priors. Among more than two, label shift
    # could not be told from the model mistaking one class for another.
    if weighting != "balanced" and classes == 2:
        counts = np.maximum(np.bincount(labels, minlength=classes), 1)
        margins = np.diff(steps["words"])[:, 0]
        shift = cautious_shift(margins, counts[1] / counts.sum(), answers.mean())
        steps["shares"] = steps["words"] + [0, shift]
    return steps


def deep_logits(logits: np.ndarray, early_exits: bool) -> np.ndarray:
    """From [texts, layers, classes], the mean of the deeper half of the trained exits."""
    return logits[:, logits.shape[1] // 2 if early_exits else -1 :].mean(1, dtype=np.float64)


def with_word_evidence(logits: np.ndarray, tokens: Tokens) -> np.ndarray:
    """Adds what the answers to the other texts say of each text's words.

    Words that only the target uses then count. Each class keeps its mean logit and all keep
    their spread, so that the model is no more biased or confident than before.
    """
    mean = logits.mean(0)
    centred = logits - mean - (logits - mean).mean(1, keepdims=True)
    evidence, groups = np.empty_like(centred), -(-len(tokens) // _MOST_NEIGHBOURS)
    for first in range(groups):  # Interleaved, since files are often sorted by class.
        rows = np.arange(first, len(tokens), groups)
        evidence[rows] = left_out_predictions(_similarities(tokens.subset(rows)), centred[rows])
    both = centred + evidence - evidence.mean(0)
    return mean + both * centred.std() / max(both.std(), 1e-12)


def left_out_predictions(similarities: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each row, kernel ridge regression on all the others, in closed form."""
    inverse = np.linalg.inv(similarities + np.eye(len(values)))
    return values - inverse @ values / inverse.diagonal()[:, None]


def _similarities(tokens: Tokens) -> np.ndarray:
    """The cosines of the texts' TF-IDF vectors, over tokens and pairs of tokens."""
    from sklearn.feature_extraction.text import TfidfVectorizer  # Slow to import.

    def terms(ids: np.ndarray) -> list[Any]:
        return [*((x,) for x in ids.tolist()), *itertools.pairwise(ids.tolist())]

    texts = [tokens[index] for index in range(len(tokens))]
    try:
        vectors = TfidfVectorizer(analyzer=terms, sublinear_tf=True, min_df=2).fit_transform(texts)
    except ValueError:  # No term occurs in two texts.
        return np.zeros((len(texts), len(texts)))
    return np.asarray((vectors @ vectors.T).toarray())
