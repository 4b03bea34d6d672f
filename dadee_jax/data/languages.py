"""Which languages a file is written in, and which a tokenizer was made for."""

import collections
import functools
from collections.abc import Iterable
from typing import Any

from tokenizers import Tokenizer

_CHARACTERS_READ = 1000  # Only the start of each text is read.
_CONFIDENT = 0.9
_LEAST_SHARE, _FEWEST_TEXTS = 0.1, 3  # A language counts from here, among the confident answers.
_MULTILINGUAL_TOKENS = 100_000  # No vocabulary for a single language is this large.


def languages_of(texts: Iterable[str]) -> list[str]:
    """Their two-letter codes, commonest first. Short texts often leave no confident answer."""
    answers = (_identifier().classify(text[:_CHARACTERS_READ]) for text in texts)
    counts = collections.Counter(code for code, chance in answers if chance >= _CONFIDENT)
    fewest = max(_FEWEST_TEXTS, _LEAST_SHARE * counts.total())
    return [code for code, count in counts.most_common() if count >= fewest]


def vocabulary_language(tokenizer: Tokenizer) -> str | None:
    """None if it has many, or none that can be told."""
    if (size := tokenizer.get_vocab_size()) >= _MULTILINGUAL_TOKENS:
        return None
    common_words = tokenizer.decode_batch([[token] for token in range(size // 10, size // 5)])
    code, chance = _identifier().classify(" ".join(common_words))
    return code if chance >= _CONFIDENT else None


@functools.cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier  # Slow to load.

    identifier = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
    # The others are mostly dialects, which informal text is mistaken for.
    identifier.set_languages([code for code in identifier.nb_classes if len(code) == 2])
    return identifier
