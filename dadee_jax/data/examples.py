"""Every reader yields examples."""

import re
from typing import Any, NamedTuple

Text = str | tuple[str, str]
_BLANK = re.compile(r"[\s\u200b-\u200f\u2060\ufeff]*")


class Example(NamedTuple):
    text: str
    text_pair: str | None = None
    label: Any = None  # A name, or a tuple of them if a text can have several.

    @property
    def texts(self) -> Text:
        return self.text if self.text_pair is None else (self.text, self.text_pair)

    @property
    def shown(self) -> str:
        """As one string, for a table."""
        return self.text if self.text_pair is None else f"{self.text} | {self.text_pair}"


def valid_unicode(text: str) -> str:
    """Replaces lone surrogates, the halves of cut emoji, which no tokenizer accepts."""
    if text.isascii():
        return str(text)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def is_blank_text(text: Text) -> bool:
    """Whether it, or either part of a pair, holds nothing but spaces and invisible marks."""
    parts = [text] if isinstance(text, str) else text
    return any(_BLANK.fullmatch(part) for part in parts)


def characters(text: Text) -> int:
    return len(text) if isinstance(text, str) else sum(map(len, text))
