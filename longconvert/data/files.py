"""Opening a file as people really save it: compressed or not, in any encoding."""

import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from datasets.utils.extract import Extractor
from fsspec.compression import compr

from ..folders import PathLike
from .encodings import as_text_stream

MOST_CHARACTERS = 50_000_000  # In one document.
MOST_BYTES = 4 * MOST_CHARACTERS + 4  # That many in the widest encoding, after a byte-order mark.
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz")
TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")
PARQUET, PDF, ZIP, OLD_OFFICE = b"PAR1", b"%PDF", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


def suffix_of(path: Path) -> str:
    """The suffix that tells a file's format: `.csv` for `data.CSV.gz`."""
    suffix = path.suffix.lower()
    return Path(path.stem).suffix.lower() if suffix in COMPRESSED_SUFFIXES else suffix


def existing_file(name: PathLike) -> Path:
    path = Path(name).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"{name} is {'a folder, not a file' if path.is_dir() else 'not a file that exists'}.")
    return path


def signature(name: PathLike) -> bytes:
    """The first four bytes, by which binary formats are known."""
    with open_bytes(name) as file:
        return file.read(4)


@contextmanager
def open_bytes(name: PathLike) -> Iterator[IO[bytes]]:
    """A file's bytes, inflated as they are read if it is compressed."""
    path = existing_file(name)
    with ExitStack() as stack:
        file = stack.enter_context(path.open("rb"))
        try:
            compression = Extractor.infer_extractor_format(path)
            if compression == "tar":
                raise ValueError(f"{name} is a binary file or an archive, not text; unpack it first.")
            if compression in ("gzip", "bz2", "xz"):
                file = stack.enter_context(compr[compression](file, mode="rb"))
            yield file
        except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
            if isinstance(error, OSError) and (error.errno or isinstance(error, FileNotFoundError)):
                raise
            raise ValueError(f"{name} is damaged or cut short ({error}); copy it again.") from error


@contextmanager
def decoded(
    file: IO[bytes], name: PathLike, encoding: str | None, newline: str | None = None, most_bytes: int | None = None
) -> Iterator[IO[str]]:
    """A binary file as text. A byte that does not fit the encoding is an error that names its line."""
    with as_text_stream(file, str(name), encoding, newline, most_bytes) as text:
        try:
            yield text
        except UnicodeError as error:
            place = f", line {_line_of(error, file)}" if isinstance(error, UnicodeDecodeError) else ""
            raise ValueError(
                f"{name}{place}: a byte is not valid {text.encoding.removesuffix('-sig').upper()}; save the file "
                "again as UTF-8, or name its --encoding."
            ) from error


def _line_of(error: UnicodeDecodeError, file: IO[bytes]) -> int:
    position, line = file.tell() - len(error.object) + error.start, 1
    file.seek(0)
    while block := file.read(min(position - file.tell(), 2**20)):
        line += block.count(b"\n")
    return line


@contextmanager
def open_text(name: PathLike, newline: str | None = None, encoding: str | None = None) -> Iterator[IO[str]]:
    """A text file, in `encoding` or else in the one that its bytes show, without its byte-order mark."""
    with open_bytes(name) as file, decoded(file, name, encoding, newline) as text:
        yield text


def read_text(name: PathLike, encoding: str | None = None) -> str:
    """A whole text file, with its line ends as they are."""
    if existing_file(name).stat().st_size > MOST_BYTES:
        raise too_long(name)
    with open_bytes(name) as file:
        return whole_text(file, name, encoding)


def whole_text(file: IO[bytes], name: PathLike, encoding: str | None) -> str:
    with decoded(file, name, encoding, newline="", most_bytes=MOST_CHARACTERS) as stream:
        text = stream.read(MOST_CHARACTERS + 1).removeprefix("\ufeff")
    if len(text) > MOST_CHARACTERS:
        raise too_long(name)
    if not text or text.isspace():
        raise ValueError(f"{name} is empty.")
    return text


def in_memory(file: IO[bytes], name: PathLike) -> io.BytesIO:
    """A stream that cannot seek, as one that can."""
    copy = io.BytesIO()
    while block := file.read(2**20):
        copy.write(block)
        if copy.tell() > MOST_BYTES:
            raise too_long(name)
    copy.seek(0)
    return copy


def check_inflated_size(file: IO[bytes], name: PathLike) -> None:
    """Word and Excel files are zip archives, which their libraries inflate whole."""
    with suppress(zipfile.BadZipFile):  # Those libraries report it.
        if sum(member.file_size for member in zipfile.ZipFile(file).infolist()) > MOST_BYTES:
            raise ValueError(f"{name} inflates to more than {MOST_BYTES // 10**6} MB; split it, or save it as text.")


def lines(file: IO[str], name: PathLike) -> Iterator[str]:
    """The lines of a file that holds a record on each."""
    while line := file.readline(MOST_CHARACTERS + 1):
        if len(line) > MOST_CHARACTERS:
            raise too_long(f"A line of {name}")
        yield line


def too_long(name: PathLike) -> ValueError:
    return ValueError(f"{name} has more than {MOST_CHARACTERS:,} characters, the most for one document; split it.")
