"""Weighs each word by how far deleting it lowers the answer's log-odds, at the exit that answered.

A linear head on a mean splits exactly into a term for each token, but deep states mix their
neighbours, so such terms need not say what the answer rests on. Deletion does, for any model.
"""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dadee_jax.data.examples import Text
from dadee_jax.data.label_space import LabelSpace
from dadee_jax.data.tokens import TextTokenizer, Tokens

# Scripts without spaces: Thai to Myanmar, Khmer, kana and Han. Each of their characters is a word.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")
# A deletion costs a pass through the layers. So a text with more different words than this first
# loses them in groups, and only the weightiest groups then lose them one at a time.
_MOST_DELETIONS = 64
_MOST_CHEAP_DELETIONS = 512  # Where no layer runs.
_GROUPS = 32
_WORDS_SHOWN = 5
_LEAST_PROBABILITY = 1e-30

Explanation = list[tuple[str, float]]  # Each word with its weight, in the text's order.


class Answer(NamedTuple):
    """What is to be explained."""

    text: Text
    domain: int
    chosen: np.ndarray  # The class, or a row of 0 and 1 for several labels.
    exit: int  # Counted from the model's first.
    runs_layers: bool  # False for exit 0 of a frozen model, where a deletion costs next to nothing.


def explain(
    answer: Answer,
    tokenizer: TextTokenizer,
    label_space: LabelSpace,
    probabilities_at: Callable[[Tokens, int], np.ndarray],
) -> Explanation:
    """All occurrences of a word go together and have one weight. A word that is not read has 0."""
    words, word_ids, tokens, token_words = _words_and_tokens(answer.text, tokenizer)
    read = np.unique(token_words[token_words >= 0])

    def effects(groups: Sequence[np.ndarray]) -> np.ndarray:
        """[groups]: how far the log-odds fall without each group of words."""
        whole = np.ones(len(token_words), bool)
        kept = np.array([whole, *(~np.isin(token_words, group) for group in groups)])
        probabilities = probabilities_at(_variants(tokens, kept, answer.domain), answer.exit)
        log_odds = _log_odds(probabilities, answer.chosen, label_space)
        return np.asarray(log_odds[0] - log_odds[1:])

    weights, singly = np.zeros(word_ids.max(initial=0) + 1), read
    most_singly = _MOST_DELETIONS if answer.runs_layers else _MOST_CHEAP_DELETIONS
    if len(read) > most_singly:
        groups = np.array_split(read, _GROUPS)
        by_group = effects(groups)
        for group, effect in zip(groups, by_group, strict=True):
            weights[group] = effect / len(group)
        weightiest = np.argsort(-np.abs(by_group))[: max(1, most_singly // len(groups[0]))]
        singly = np.concatenate([groups[index] for index in weightiest])
    weights[singly] = effects([*singly[:, None]])
    return [*zip(words, weights[word_ids].tolist(), strict=True)]


def because(explanation: Explanation) -> str:
    """The few words that spoke most for the answer, the weightiest first."""
    ranked = sorted(explanation, key=lambda pair: -pair[1])
    distinct = {word.casefold(): word for word, weight in ranked if weight > 0}
    return " ".join([*distinct.values()][:_WORDS_SHOWN])


def _words_and_tokens(
    text: Text, tokenizer: TextTokenizer
) -> tuple[list[str], np.ndarray, Tokens, np.ndarray]:
    """The words, an id [words] that repeats share, the tokens, and each token's word's id or -1."""
    sides = (text,) if isinstance(text, str) else text
    found = [(side, word) for side, own in enumerate(sides) for word in _WORD.finditer(own)]
    ids: dict[tuple[int, str], int] = {}
    word_ids = [ids.setdefault((side, word[0].casefold()), len(ids)) for side, word in found]
    by_character = [np.full(len(own), -1) for own in sides]
    for (side, word), word_id in zip(found, word_ids, strict=True):
        by_character[side][word.start() : word.end()] = word_id

    tokens, places = tokenizer.located(text)
    token_words = [-1 if place is None else by_character[place[0]][place[1]] for place in places]
    return [word[0] for _, word in found], np.array(word_ids, int), tokens, np.array(token_words)


def _variants(tokens: Tokens, kept: np.ndarray, domain: int) -> Tokens:
    """One text's copies, each with only the tokens that its row of `kept` [copies, tokens] has."""
    lengths = kept.sum(1, dtype=np.int32)
    return Tokens(
        ids=np.broadcast_to(tokens[0], kept.shape)[kept],
        starts=np.cumsum(lengths, dtype=np.int64) - lengths,
        lengths=lengths,
        second_starts=kept[:, : tokens.second_starts[0]].sum(1, dtype=np.int32),
        truncated=np.zeros(len(kept), bool),
        domains=np.full(len(kept), domain, np.int32),
        chunking=tokens.chunking,
    )


def _log_odds(probabilities: np.ndarray, chosen: np.ndarray, label_space: LabelSpace) -> np.ndarray:
    """[copies]: of the chosen answer, where the first copy is the whole text.

    With several labels it is the sum over those that were given. If none was, it is the log-odds
    against the label that came nearest.
    """
    by_question = label_space.as_questions(probabilities.astype(float))
    options = label_space.chosen_options(chosen[None])[0]  # [questions]
    is_chosen = np.arange(by_question.shape[-1]) == options[:, None]  # [questions, options]
    for_it, against = (
        (by_question * mask).sum(-1).clip(_LEAST_PROBABILITY) for mask in (is_chosen, ~is_chosen)
    )
    log_odds = np.log(for_it / against)  # [copies, questions]
    given = np.flatnonzero(options > 0)
    return np.asarray(log_odds[:, given if len(given) else [log_odds[0].argmin()]].sum(1))
