"""The documents that a model is run on: files, the records of tables, and standard input."""

import bisect
import itertools
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

from ..common import extras
from ..common.folders import PathLike
from . import files
from .cells import as_text
from .fields import ID, PAIR, PAIRS, SHORT_TEXT, TEXT, Fields
from .files import ReadOptions, check_text, suffix_of
from .formats.word import word_text
from .listing import STANDARD_INPUT
from .records import Records
from .splits import WHOLE

HTML_SUFFIXES = (".html", ".htm", ".xhtml")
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
    lines_are_paragraphs: bool = False  # As in HTML and DOCX. In other text, a sentence may go on in the next line.

    def page_of(self, offset: int) -> int | None:
        """The page, from 1, of a character of `text`; None if the format has no pages."""
        return bisect.bisect(self.page_starts, offset) if self.page_starts else None


def read_document(path: PathLike, encoding: str | None = None, skip_scanned_pages: bool = False) -> Document:
    """One document on its own, with the line that says how it was read."""
    options = ReadOptions(encoding=encoding, skip_scanned_pages=skip_scanned_pages)
    document = load_document(path, options)
    options.notes.log()
    return document


def load_document(path: PathLike, options: ReadOptions) -> Document:
    """A text, Markdown, HTML, PDF or DOCX file, or `-` for standard input. Plain text keeps its line ends."""
    name = _printable(str(path))
    options.notes.add_read("files", name)
    if name == STANDARD_INPUT:
        document = _of_file(files.in_memory(sys.stdin.buffer, "Standard input"), "Standard input", options)
    else:
        with files.open_bytes(path) as file:
            document = _of_file(file, name, options)
    text = check_text(document.text, name)
    if not text.strip():
        raise ValueError(f"{name} is empty: it has no text.")
    return replace(document, file=name, text=text)


def _of_file(file: IO[bytes], name: str, options: ReadOptions) -> Document:
    start = file.read(4)
    file.seek(0)
    suffix = suffix_of(Path(name))
    try:
        if start == files.PDF or (start and suffix == ".pdf"):
            extras.require("documents")
            from .formats.pdf import pdf_pages

            pages = pdf_pages(file, name, options)
            starts = itertools.accumulate((len(page) + len(PAGE_BREAK) for page in pages[:-1]), initial=0)
            return Document(name, PAGE_BREAK.join(pages), tuple(starts))
        if start in (files.OLD_OFFICE, b"{\\rt"):
            raise ValueError(f"{name} is encrypted, or in an old Office format; save it as .docx, with no password.")
        if start == files.ZIP or (start and suffix == ".docx"):
            return Document(name, word_text(file, name), lines_are_paragraphs=True)
        text = files.whole_text(file, name, options)
        if suffix in HTML_SUFFIXES or (suffix not in TEXT_SUFFIXES and HTML_START.match(text)):
            extras.require("documents")
            from .formats.html import html_text

            return Document(name, html_text(text, is_xhtml=suffix == ".xhtml"), lines_are_paragraphs=True)
        return Document(name, text)
    except MemoryError:
        raise ValueError(f"{name} needs more memory than is free; split it, or save it as text.") from None
    except RecursionError:
        raise ValueError(f"{name} is nested too deeply to be read; save it as PDF or as text.") from None


def read_documents(paths: Iterable[PathLike], *, pair_column: str | None = None, **keywords: Any) -> Iterator[Document]:
    """A document for each file, or for each record of a table. What cannot be read gives one with an `error`."""
    options = ReadOptions(splits=[WHOLE], **keywords)
    for path in map(Path, paths):
        try:
            if files.is_table(path):
                yield from _of_table(path, pair_column, options)
            else:
                yield load_document(path, options)
        except (ValueError, OSError, ImportError) as error:
            yield Document(_printable(str(path)), error=_printable(str(error)))
        except MemoryError:
            yield Document(_printable(str(path)), error=_printable(f"{path} needs more memory than is free; split it."))
    options.notes.log()


def _of_table(path: Path, pair_column: str | None, options: ReadOptions) -> Iterator[Document]:
    file = _printable(str(path))
    columns = (*TEXT, *SHORT_TEXT, *PAIR, *PAIRS, *PAIRS.values(), *ID, "label", pair_column)
    row = 0
    for row, (where, record) in enumerate(Records(path, columns, options).found(), 1):
        identifier = first = None
        try:
            fields = Fields(where, record, options.notes)
            identifier = as_text(fields.get(*ID)).strip() or None
            usual = SHORT_TEXT if fields.has(*SHORT_TEXT) and not fields.has(*TEXT) else TEXT
            first, second = fields.text_columns(usual, options.text_column, pair_column)
            text = check_text(fields.text_in(first), where)
            if not text.strip():
                raise ValueError(f"{where}: `{first}` is empty.")
            document = Document(file, text, row=row, id=identifier, pair=second and fields.text_in(second))
        except ValueError as error:
            if isinstance(record, dict) and not first and row == 1 and suffix_of(path) not in files.JSON_SUFFIXES:
                raise  # The header is at fault, so every record would fail alike.
            document = Document(file, row=row, id=identifier, error=_printable(str(error)))
        if row == 1:
            options.notes.log_read()
        yield document
    if not row:
        raise ValueError(f"{file} is empty: it holds no records.")


def _printable(text: str) -> str:
    """With the bytes of a file's name that are not UTF-8 written as `\\xe9`."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")
