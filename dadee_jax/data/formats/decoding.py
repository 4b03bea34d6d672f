"""From bytes on disk to lines of text: gzip, encodings and size limits."""

import codecs
import contextlib
import functools
import gzip
import io
import itertools
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import chardet

from dadee_jax.base.errors import InputError
from dadee_jax.data.formats.table import MAX_FIELD_CHARACTERS, too_long

# Text compresses 3 to 10 times. Past both of these limits an archive is a bomb or a mistake.
MAX_EXPANSION = 500
ALWAYS_ALLOWED_BYTES = 2**28

_BLOCK = 2**20
_LINES = 64  # That are checked together.
_START, _SAMPLE = 2**14, 2**19  # Bytes.
_WESTERN, _MIXED = "windows-1252", "utf-8 with windows-1252"
# What spreadsheets and databases save. DOS's and IBM's code pages would only cause wrong guesses.
_CANDIDATES = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *(f"cp{page}" for page in (874, 932, 949, 1250, 1251, 1252, 1253, 1254, 1255, 1256, 1257)),
    *("big5", "euc-jp", "gb18030", "iso-8859-2", "koi8-r"),
)


class _Guess(str):
    """An encoding that the user did not name, so a stray byte is no reason to stop."""


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    stray = error.object[error.start : error.end]
    return "".join(bytes([b]).decode("cp1252", "ignore") or chr(b) for b in stray), error.end


codecs.register_error("dadee_windows_1252", _as_windows_1252)


def check_expansion(path: Path, unpacked_bytes: int) -> None:
    if unpacked_bytes > max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * path.stat().st_size):
        raise InputError(
            f"{path} unpacks to more than {MAX_EXPANSION} times its size, which is the limit. "
            "If it is real data, unpack it first."
        )


def is_gzip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


@contextlib.contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """The file's content, unzipped if it is gzip, whatever its name."""
    try:
        with path.open("rb") as file:
            stream: Any = gzip.GzipFile(fileobj=file) if is_gzip(path) else file
            yield stream
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is a damaged or cut-off gzip file: {error}.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error


def blocks(path: Path) -> Iterator[bytes]:
    with open_bytes(path) as file:
        total = 0
        while block := file.read(_BLOCK):
            check_expansion(path, total := total + len(block))
            yield block


def find_encoding(path: Path, stated: str | None) -> str:
    sample = _sample(path).replace(b"\x1b", b" ")  # A log's colour codes would look binary.
    if stated is not None:
        return _known_encoding(stated)
    found = chardet.detect_all(
        sample, True, max_bytes=len(sample) + 1, include_encodings=_CANDIDATES
    )
    # Near ties go to Windows-1252, which is by far the commonest.
    best = max(found, key=lambda x: x["confidence"] * (2 if x["encoding"] == "Windows-1252" else 1))
    if best["encoding"] is None:
        raise InputError(f"{path} is not a text file. If it is, name its encoding.")
    name = best["encoding"].lower().replace("ascii", "utf-8")
    if not name.startswith("utf") and _is_mostly_utf8(sample):
        name = _MIXED
    return _Guess(name)


def read_lines(path: Path, encoding: str, limit: int = 2 * MAX_FIELD_CHARACTERS) -> Iterator[str]:
    """Lines that end in "\\n", whichever line end the file uses."""
    codec, errors = "utf-8" if encoding == _MIXED else encoding, "strict"
    if encoding == _WESTERN or (isinstance(encoding, _Guess) and codec.startswith("utf-8")):
        errors = "dadee_windows_1252"

    def groups() -> Iterator[list[str]]:
        with open_bytes(path) as file:
            stream, number = io.TextIOWrapper(file, codec, errors), 0
            each = iter(functools.partial(stream.readline, limit), "")
            try:
                while lines := list(itertools.islice(each, _LINES)):
                    if len(joined := "".join(lines)) >= limit and limit in map(len, lines):
                        raise too_long(str(path), number + 1 + [*map(len, lines)].index(limit))
                    number += len(lines)
                    # Joined files have a byte order mark at each seam.
                    yield [x.removeprefix("\ufeff") for x in lines] if "\ufeff" in joined else lines
            except UnicodeError as error:
                raise InputError(
                    f"{path} is not valid {codec} after line {number}. Save it as UTF-8, or name "
                    "its encoding with source.encoding, target.encoding or --encoding."
                ) from error

    return itertools.chain.from_iterable(groups())


def _sample(path: Path) -> bytes:
    """The start, and later lines that are not ASCII: the first accent can come on the last one."""
    sample, rest = b"", b""
    for block in blocks(path):  # To the end, which also checks the limit on unpacking.
        if len(sample) < _SAMPLE:
            whole, newline, rest = (rest + block).rpartition(b"\n")
            if not sample:
                sample = (whole + newline)[: whole.find(b"\n", _START) + 1 or None]
                whole = whole[len(sample) :]
            if not whole.isascii():
                sample += b"".join(x + b"\n" for x in whole.split(b"\n") if not x.isascii())
            if len(rest) > _SAMPLE:  # Very long lines, or ends of another kind.
                sample, rest = sample + (b"" if sample and rest.isascii() else rest), b""
    return sample + rest if len(sample) < _SAMPLE else sample


def _is_mostly_utf8(sample: bytes) -> bool:
    """Files of two programs, once joined, have no one encoding for chardet to find."""
    valid = sample.decode("utf-8", "ignore")
    return len(valid) - len(valid.encode("ascii", "ignore")) > len(sample) - len(valid.encode())


def _known_encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        raise InputError(f"Unknown encoding {name!r}.") from None
    return name
