"""Gathers what the descriptions and the weak labels say of a fit's target texts."""

import functools
import logging
from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from dadee_jax.data import splits
from dadee_jax.data.corpus import Corpus
from dadee_jax.data.weak_labels import Votes
from dadee_jax.engine.devices import Devices
from dadee_jax.settings import Settings
from dadee_jax.teachers.entailment import Entailment
from dadee_jax.training.regression import logit_scale

_log = logging.getLogger(__name__)
DESCRIPTIONS = "the descriptions"
_LIKELY = 4  # A text is tried against the sentences of so many classes.
_TOKENS_A_TEXT = 100  # If texts and their sentences are longer on average, fewer are read.

Embed = Callable[[list[str]], np.ndarray]  # It gives texts' vectors [texts, size].


def advice(
    settings: Settings, corpus: Corpus, embed: Embed, devices: Devices, logits: np.ndarray
) -> list[Votes]:
    """`logits` say what is known so far of each text of `corpus.target_parts`."""
    hashes = np.concatenate([part.hashes for part in corpus.target_parts])
    found = [votes.among(hashes) for votes in corpus.weak_labels]
    if corpus.descriptions:
        rows = _sample(settings, corpus, hashes)
        texts = _texts(corpus, np.sort(rows))[rows.argsort().argsort()].tolist()
        ask = functools.partial(zero_shot, settings, texts, corpus.descriptions, embed, devices)
        log_odds = ask(logits[rows])
        found.append(Votes(DESCRIPTIONS, rows[: len(log_odds)], softmax(log_odds, axis=1)))
    return found


def zero_shot(
    settings: Settings,
    texts: list[str],
    sentences: list[str],
    embed: Embed,
    devices: Devices,
    logits: np.ndarray,
) -> np.ndarray:
    """Log-odds [texts, classes] for as many of the first texts as the limit on tokens allows."""
    model = Entailment.load(settings.teacher.model, devices)
    likely = np.tile(np.arange(len(sentences)), (len(texts), 1))
    if len(sentences) > _LIKELY:
        of_texts, of_classes = (x - x.mean(0) for x in map(embed, (texts, sentences)))
        similarities = of_texts @ (of_classes.T / np.linalg.norm(of_classes, axis=1).clip(1e-6))
        merits = sum(x / logit_scale(x) for x in (similarities, logits))
        likely = np.argsort(-np.asarray(merits), kind="stable")[:, :_LIKELY]
    pairs = model.tokenize(
        (x, sentences[i]) for x, row in zip(texts, likely, strict=True) for i in row
    )
    costs = pairs.lengths.reshape(likely.shape).sum(1).cumsum()
    likely = likely[: max(1, np.sum(costs <= _TOKENS_A_TEXT * settings.teacher.max_examples))]
    _log.info("Trying the descriptions on %s texts.", f"{len(likely):,}")
    scored = model.log_odds(pairs.subset(np.arange(likely.size))).reshape(likely.shape)
    # A class that was not tried counts as the least likely that a sentence usually is.
    floor = np.minimum(scored.min(1, keepdims=True), np.median(scored.min(1)))
    log_odds = np.repeat(floor, len(sentences), 1).astype(float)
    np.put_along_axis(log_odds, likely, scored, 1)
    return log_odds


def _sample(settings: Settings, corpus: Corpus, hashes: np.ndarray) -> np.ndarray:
    """Unlabelled texts in a random order. Small domains get as many as large ones."""
    limit, seed = settings.teacher.max_examples, settings.seed
    domains = np.concatenate([x.domains_in(corpus.domain_names) for x in corpus.target_parts])
    rows = np.flatnonzero(~np.isin(hashes, corpus.few_labels.hashes if corpus.few_labels else ()))
    return splits.shuffled(splits.sample_by_turns(rows, hashes, domains, limit, seed), hashes, seed)


def _texts(corpus: Corpus, rows: np.ndarray) -> np.ndarray:
    """`rows` ascend. The two texts of a pair are joined."""
    found, first = [], 0
    for part in corpus.target_parts:
        own = rows[(rows >= first) & (rows < first + len(part.rows))] - first
        examples = part._replace(rows=part.rows[own]).examples()
        found += [" ".join(filter(None, x[:2])) for x in examples]
        first += len(part.rows)
    return np.array(found, object)
