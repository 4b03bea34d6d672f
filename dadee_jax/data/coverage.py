"""How much of a text a tokenizer cannot read."""

import collections
from collections.abc import Iterable

from tokenizers import Tokenizer

_CHARACTERS_READ = 1000  # Of each text.
_FIRST_SYLLABIC = "\u2e80"  # From here on, a character is a syllable or a word, not a letter.


def unreadable_shares(
    tokenizer: Tokenizer, unknown_id: int | None, texts: Iterable[str]
) -> tuple[float, float]:
    """Of the letters: those in unknown tokens, and those or in foreign words that are spelt out."""
    lost = unreadable = letters = 0
    for text in (text[:_CHARACTERS_READ] for text in texts):
        encoding = tokenizer.encode(text, add_special_tokens=False)
        words = collections.defaultdict(list)
        for number, token, span in zip(
            encoding.word_ids, encoding.ids, encoding.offsets, strict=True
        ):
            words[number].append((token, *span))
        for pieces in words.values():
            word = text[pieces[0][1] : pieces[-1][2]].strip()
            unknown = "".join(
                text[start:end] for token, start, end in pieces if token == unknown_id
            )
            lost += sum(map(str.isalpha, unknown))
            unreadable += sum(map(str.isalpha, word if _is_spelt(word, len(pieces)) else unknown))
        letters += sum(map(str.isalpha, text))
    return lost / max(letters, 1), unreadable / max(letters, 1)


def _is_spelt(word: str, tokens: int) -> bool:
    if word.isascii() or len(word) < 2:
        return False
    return tokens > 1.5 * len(word) if max(word) >= _FIRST_SYLLABIC else tokens >= 0.8 * len(word)
