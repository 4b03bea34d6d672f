"""Where a long text is cut into chunks, each of which the encoder reads alone.

The *first chunk* is the text's head and tail, and the whole of a short text. The others hold its
middle, in order, and each repeats the special tokens and the prefix. An early exit reads only the
first chunk. The last exit reads the mean of all chunks, weighted by their own tokens.
"""

from typing import Any, NamedTuple

MOST_TOKENS = 32_768  # A longer text loses its middle.


class Span(NamedTuple):
    """A chunk is the text's first `leading` tokens, `inner` from `start`, and last `trailing`."""

    leading: Any
    start: Any
    inner: Any
    trailing: Any
    own: Any  # The tokens that the chunk does not repeat. They add up to the text's length.


class Chunking(NamedTuple):
    """Lengths may be NumPy's or JAX's arrays. `deploy/chunks.py` has the same cuts in ONNX."""

    size: int  # The most tokens of a chunk.
    head: int  # The first chunk has these tokens from the start, and the rest from the end.
    opening: int  # Every chunk begins with these tokens of the text: special ones and the prefix.
    closing: int  # And it ends with these special ones.

    @property
    def tail(self) -> int:
        return self.size - self.head

    @property
    def stride(self) -> int:
        """The tokens that a full chunk of the middle adds."""
        return self.size - self.opening - self.closing

    def counts(self, lengths: Any) -> Any:
        """The chunks of texts with those lengths."""
        middles = (lengths - self.size).clip(0)
        return 1 + (middles + self.stride - 1) // self.stride

    def span(self, lengths: Any, numbers: Any) -> Span:
        """Of the chunks with those numbers, from 0. One beyond a text's last owns no token."""
        where, is_first = lengths.__array_namespace__().where, numbers == 0
        start = self.head + (numbers - 1) * self.stride
        inner = where(is_first, 0, (lengths - self.tail - start).clip(0, self.stride))
        head, first_length = lengths.clip(max=self.head), lengths.clip(max=self.size)
        return Span(
            leading=where(is_first, head, self.opening),
            start=start,
            inner=inner,
            trailing=where(is_first, first_length - head, self.closing),
            own=where(is_first, first_length, inner),
        )
