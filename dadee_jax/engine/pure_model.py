"""A whole classifier as one pure function, which JAX's transformations can take apart."""

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dadee_jax import migrate
from dadee_jax.base.errors import InputError
from dadee_jax.data.chunking import Chunking
from dadee_jax.data.packing import Packed, power_of_two
from dadee_jax.data.padded import PaddedTokens, padded
from dadee_jax.data.tokens import Tokens
from dadee_jax.engine.devices import Devices, precise_jit
from dadee_jax.engine.pure_chunks import PaddedChunks
from dadee_jax.engine.pure_first_exit import first_exit_logits
from dadee_jax.exits.heads import exit_logits, feature_logits
from dadee_jax.models.classifier import Classifier, Params
from dadee_jax.models.layers import INSPECTED
from dadee_jax.models.pooling import one_text_a_row

_VOCABULARY = ("tokens", "idf")  # Exit 0's list of n-grams, which is counted and not learnt.
_NARROWEST = 32


class Activations(NamedTuple):
    """All in float32. States and attention weights are zero at padding."""

    logits: Array  # [exits, texts, classes]
    features: Array  # [layers, texts, size]: each layer's, pooled over the whole text.
    hidden_states: Array  # [layers + 1, texts, width, size]: the embeddings, then each layer.
    attentions: Array | None  # [layers, texts, heads, queries, keys]


class PureModel:
    """The predictor's `Inspector`."""

    def __init__(
        self, classifier: Classifier, stored: Params, chunking: Chunking | None = None
    ) -> None:
        self._classifier, self._chunking = classifier, chunking
        with jax.ensure_compile_time_eval():  # The first use may be inside a caller's jit.
            self._learnt = jax.tree.map(jnp.asarray, stored)
        ngrams = self._learnt.get("ngrams", {})
        self._vocabulary = {name: ngrams.pop(name) for name in _VOCABULARY if name in ngrams}

    @property
    def params(self) -> Params:
        """New dicts each time, so that a caller's edits never reach the model."""
        return jax.tree.map(lambda weights: weights, self._learnt)

    def apply(self, params: Params, tokens: PaddedTokens, attentions: bool) -> Activations:
        _check_tokens(tokens)
        program = _compiled(self._classifier, self._chunking, attentions)
        return program(self._completed(params), tokens)

    def logits_and_embeddings(self, tokens: Tokens) -> tuple[np.ndarray, np.ndarray]:
        """[texts, exits, classes] and [texts, size], from batches of a few fixed shapes."""
        classifier, params = self._classifier, self._completed(self._learnt)
        logits = np.empty((len(tokens), classifier.num_exits, classifier.num_classes), np.float32)
        embeddings = np.empty((len(tokens), classifier.architecture.hidden_size), np.float32)
        widths = np.array([max(_NARROWEST, power_of_two(length)) for length in tokens.lengths])
        for width in np.unique(widths).tolist():
            texts, size = np.flatnonzero(widths == width), Devices.local().rows_in_a_pass(width)
            for rows in np.split(texts, range(size, len(texts), size)):
                batch = padded(tokens.subset(np.resize(rows, size)), width)
                found = jax.device_get(
                    _compiled_for_texts(classifier, self._chunking)(params, batch)
                )
                logits[rows], embeddings[rows] = (values[: len(rows)] for values in found)
        return logits, embeddings

    def _completed(self, params: Params) -> Params:
        """In today's format, and with this model's list of n-grams unless `params` has its own."""
        needed = sorted(self._learnt.keys() - {"network"})
        if not isinstance(params, Mapping) or any(part not in params for part in needed):
            raise InputError(f"params must be a dict like model.params, with the keys {needed}.")
        params = migrate.weights(params)
        if self._vocabulary:
            params["ngrams"] = self._vocabulary | params["ngrams"]
        return params


def activations(
    classifier: Classifier,
    chunking: Chunking | None,
    attentions: bool,
    params: Params,
    tokens: PaddedTokens,
) -> Activations:
    """Any leading axes of `tokens` stand for "texts". Under `vmap` there may be none."""
    *texts, width = tokens.ids.shape
    flat = PaddedTokens(
        ids=tokens.ids.reshape(-1, width),
        mask=tokens.mask.reshape(-1, width).astype(bool),
        types=tokens.types.reshape(-1, width),
        domains=tokens.domains.reshape(-1),
    )
    encode = functools.partial(_encode, classifier, params["encoder"])
    if chunking and width > chunking.size:
        chunks = PaddedChunks.of(flat, chunking)
        states, by_chunk, weights = encode(one_text_a_row(*chunks.rows(flat)))
        states, weights = chunks.states(states, width), chunks.attentions(weights, width)
        first_features, features = chunks.pooled(by_chunk)
    else:
        states, features, weights = encode(one_text_a_row(flat.ids, flat.types, flat.mask))
        first_features = features
    found = Activations(
        logits=_logits(params, first_features, features, flat),
        features=features,
        hidden_states=jnp.where(flat.mask[:, :, None], states, 0),
        attentions=jnp.where(flat.mask[:, None, :, None], weights, 0) if attentions else None,
    )
    return jax.tree.map(
        lambda values: values.astype(jnp.float32).reshape(len(values), *texts, *values.shape[2:]),
        found,
    )


def _encode(classifier: Classifier, encoder: Params, batch: Packed) -> tuple[Array, Array, Array]:
    """The hidden states, the features and the attention weights, as `Activations` has them."""
    (states, features), collections = classifier.encoder.apply(
        {"params": encoder}, batch, method="inspect", mutable=INSPECTED
    )
    by_layer = [collections[INSPECTED][f"layers_{index}"] for index in range(len(features))]
    return states, features, jnp.stack(jax.tree.leaves(by_layer))


def _logits(params: Params, first_features: Array, features: Array, tokens: PaddedTokens) -> Array:
    if "ngrams" not in params:
        return exit_logits(params["exits"], features, tokens.domains)
    of_layers = feature_logits(params, first_features, features, tokens.domains)
    return first_exit_logits(params, tokens).at[1:].add(of_layers)


def _check_tokens(tokens: PaddedTokens) -> None:
    if not isinstance(tokens, PaddedTokens):
        raise InputError(f"apply takes what tokenize gives, not a {type(tokens).__name__}.")
    shape = np.shape(tokens.ids)
    for name, wanted in {"mask": shape, "types": shape, "domains": shape[:-1]}.items():
        if (found := np.shape(getattr(tokens, name))) != wanted:
            raise InputError(f"tokens.{name} has the shape {found}, and its ids need {wanted}.")


@functools.cache
def _compiled(
    classifier: Classifier, chunking: Chunking | None, attentions: bool
) -> Callable[..., Activations]:
    return precise_jit(functools.partial(activations, classifier, chunking, attentions))


@functools.cache
def _compiled_for_texts(
    classifier: Classifier, chunking: Chunking | None
) -> Callable[..., tuple[Array, Array]]:
    def logits_and_embeddings(params: Params, tokens: PaddedTokens) -> tuple[Array, Array]:
        found = activations(classifier, chunking, False, params, tokens)
        return found.logits.swapaxes(0, 1), found.features[-1]

    return precise_jit(logits_and_embeddings)
