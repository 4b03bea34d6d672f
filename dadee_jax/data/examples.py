"""Every reader yields examples."""

from typing import NamedTuple

Text = str | tuple[str, str]


class Example(NamedTuple):
    text: str
    text_pair: str | None = None
    label: str | None = None

    @property
    def texts(self) -> Text:
        return self.text if self.text_pair is None else (self.text, self.text_pair)


def valid_unicode(text: str) -> str:
    """Replaces lone surrogates, the halves of cut emoji, which no tokenizer accepts."""
    if text.isascii():
        return str(text)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
