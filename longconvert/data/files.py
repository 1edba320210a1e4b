"""Opening a text file as people really save it."""

import codecs
import gzip
import io
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from ..folders import PathLike

MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
BINARY_STARTS = (b"%PDF-", b"PK\x03\x04", b"\x89PNG", b"\xff\xd8\xff", b"\xd0\xcf\x11\xe0", b"PAR1")
CONTROL_CHARACTERS = frozenset(map(chr, range(32))) - set("\t\n\v\f\r\x1a\x1b")
SAMPLE_BYTES = 2**16


def _open_bytes(path: Path) -> Any:
    with path.open("rb") as file:
        compressed = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if compressed else path.open("rb")


def _encoding(path: Path) -> str:
    with _open_bytes(path) as file:
        head = file.read(SAMPLE_BYTES)
    encoding = next((name for mark, name in MARKS.items() if head.startswith(mark)), None)
    even, odd = head[::2].count(0), head[1::2].count(0)
    if encoding is None and max(even, odd) > len(head) / 4 > 8 * min(even, odd):  # UTF-16 without its mark
        encoding = "utf-16-be" if even > odd else "utf-16-le"
    sample = head.decode(encoding or "latin-1", errors="ignore")
    controls = sum(character in CONTROL_CHARACTERS for character in sample)
    if head.startswith(BINARY_STARTS) or controls > len(sample) / 50:
        raise ValueError(f"{path} is a binary file, not text; save it as plain UTF-8 text.")
    if encoding is None and not _is_utf8(path):
        warnings.warn(f"{path} is not UTF-8, and was read as Windows-1252.", stacklevel=2)
        return "cp1252"
    return encoding or "utf-8"


def _is_utf8(path: Path) -> bool:
    """False for a file in a one-byte encoding. UTF-8 with a bad byte is refused, since a guess would garble it."""
    good, bad_line = False, 0
    with _open_bytes(path) as file:
        for number, line in enumerate(file, 1):
            if not line.isascii():
                text = line.decode(errors="ignore")
                good = good or not text.isascii()
                bad_line = bad_line or (number if len(text.encode()) < len(line) else 0)
    if good and bad_line:
        raise ValueError(f"{path}, line {bad_line}: a byte is not valid UTF-8; save the file again as UTF-8.")
    return not bad_line


@contextmanager
def open_text(name: PathLike, newline: str | None = None) -> Iterator[IO[str]]:
    """A text file, gzipped or not, in the encoding that its bytes show and without its byte-order mark."""
    path = Path(name).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"{name} is {'a folder, not a file' if path.is_dir() else 'not a file that exists'}.")
    try:
        with io.TextIOWrapper(_open_bytes(path), encoding=_encoding(path), newline=newline) as file:
            yield file
    except (UnicodeDecodeError, EOFError, zlib.error) as error:
        raise ValueError(f"{name} is damaged or not text ({error}); save it again as UTF-8.") from error


def read_text(name: PathLike, encoding: str | None = None) -> str:
    """A whole text file, with its line ends as they are."""
    with open_text(name, newline="") as file:
        text = file.read()
    if not text.strip():
        raise ValueError(f"{name} is empty.")
    return text
