"""Exits on a frozen encoder that learn a teacher's logits by ridge regression.

Logits say more than answers do, so few texts are enough. `exits/heads.py` describes the weights.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import softmax

from dadee_jax.base.progress import tracked
from dadee_jax.data.splits import evenly_spaced
from dadee_jax.engine.devices import to_host
from dadee_jax.evaluation.answers import choice_logits
from dadee_jax.exits.ngrams import MOST_NGRAMS, Vocabulary
from dadee_jax.models.classifier import Params
from dadee_jax.students.word_network import FEWEST_TEXTS, Learnt, learn_network
from dadee_jax.training.context import Context
from dadee_jax.training.method import Teacher, Trained
from dadee_jax.training.regression import (
    Views,
    dense_ridge,
    deviation,
    fit_temperature,
    sparse_ridge,
)
from dadee_jax.training.texts import Texts
from dadee_jax.tree.related import nearest_rows

_NGRAM_PENALTY, _FEATURE_PENALTY = 0.3, 50.0
_LAST_PENALTIES = (1e-6, 1e-4, 1e-3)  # For each text. The least lets it copy a linear teacher.
_OTHERS_WEIGHT = 0.5  # A text of the source or of another domain weighs this, and an own text 1.
_NGRAM_GAIN = 10.0  # Exit 0's logits are scaled by this as an input, so the penalty spares them.
_FEWEST_FOR_TEMPERATURE = 100  # With fewer texts of its own, a domain counts the others too.
_NETWORK_GAIN = 0.1  # The word network must take away this share of the n-grams' squared error.
_BORROWED = 3000  # A domain's exits also learn from so many texts of related domains.
_NGRAM_WEIGHTS, _FEWEST_NGRAMS = 4_000_000, 5000  # The first limits all domains' together.


class Exits(NamedTuple):
    """One domain's exits. An exit's probabilities estimate the last exit's."""

    params: Params
    left_out: np.ndarray  # [texts, exits, classes]: each text's logits from fits without it.
    sharpness: np.ndarray  # [exits], for `ExitPolicy`.


def ridge_student(
    context: Context, model: Params, teacher: Teacher, *_: Any, tries_network: bool = True
) -> Trained:
    """A teacher can label any text, so each domain also learns from the nearest other domains."""
    source, target = context.source, context.target.joined(context.target_labelled)
    domains, related = np.r_[source.domains, target.domains], context.paths @ context.paths.T
    limit = _NGRAM_WEIGHTS // (len(related) * context.classifier.num_classes)
    vocabulary = Vocabulary.of(
        source.tokens, target.tokens, limit=np.clip(limit, _FEWEST_NGRAMS, MOST_NGRAMS)
    )
    layers, each = context.classifier.architecture.num_layers, []
    views, known = Views.of(source if len(source) else target, layers), len(context.target_labelled)
    left_out: dict[int, np.ndarray] = {}
    is_multi, learnt = context.classifier.multi_label, None
    if tries_network and len(domains) >= FEWEST_TEXTS:
        learnt = _word_network(context, source, target, teacher, views, model["encoder"])
    for domain, closeness in enumerate(tracked(related[:, domains], "fitting exits", "domain")):
        rows = nearest_rows(closeness, np.sum(domains == domain) + _BORROWED)
        of_source, of_target = np.split(rows, [np.searchsorted(rows, len(source))])
        texts = source.take(of_source).joined(target.take(of_target - len(source)))
        own = domains[rows] == domain
        if own[len(of_source) :].any():  # It is to serve its target texts, if it has any.
            own[: len(of_source)] = False
        logits = teacher.soft_labels(texts.in_domain(domain))
        of_network = learnt.left_out[rows] if learnt else None
        exits = fit_exits(texts, logits, own, vocabulary, views, is_multi, of_network)
        each.append(exits.params | {"sharpness": exits.sharpness})
        # Unlabelled target texts calibrate too, by what the exits would say without each.
        places = np.flatnonzero(own & (rows >= len(source)) & (rows < len(domains) - known))
        places = places[evenly_spaced(len(places), context.settings.exit.max_calibration_examples)]
        left_out |= dict(zip(rows[places] - len(source), exits.left_out[places], strict=True))
    heads = each[0] if len(each) == 1 else over_domains(lambda *x: np.stack(x), *each)
    if kept := sorted(left_out):
        heads["left_out"] = {
            "rows": np.array(kept, np.int32),
            "logits": np.stack([left_out[x] for x in kept]),
        }
    summary = {**teacher.facts, **dict.fromkeys(("steps", "chosen_step"), teacher.rounds)}
    if learnt:
        is_used = bool(heads["ngrams"]["say"].any())
        heads |= {"network": learnt.network} if is_used else {}
        summary["word_network"] = {"is_used": is_used, "overfitting": learnt.overfitting}
    return Trained({"encoder": model["encoder"], **context.devices.put_state(heads)}, summary)


def _word_network(
    context: Context, source: Texts, target: Texts, teacher: Teacher, views: Views, encoder: Params
) -> Learnt:
    """All domains share it, and it learns each text's logits in that text's own domain."""
    texts, words = source.joined(target), to_host(encoder["embeddings"]["words"])
    logits = _centred(teacher.soft_labels(texts), context.classifier.multi_label)
    weights = np.repeat(np.array([_OTHERS_WEIGHT, 1], "f4"), [len(source), len(target)])
    return learn_network(texts, logits, weights, views, words, context.settings.seed)


def _centred(logits: np.ndarray, multi_label: bool) -> np.ndarray:
    return logits if multi_label else logits - logits.mean(1, keepdims=True)


def fit_exits(
    texts: Texts,
    logits: np.ndarray,
    own: np.ndarray,
    vocabulary: Vocabulary,
    views: Views,
    multi_label: bool,
    of_network: np.ndarray | None = None,
    start: Params | None = None,
) -> Exits:
    """The exits are for the `own` texts. Penalties pull them towards `start`, or towards zero.

    `of_network` has each text's logits from a word network that never saw it.
    """
    logits, rows = _centred(logits, multi_label), own | (own.sum() < _FEWEST_FOR_TEMPERATURE)
    weights = np.where(own, 1, _OTHERS_WEIGHT).astype(np.float32)
    (_, layers), size, classes = views.weights.shape, len(views.centre) // 2, logits.shape[1]
    params = jax.tree.map(np.array, start or _zeros(vocabulary, layers, size, classes))
    ngrams, vectors = params["ngrams"], vocabulary.vectors(texts.tokens)
    known = vectors @ ngrams["kernel"] + ngrams["bias"]
    change, left_out = sparse_ridge(vectors, logits - known, weights, _NGRAM_PENALTY)
    ngrams["kernel"] += change.kernel
    ngrams["bias"] += change.bias
    first = known + left_out
    if of_network is not None:
        share, say, shift = _blend(first[rows], of_network[rows], logits[rows])
        ngrams["kernel"] *= share
        ngrams |= {"bias": share * ngrams["bias"] + shift, "say": np.array([say], np.float32)}
        first = share * first + say * of_network + shift
    found, carried = [first], 0
    for layer in tracked(range(layers), "fitting an exit", "layer"):
        head, onward = params["exits"][f"layers_{layer}"], ngrams["onward"][layer]
        features = texts.features(layer).astype(np.float32)
        known = features @ head["kernel"] + head["bias"] + first @ onward
        carried += features @ params["carry"][layer]
        if layer < layers - 1:
            scales = np.array([1 / deviation(features)] * size + [_NGRAM_GAIN] * classes, "f4")
            inputs = np.c_[features, first] * scales
            change, left_out = dense_ridge(inputs, logits - known, weights, _FEATURE_PENALTY)
            kernel, of_first = np.split(scales[:, None] * change.kernel, [size])
            bias, onward[...] = change.bias, onward + of_first
        else:  # The last exit reads the deeper half of the layers.
            known += carried
            change, left_out = _best_ridge(views(texts), logits - known, weights)
            kernels, bias = views.by_layer(change)
            kernel, params["carry"][:-1] = kernels[-1], params["carry"][:-1] + kernels[:-1]
        head["kernel"] += kernel
        head["bias"] += bias
        found.append(known + left_out)
    return _tempered(params, np.stack(found, 1), rows, multi_label)


def _blend(of_ngrams: np.ndarray, of_network: np.ndarray, logits: np.ndarray) -> tuple[Any, ...]:
    """The weights of the two and a bias, by least squares. A network that gains little gets 0."""
    both = np.stack([of_ngrams, of_network], -1)
    inputs, values = (both - both.mean(0)).reshape(-1, 2), (logits - logits.mean(0)).ravel()
    (weights, *_), (alone, *_) = (np.linalg.lstsq(x, values) for x in (inputs, inputs[:, :1]))
    after, before = (np.square(x - values).sum() for x in (inputs @ weights, inputs[:, :1] @ alone))
    if after >= (1 - _NETWORK_GAIN) * before:
        return 1, 0, 0
    return *weights.astype(np.float32), (logits - both @ weights).mean(0).astype(np.float32)


def _tempered(params: Params, left_out: np.ndarray, rows: np.ndarray, multi_label: bool) -> Exits:
    """Fits two inverse temperatures for each early exit, on the left-out logits of those rows.

    Under the first, which goes into the weights, it estimates the last exit's probabilities. Under
    the second, its confidence is its chance of agreeing with the last exit's answer.
    """
    options = choice_logits(left_out[rows].swapaxes(0, 1), multi_label)
    *early, last = options.reshape(len(options), -1, options.shape[-1])
    scales, sharp = (
        np.array([*(fit_temperature(x, labels)[0] for x in early), 1], np.float32)
        for labels in (softmax(last, axis=1), last.argmax(1))
    )
    heads = params["ngrams"], *(params["exits"][f"layers_{i}"] for i in range(len(early)))
    for head, scale in zip(heads, scales, strict=True):
        for name in head.keys() & {"kernel", "bias", "say"}:
            head[name] *= scale
    params["ngrams"]["onward"] *= scales[1:, None, None] / scales[0]
    return Exits(params, left_out * scales[:, None], sharp / scales)


def over_domains(function: Callable[..., np.ndarray], *heads: Params) -> Params:
    """Applies it to all the exits' weights but the vocabulary, which the domains share."""
    return jax.tree.map_with_path(
        lambda path, *x: x[0] if path[-1].key in ("tokens", "idf") else function(*x), *heads
    )


def _best_ridge(inputs: np.ndarray, values: np.ndarray, weights: np.ndarray) -> Any:
    """Raises the penalty for as long as that lowers the leave-one-out error."""
    best, least = None, np.inf
    for penalty in _LAST_PENALTIES:
        found = dense_ridge(inputs, values, weights, penalty * weights.sum())
        if (error := weights @ np.square(found[1] - values).sum(1)) >= least:
            break
        best, least = found, error
    return best


def _zeros(vocabulary: Vocabulary, layers: int, size: int, classes: int) -> Params:
    def zeros(*shape: int) -> np.ndarray:
        return np.zeros((*shape, classes), np.float32)

    ngrams = {"kernel": zeros(len(vocabulary.idf)), "bias": zeros()}
    return {
        "ngrams": vocabulary.arrays() | ngrams | {"onward": zeros(layers, classes)},
        "exits": {f"layers_{i}": {"kernel": zeros(size), "bias": zeros()} for i in range(layers)},
        "carry": zeros(layers, size),
    }
