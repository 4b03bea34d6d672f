"""From bytes on disk to lines of text: gzip, encodings and size limits."""

import codecs
import contextlib
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from dadee_jax.base.errors import InputError
from dadee_jax.data.formats.table import MAX_FIELD_CHARACTERS, too_long

# Text compresses 3 to 10 times. Past both of these limits an archive is a bomb or a mistake.
MAX_EXPANSION = 500
ALWAYS_ALLOWED_BYTES = 2**28

_BLOCK = 2**20
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_STRAY_RUN = re.compile("[\udc80-\udcff]{3,}")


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
    """Looks at the whole file, since its first accent can come on the last line."""
    decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
    first, stray, in_runs, valid = b"", 0, 0, 0
    for block in blocks(path):
        first = first or block
        if not block.isascii():
            text = decoder.decode(block)
            bad = len(_STRAY_BYTE.findall(text))
            stray, valid = (
                stray + bad,
                valid + len(text) - len(text.encode("ascii", "ignore")) - bad,
            )
            in_runs += sum(map(len, _STRAY_RUN.findall(text)))
    stray += len(decoder.decode(b"", final=True))
    if stated is not None:
        return _known_encoding(stated)
    if wide := _wide_encoding(first):
        return wide
    if first.count(0) > len(first) / 50:
        raise InputError(f"{path} is not a text file.")
    # Western accents stand alone among ASCII letters. Other scripts' bytes come in runs.
    if stray > max(valid, 10) and in_runs > stray / 3:
        raise InputError(
            f"{path} is not UTF-8, UTF-16 or Windows-1252. Save it as UTF-8, or name its "
            "encoding (cp1251, shift_jis, gbk...) with source.encoding, target.encoding "
            "or --encoding."
        )
    if stray == 0:
        return "utf-8-sig" if first.startswith(codecs.BOM_UTF8) else "utf-8"
    return "utf-8 with windows-1252" if valid > stray / 20 else "windows-1252"


def read_lines(path: Path, encoding: str, limit: int = 2 * MAX_FIELD_CHARACTERS) -> Iterator[str]:
    """Lines that end in "\\n", whichever line end the file uses."""
    codec, errors = encoding, "strict"
    if encoding.endswith("windows-1252"):
        codec, errors = encoding.split()[0], "dadee_windows_1252"
    with open_bytes(path) as file:
        stream, number = io.TextIOWrapper(file, codec, errors), 0
        try:
            while line := stream.readline(limit):
                number += 1
                if len(line) == limit:
                    raise too_long(str(path), number)
                yield line.removeprefix("\ufeff")  # Joined files have one at each seam.
        except UnicodeError as error:
            raise InputError(f"{path} is not valid {codec} after line {number}.") from error


def _wide_encoding(start: bytes) -> str | None:
    for bom, encoding in _BOMS:
        if start.startswith(bom):
            return encoding
    even, odd = start[0:4096:2].count(0), start[1:4096:2].count(0)
    if max(even, odd) > min(len(start), 4096) / 20 and min(even, odd) < max(even, odd) / 10:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _known_encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        raise InputError(f"Unknown encoding {name!r}.") from None
    return name
