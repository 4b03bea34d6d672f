"""Plain text with one example a line, and Blitzer's `.review` files."""

import html
from collections.abc import Iterator
from pathlib import Path

from dadee_jax.base.errors import InputError
from dadee_jax.data.formats.decoding import read_lines
from dadee_jax.data.formats.table import Row, Table


def plain_table(path: Path, encoding: str) -> Table:
    def rows() -> Iterator[Row]:
        for number, line in enumerate(read_lines(path, encoding), 1):
            yield Row(number, {"text": line.removesuffix("\n")})

    return Table(str(path), "text", ["text"], rows, {"encoding": encoding}, ("text", None, None))


def review_table(path: Path, encoding: str) -> Table:
    """These look like XML and are not. Only the text is read: the rating gives the label away."""

    def rows() -> Iterator[Row]:
        start, parts, found = 0, [], False
        for number, line in enumerate(read_lines(path, encoding), 1):
            if not start and "<review_text>" in line:
                start, line = number, line.partition("<review_text>")[2]
            if start:
                text, closed, _ = line.partition("</review_text>")
                parts.append(text)
                if closed:
                    yield Row(start, {"text": html.unescape("".join(parts)).strip()})
                    start, parts, found = 0, [], True
        if start:
            raise InputError(f"{path} is cut off: <review_text> on line {start} is never closed.")
        if not found:
            raise InputError(
                f"{path} has no <review_text>. The bag-of-words files of the same name are of no "
                "use here: take the archive with the reviews' text."
            )

    return Table(str(path), "review", ["text"], rows, {"encoding": encoding}, ("text", None, None))
