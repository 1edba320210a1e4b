"""Opening a file as people really save it: compressed or not, in any encoding."""

import bz2
import gzip
import io
import lzma
import os
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import chardet

from ..common.folders import PathLike
from ..modeling.windowing.tokens import MOST_CHARACTERS
from .tally import Tally

MOST_BYTES = 4 * MOST_CHARACTERS + 4  # The longest document in the widest encoding, after a byte-order mark.
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
TABLE_SUFFIXES = (*JSON_SUFFIXES, ".csv", ".tsv", ".parquet", *WORKBOOK_SUFFIXES)
PARQUET, PDF, ZIP, OLD_OFFICE = b"PAR1", b"%PDF", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
COMMON_ENCODINGS = chardet.EncodingEra.MODERN_WEB
THAI_ENCODINGS = ("cp874", "tis-620")  # Nearly any byte is a letter there, so they would claim "5 µg" too.
DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b\x08": gzip.open, b"BZh": bz2.open, b"\xfd7z": lzma.open}


@dataclass(frozen=True)
class ReadOptions:
    """What every reader takes as keywords. The flags of the same names explain them."""

    splits: Sequence[str] = ("train",)  # The first of these that exists is read.
    subset: str | None = None
    encoding: str | None = None
    header_row: int | None = None
    text_column: str | None = None
    skip_scanned_pages: bool = False
    notes: Tally = field(default_factory=Tally)

    def __post_init__(self) -> None:
        try:
            "a".encode(self.encoding or "utf-8")
        except LookupError:
            raise ValueError(f"--encoding {self.encoding} is not known; try utf-8, cp1252 or shift_jis.") from None


def suffix_of(path: Path) -> str:
    """The suffix that tells a file's format: `.csv` for `data.CSV.gz`."""
    suffix = path.suffix.lower()
    return Path(path.stem).suffix.lower() if suffix in (".gz", ".bz2", ".xz") else suffix


def is_table(path: Path) -> bool:
    return suffix_of(path) in TABLE_SUFFIXES


@contextmanager
def open_bytes(name: PathLike) -> Iterator[IO[bytes]]:
    """A file's bytes, inflated as they are read. Whatever a parser raises about them becomes a ValueError."""
    path = Path(name).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"{name} is {'a folder, not a file' if path.is_dir() else 'not a file that exists'}.")
    with path.open("rb") as file:
        try:
            decompress = DECOMPRESSORS.get(file.peek(3)[:3])
            yield decompress(file) if decompress else file
        except Exception as error:  # A damaged file fails anywhere in a parser, with any exception.
            if type(error) in (ValueError, ImportError, MemoryError):
                raise
            raise ValueError(f"{name} is damaged or cut short ({str(error)[:200]}); save it again.") from error


def signature(name: PathLike) -> bytes:
    """The first four bytes, by which binary formats are known."""
    with open_bytes(name) as file:
        return file.read(4)


def decoded(file: IO[bytes], name: PathLike, options: ReadOptions, newline: str | None = None) -> IO[str]:
    """A seekable binary file as text. A byte that does not fit the encoding is left for `check_text` to find."""
    encoding = options.encoding
    if encoding is None:
        sample = file.read(chardet.DEFAULT_MAX_BYTES + 1)
        encoding = chardet.detect(sample, encoding_era=COMMON_ENCODINGS, exclude_encodings=THAI_ENCODINGS)["encoding"]
    if encoding == "ascii":  # Only the file's start was seen.
        encoding = "utf-8"
    if encoding is None:
        raise ValueError(f"{name} is a binary file or an archive, not text; unpack it, or name its --encoding.")
    if not encoding.lower().startswith("utf"):
        options.notes.add_read("encoding", f"{encoding} in {Path(name).name}")
    file.seek(0)
    return io.TextIOWrapper(file, encoding, errors="surrogateescape", newline=newline)


def check_text(text: str, where: PathLike) -> str:
    """Refuse decoded text that is too long or holds a damaged byte, and drop its byte-order mark."""
    if len(text) > MOST_CHARACTERS:
        raise too_long(where)
    damaged = re.search("[\udc80-\udcff]", text)
    if damaged:
        before = text[: damaged.start()][-30:]
        raise ValueError(f"{where}: the byte after {before!r} is not valid; save it as UTF-8, or name its --encoding.")
    return text.removeprefix("\ufeff")


@contextmanager
def open_text(name: PathLike, options: ReadOptions | None = None) -> Iterator[IO[str]]:
    with open_bytes(name) as file, decoded(file, name, options or ReadOptions()) as text:
        yield text


def in_memory(file: IO[bytes], name: PathLike) -> io.BytesIO:
    if isinstance(file, io.BufferedReader) and os.fstat(file.fileno()).st_size > MOST_BYTES:
        raise too_long(name)
    copy = io.BytesIO()  # The size of what is piped or compressed shows only as it is read.
    while block := file.read(2**16):
        copy.write(block)
        if copy.tell() > MOST_BYTES:
            raise too_long(name)
    copy.seek(0)
    return copy


def whole_text(file: IO[bytes], name: PathLike, options: ReadOptions) -> str:
    """All of a file, with its line ends as they are."""
    text = check_text(decoded(in_memory(file, name), name, options, newline="").read(), name)
    if not text.strip():
        raise ValueError(f"{name} is empty.")
    return text


def read_text(name: PathLike, encoding: str | None = None) -> str:
    options = ReadOptions(encoding=encoding)
    with open_bytes(name) as file:
        text = whole_text(file, name, options)
    options.notes.log()
    return text


def lines(file: IO[str]) -> Iterator[str]:
    """A file's lines from its start. Of one that is too long, only enough for `check_text` to refuse it."""
    file.seek(0)
    while line := file.readline(MOST_CHARACTERS + 1):
        yield line.removeprefix("\ufeff") if len(line) <= MOST_CHARACTERS else line
        while line and not line.endswith("\n"):
            line = file.readline(MOST_CHARACTERS)


def check_inflated_size(file: IO[bytes], name: PathLike) -> None:
    """Word and Excel files are zip archives, which are inflated whole."""
    if zipfile.is_zipfile(file) and sum(member.file_size for member in zipfile.ZipFile(file).infolist()) > MOST_BYTES:
        raise ValueError(f"{name} inflates to more than {MOST_BYTES // 10**6} MB; split it, or save it as text.")
    file.seek(0)


def too_long(name: PathLike) -> ValueError:
    return ValueError(f"{name} has more than {MOST_CHARACTERS:,} characters, the most for one document; split it.")
