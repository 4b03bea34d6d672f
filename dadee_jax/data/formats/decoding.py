"""Turns bytes on disk into lines of text: gzip, encodings and size limits."""

import codecs
import contextlib
import gzip
import io
import itertools
import logging
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from dadee_jax.base.errors import InputError

_log = logging.getLogger(__name__)

# Text compresses 3 to 10 times. Past both of these limits an archive is a bomb or a mistake.
MAX_EXPANSION = 500
ALWAYS_ALLOWED_BYTES = 2**28

_BLOCK = 2**20
_ADVICE = "Save it as UTF-8, or set source.encoding, target.encoding or --encoding."
# Spreadsheets and databases save these encodings.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *(f"cp{page}" for page in (874, 932, 949, 1250, 1251, 1252, 1253, 1254, 1255, 1256, 1257)),
    *("big5", "euc-jp", "gb18030", "iso-8859-2", "koi8-r"),
)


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
    """Opens the file, and unzips it if it is gzip, whatever its name."""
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
    """Returns the stated encoding, else UTF-8 if the whole file is that, else chardet's answer."""
    decoder, other, has_mark = codecs.getincrementaldecoder("utf-8")(), None, False
    for block in blocks(path):  # Reading to the end also checks the limit on unpacking.
        has_mark |= block.startswith(codecs.BOM_UTF8)
        try:  # UTF-16 without a byte order mark would pass as UTF-8 with nulls.
            if other is None and "\0" in decoder.decode(block, final=len(block) < _BLOCK):
                other = block
        except UnicodeError:
            other = block
    if stated is not None or other is None:
        return stated or ("utf-8-sig" if has_mark else "utf-8")
    import chardet  # The import is slow, and most files do not need it.

    name = chardet.detect(other, max_bytes=len(other), include_encodings=_ENCODINGS)["encoding"]
    if name is None:
        raise InputError(f"{path} is not a text file. If it is, name its encoding.")
    if not name.lower().startswith("utf"):
        _check_one_encoding(path)
        _log.warning("%s seems to be in %s. Do its letters look wrong? %s", path, name, _ADVICE)
    return name.lower()


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    """Yields lines that end in "\\n", whichever line end the file uses."""
    return itertools.chain.from_iterable(_groups_of_lines(path, encoding))


def _groups_of_lines(path: Path, encoding: str) -> Iterator[list[str]]:
    with open_bytes(path) as file:
        try:
            stream = io.TextIOWrapper(file, encoding)
            while lines := stream.readlines(2**14):
                has_mark = "\ufeff" in "".join(lines)  # Joined files have one at each seam.
                yield [line.removeprefix("\ufeff") for line in lines] if has_mark else lines
        except LookupError:
            raise InputError(f"Unknown encoding {encoding!r}.") from None
        except UnicodeError as error:
            raise InputError(f"{path} is not valid {encoding}. {_ADVICE}") from error


def _check_one_encoding(path: Path) -> None:
    """Refuses a file that has lines in UTF-8 too, more of them than chance would give."""
    utf8: list[int] = []
    other: list[int] = []
    for number, line in enumerate(read_lines(path, "latin-1"), 1):
        if not line.isascii():
            decoded = line.encode("latin-1").decode("utf-8", "replace")
            (other if "\ufffd" in decoded else utf8).append(number)
    if len(utf8) > len(other) / 100 > 0:
        where = f"line {utf8[0]} is UTF-8, and line {other[0]} is not"
        raise InputError(f"{path} mixes encodings: {where}. Save all of it as UTF-8.")
