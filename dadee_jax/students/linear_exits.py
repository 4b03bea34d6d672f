"""Fits one domain's exits on a frozen encoder to a teacher's logits, by ridge regression.

Logits say more than answers do, so few texts are enough. Every fit also gives *left-out* logits:
each text's, from the same fit without that text. The weights, as in `exits/heads.py`, are:

ngrams/kernel   [n-grams, classes]: exit 0
ngrams/onward   [layers, classes, classes]: how each later exit reads exit 0's logits
exits           each layer's kernel [size, classes] and bias, on its own features
carry           [layers, size, classes]: what each earlier layer's features add to the last exit
"""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np
from scipy.special import softmax

from dadee_jax.base.progress import tracked
from dadee_jax.data.families import families
from dadee_jax.data.label_space import LabelSpace
from dadee_jax.exits.ngrams import Vocabulary
from dadee_jax.models.classifier import Params
from dadee_jax.training.regression import (
    RidgeFit,
    Views,
    dense_ridge,
    deviation,
    fit_scaling,
    folds_of,
    sparse_ridge,
)
from dadee_jax.training.texts import Texts


@dataclasses.dataclass(frozen=True)
class ExitsRecipe:
    ngram_penalty: float = 0.3
    feature_penalty: float = 50.0  # For a middle exit, on features of unit deviation.
    # A middle exit reads exit 0's logits at this scale, so that the penalty spares them.
    first_logits_scale: float = 10.0
    # For the last exit, and for each text. The least lets that exit copy a linear teacher.
    last_penalties: tuple[float, ...] = (1e-6, 1e-4, 1e-3)
    # The word network is used only if it removes this share of the n-grams' squared error.
    least_network_gain: float = 0.1
    # The blend and the temperatures are fitted on the domain's own texts, if it has this number,
    # and else on source and borrowed texts too.
    fewest_own_texts: int = 100
    # Whether to fit each early exit's two temperatures. See `_with_temperatures`.
    matches_probabilities: bool = True
    estimates_agreement: bool = True


class Examples(NamedTuple):
    """One domain's part of a lesson."""

    texts: Texts
    logits: np.ndarray  # [texts, classes], centred.
    weights: np.ndarray  # [texts]
    is_own: np.ndarray  # [texts]: the texts like those that the domain will be asked about.
    is_held_out: np.ndarray  # [texts]: only the last exit learns these, so they can calibrate.
    network_logits: np.ndarray | None = None  # [texts, classes], from networks that never saw them.

    @property
    def early_weights(self) -> np.ndarray:
        return self.weights * ~self.is_held_out


class Exits(NamedTuple):
    params: Params
    left_out: np.ndarray  # [texts, exits, classes]: each text's logits from fits without it.
    inverse_temperatures: np.ndarray  # [exits], for `ExitPolicy`.


def fit_exits(
    examples: Examples,
    start: Params,
    views: Views,
    label_space: LabelSpace,
    recipe: ExitsRecipe,
) -> Exits:
    """Each regression fits a change to the weights `start`, so its penalty pulls towards those."""
    params = jax.tree.map(np.array, start)  # A copy, which the fits change in place.
    is_own = examples.is_own & ~examples.is_held_out
    # [texts]: those on which the blend and the temperatures are fitted.
    is_counted = is_own if is_own.sum() >= recipe.fewest_own_texts else ~examples.is_held_out

    first = _fit_first_exit(params, examples, is_counted, recipe)
    num_layers = len(params["exits"])
    middle = [
        _fit_middle_exit(params, layer, examples, first, recipe)
        for layer in tracked(range(num_layers - 1), "fitting an exit", "layer")
    ]
    last = _fit_last_exit(params, examples, first, views, recipe)
    left_out = np.stack([first, *middle, last], axis=1)
    return _with_temperatures(params, left_out, is_counted, label_space, recipe)


def blank_exits(vocabulary: Vocabulary, num_layers: int, size: int, classes: int) -> Params:
    def zeros(*shape: int) -> np.ndarray:
        return np.zeros((*shape, classes), np.float32)

    ngrams = {
        "kernel": zeros(len(vocabulary.idf)),
        "bias": zeros(),
        "onward": zeros(num_layers, classes),
    }
    layers = {f"layers_{i}": {"kernel": zeros(size), "bias": zeros()} for i in range(num_layers)}
    return {
        "ngrams": vocabulary.arrays() | ngrams,
        "exits": layers,
        "carry": zeros(num_layers, size),
    }


def add_to_last_exit(params: Params, kernels: np.ndarray, bias: np.ndarray) -> None:
    """Adds a head on every layer's features, with `kernels` [layers, size, classes], in place."""
    last = params["exits"][f"layers_{len(kernels) - 1}"]
    last["kernel"] += kernels[-1]
    last["bias"] += bias
    params["carry"][:-1] += kernels[:-1]


def _fit_first_exit(
    params: Params, examples: Examples, is_counted: np.ndarray, recipe: ExitsRecipe
) -> np.ndarray:
    """Fits the n-grams, and blends in any word network. Returns the left-out logits."""
    head = params["ngrams"]
    vectors = Vocabulary.from_arrays(head).vectors(examples.texts.tokens)
    current = vectors @ head["kernel"] + head["bias"]  # The logits that the fit is to correct.
    folds = folds_of(families(examples.texts.tokens))
    fit = sparse_ridge(
        vectors, examples.logits - current, examples.early_weights, folds, recipe.ngram_penalty
    )
    head["kernel"] += fit.head.kernel
    head["bias"] += fit.head.bias
    ngram_logits = current + fit.left_out
    logits, wanted = ngram_logits, examples.logits[is_counted]
    if (network_logits := examples.network_logits) is not None:
        ngram_weight, network_weight = _blend(
            ngram_logits[is_counted], network_logits[is_counted], wanted, recipe.least_network_gain
        )
        head["kernel"] *= ngram_weight
        head["bias"] *= ngram_weight
        head["network_weight"] = np.array([network_weight], np.float32)
        logits = ngram_weight * ngram_logits + network_weight * network_logits

    # The source's texts pull the mean towards their own, so the counted texts set the bias.
    offset = (wanted - logits[is_counted]).mean(0)
    head["bias"] += offset
    return np.asarray(logits + offset)


def _blend(
    ngram_logits: np.ndarray, network_logits: np.ndarray, wanted: np.ndarray, least_gain: float
) -> tuple[float, float]:
    """The weights of the n-grams and of the word network, by least squares.

    The network gets none unless it removes the share `least_gain` of the n-grams' squared error.
    """
    both = np.stack([ngram_logits, network_logits], -1)  # [texts, classes, 2]
    inputs, values = (both - both.mean(0)).reshape(-1, 2), (wanted - wanted.mean(0)).ravel()

    def least_squares(columns: np.ndarray) -> tuple[np.ndarray, float]:
        weights = np.linalg.lstsq(columns, values)[0]
        return weights, np.square(columns @ weights - values).sum()

    weights, error = least_squares(inputs)
    _, error_of_ngrams = least_squares(inputs[:, :1])
    if error >= (1 - least_gain) * error_of_ngrams:
        return 1, 0
    return float(weights[0]), float(weights[1])


def _fit_middle_exit(
    params: Params, layer: int, examples: Examples, first_logits: np.ndarray, recipe: ExitsRecipe
) -> np.ndarray:
    """Fits an exit on the first chunk's features and exit 0's logits. Returns left-out logits."""
    head, onward = params["exits"][f"layers_{layer}"], params["ngrams"]["onward"][layer]
    features = examples.texts.first_features(layer).astype(np.float32)
    size, classes = head["kernel"].shape
    current = features @ head["kernel"] + head["bias"] + first_logits @ onward

    scales = np.repeat(
        np.array([1 / deviation(features), recipe.first_logits_scale], np.float32), [size, classes]
    )
    inputs = np.c_[features, first_logits] * scales
    fit = dense_ridge(
        inputs, examples.logits - current, examples.early_weights, recipe.feature_penalty
    )
    of_features, of_first_logits = np.split(scales[:, None] * fit.head.kernel, [size])
    head["kernel"] += of_features
    head["bias"] += fit.head.bias
    onward += of_first_logits
    return current + fit.left_out


def _fit_last_exit(
    params: Params, examples: Examples, first_logits: np.ndarray, views: Views, recipe: ExitsRecipe
) -> np.ndarray:
    """Fits the last exit on the inputs of a linear teacher. Returns the left-out logits."""
    texts, last = examples.texts, len(params["exits"]) - 1
    head = params["exits"][f"layers_{last}"]
    current = texts.features(last).astype(np.float32) @ head["kernel"] + head["bias"]
    current += first_logits @ params["ngrams"]["onward"][last]
    for layer in np.flatnonzero(params["carry"].any((1, 2))):
        current += texts.features(layer).astype(np.float32) @ params["carry"][layer]

    fit = _best_ridge(views(texts), examples.logits - current, examples.weights, recipe)
    add_to_last_exit(params, *views.by_layer(fit.head))
    return np.asarray(current + fit.left_out)


def _best_ridge(
    inputs: np.ndarray, values: np.ndarray, weights: np.ndarray, recipe: ExitsRecipe
) -> RidgeFit:
    """Raises the penalty for as long as that lowers the leave-one-out error."""

    def error(fit: RidgeFit) -> float:
        return float(weights @ np.square(fit.left_out - values).sum(1))

    fits = (dense_ridge(inputs, values, weights, x * weights.sum()) for x in recipe.last_penalties)
    best = next(fits)
    for fit in fits:
        if error(fit) >= error(best):
            break
        best = fit
    return best


def _with_temperatures(
    params: Params,
    left_out: np.ndarray,
    is_counted: np.ndarray,
    label_space: LabelSpace,
    recipe: ExitsRecipe,
) -> Exits:
    """Fits two inverse temperatures for each early exit, on the counted texts' left-out logits.

    Under the first, which goes into the weights, an exit's probabilities estimate the last exit's.
    Under the second, its confidence is its chance of agreeing with the last exit's answer.
    """
    by_question = label_space.logits_as_questions(left_out[is_counted].swapaxes(0, 1))
    num_exits, _, _, num_options = by_question.shape  # [exits, texts, questions, options]
    *early, last = by_question.reshape(num_exits, -1, num_options)

    def inverse_temperatures(labels: np.ndarray) -> np.ndarray:
        """[exits]. The last exit's is 1."""
        return np.array(
            [*(fit_scaling(x, labels).inverse_temperature for x in early), 1], np.float32
        )

    for_probabilities = inverse_temperatures(softmax(last, axis=1))
    if not recipe.matches_probabilities:
        for_probabilities[:] = 1
    for_agreement = (
        inverse_temperatures(last.argmax(1)) if recipe.estimates_agreement else for_probabilities
    )

    heads = [params["ngrams"], *(params["exits"][f"layers_{i}"] for i in range(len(early)))]
    for head, scale in zip(heads, for_probabilities, strict=True):
        for name in head.keys() & {"kernel", "bias", "network_weight"}:
            head[name] *= scale
    # A later exit reads exit 0's logits, which now have another scale too.
    params["ngrams"]["onward"] *= for_probabilities[1:, None, None] / for_probabilities[0]
    return Exits(params, left_out * for_probabilities[:, None], for_agreement / for_probabilities)
