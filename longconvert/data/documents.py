"""The documents that a model is run on: files, folders, globs, tables and standard input."""

import bisect
import glob
import itertools
import logging
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ..folders import PathLike
from . import formats
from .cells import as_text
from .encodings import check_encoding
from .fields import ID, PAIR, PAIRS, SHORT_TEXT, TEXT, Fields, known_columns
from .files import (
    MOST_BYTES,
    MOST_CHARACTERS,
    OLD_OFFICE,
    PDF,
    TABLE_SUFFIXES,
    ZIP,
    existing_file,
    in_memory,
    open_bytes,
    suffix_of,
    too_long,
    whole_text,
)
from .listing import HIDDEN, files_in
from .records import JSON_SUFFIXES, Records
from .tally import Tally

logger = logging.getLogger("longconvert")

STANDARD_INPUT = "-"
HTML_SUFFIXES = (".html", ".htm", ".xhtml")
MARKED_UP_SUFFIXES = (*HTML_SUFFIXES, ".pdf", ".docx")
TEXT_SUFFIXES = (".txt", ".text", ".md", ".markdown", ".rst", ".raw", ".tokens")
HTML_START = re.compile(r"\s*<(!doctype html|html)\b", re.IGNORECASE)
PAGE_BREAK = "\n\n"


@dataclass(frozen=True)
class Document:
    """A file's text, or that of one record of a table (`row`, from 1). One that could not be read has an `error`."""

    file: str
    text: str = ""
    page_starts: tuple[int, ...] = ()
    row: int | None = None
    id: str | None = None
    pair: str | None = None
    error: str | None = None

    def page_of(self, offset: int) -> int | None:
        """The page, from 1, of a character of `text`; None if the format has no pages."""
        return bisect.bisect(self.page_starts, offset) if self.page_starts else None


def read_document(path: PathLike, encoding: str | None = None) -> Document:
    """A text, Markdown, HTML, PDF or DOCX file, or `-` for standard input. Plain text keeps its line ends."""
    name = str(path)
    if name == STANDARD_INPUT:
        return _read(in_memory(sys.stdin.buffer, "Standard input"), name, "Standard input", encoding)
    if existing_file(path).stat().st_size > MOST_BYTES and suffix_of(Path(path)) != ".pdf":  # Most of a PDF is images.
        raise too_long(name)
    with open_bytes(path) as file:
        return _read(file, name, name, encoding)


def _read(file: IO[bytes], path: str, name: str, encoding: str | None) -> Document:
    start, suffix = file.read(5), suffix_of(Path(path))
    file.seek(0)
    if start.startswith(PDF) or (start and suffix == ".pdf"):
        pages = [as_text(page) for page in formats.pdf_pages(file, name)]
        if blank := [str(number) for number, page in enumerate(pages, 1) if not page]:
            logger.warning("%s: these pages are empty or scanned, and give no text: %s", name, ", ".join(blank))
        starts = itertools.accumulate((len(page) + len(PAGE_BREAK) for page in pages[:-1]), initial=0)
        return Document(path, PAGE_BREAK.join(pages), tuple(starts))
    if start.startswith((OLD_OFFICE, b"{\\rtf")):
        raise ValueError(f"{name} is encrypted, or in an old Office format; save it as .docx, with no password.")
    if start.startswith(ZIP) or (start and suffix == ".docx"):
        text = formats.word_text(file, name)
    else:
        text = whole_text(file, name, encoding)
        if suffix in HTML_SUFFIXES or (suffix not in TEXT_SUFFIXES and HTML_START.match(text)):
            text = formats.html_text(text)
    if not text:
        raise ValueError(f"{name} is empty: it has no text.")
    if len(text) > MOST_CHARACTERS:
        raise too_long(name)
    return Document(path, text)


def find_inputs(inputs: Sequence[PathLike], outputs: Sequence[PathLike] = ()) -> list[str]:
    """The files that some files, folders and globs stand for, once each and in order; `-` stays as it is.

    The `outputs` of a run are not among the files of a folder or a glob.
    """
    notes, found = Tally(), dict[Path, str]()
    written = {Path(output).expanduser().resolve() for output in outputs}
    for given in inputs:
        files = [STANDARD_INPUT] if str(given) == STANDARD_INPUT else list(map(str, _expand(given, notes)))
        if files != [str(Path(given).expanduser())]:
            files = [file for file in files if Path(file).resolve() not in written]
        if not files:
            raise FileNotFoundError(f"{given} holds no files to read; check the path.")
        for file in files:
            if found.setdefault(Path(file).resolve(), file) is not file:
                notes.add("repeated_files_left_out", file)
    if not found:
        raise ValueError("There is nothing to read; name a file, a folder, a glob, or - for standard input.")
    notes.log()
    return list(found.values())


def _expand(given: PathLike, notes: Tally) -> Iterator[Path]:
    path = Path(given).expanduser()
    if path.exists() and str(given):
        yield from files_in(path, notes) if path.is_dir() else [path]
        return
    if not re.search(r"[*?[]", str(given)):
        raise FileNotFoundError(f"{given} does not exist; check the path.")
    matches = sorted(map(Path, glob.glob(str(path), recursive=True, include_hidden=True)))  # noqa: PTH207
    if not matches:
        raise FileNotFoundError(f"{given} matches no file; check the pattern.")
    wanted = set(path.parts)  # A hidden folder that the pattern names is meant.
    folder = None
    for match in matches:
        if folder and match.is_relative_to(folder):
            continue
        folder = match if match.is_dir() else None
        if any(HIDDEN.fullmatch(part) and part not in wanted for part in match.parts):
            notes.add("hidden_files_left_out", str(match))
        else:
            yield from files_in(match, notes) if folder else [match]


def read_documents(
    files: Iterable[str],
    *,
    text_column: str | None = None,
    pair_column: str | None = None,
    encoding: str | None = None,
) -> Iterator[Document]:
    """A document for each file, or for each record of a table. What cannot be read gives one with an `error`."""
    check_encoding(encoding)
    notes = Tally()
    for file in map(str, files):
        try:
            if suffix_of(Path(file)) in TABLE_SUFFIXES:
                yield from _of_table(file, text_column, pair_column, encoding, notes)
            else:
                yield read_document(file, encoding)
        except (ValueError, OSError, ImportError) as error:
            yield Document(file, error=str(error))
    notes.log()


def _of_table(
    file: str, text_column: str | None, pair_column: str | None, encoding: str | None, notes: Tally
) -> Iterator[Document]:
    columns = known_columns(*TEXT, *SHORT_TEXT, *PAIR, *PAIRS, *PAIRS.values(), *ID, text_column, pair_column)
    path, row = Path(file).expanduser(), 0
    for row, (place, record) in enumerate(Records(path, columns, notes, encoding=encoding).of_file(path), 1):
        where, name, first = f"{file}, {place}", None, None
        try:
            if isinstance(record, ValueError):
                raise ValueError(f"{where}: {record}.")
            fields = Fields(where, record)
            name = None if isinstance(fields.get(*ID), list | dict) else as_text(fields.get(*ID)).strip() or None
            first, second = fields.text_columns(TEXT if fields.has(*TEXT) else SHORT_TEXT, text_column, pair_column)
            text, pair = fields.text_in(first), None if second is None else fields.text_in(second)
            if not text.strip():
                raise ValueError(f"{where}: `{first}` is empty.")
            if len(text) > MOST_CHARACTERS:
                raise too_long(where)
            document = Document(file, text, row=row, id=name, pair=pair)
        except ValueError as error:
            if isinstance(record, dict) and first is None and row == 1 and suffix_of(path) not in JSON_SUFFIXES:
                raise  # The header is at fault, so every record would fail alike.
            document = Document(file, row=row, id=name, error=str(error))
        yield document
    if not row:
        raise ValueError(f"{file} is empty: it holds no records.")
