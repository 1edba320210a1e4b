"""The text of a PDF's pages, as a viewer shows it."""

import ctypes
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import IO

import pypdfium2
from pypdfium2 import raw

from ..files import ReadOptions
from . import layout
from .pdf_drawing import CORRECTED, Box, Drawing, activate, annotations, has_marks
from .pdf_letters import BROKEN, HIDDEN, Letters

WORD = re.compile(f"[\\w{BROKEN}-]+")
BROKEN_NUMBER = re.compile(r"(?<=\d)-\n(?=[\da-z])")  # PDFium does not mark every one.
UNKNOWN_LETTER = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffd]")
TICKED_FIELDS = (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON)


def pdf_pages(file: IO[bytes], name: str, options: ReadOptions) -> list[str]:
    try:
        document = pypdfium2.PdfDocument(file)
    except pypdfium2.PdfiumError as error:
        if error.err_code == raw.FPDF_ERR_PASSWORD:
            raise ValueError(f"{name} is encrypted; save a copy without a password.") from error
        raise ValueError(f"{name} is a damaged PDF; save it again.") from error
    pages = []
    unreadable: dict[str, list[str]] = {}  # The pages for each cause.
    with closing(document):
        if document.get_formtype() == raw.FORMTYPE_XFA_FULL:
            raise ValueError(f"{name} is a dynamic XFA form, which cannot be read; print it to PDF from Adobe Reader.")
        document.init_forms()
        for number, page in enumerate(document, 1):
            where = f"{name}, page {number}"
            with closing(page):
                drawing = Drawing(page)
                text, is_scanned = _page_text(drawing)
                if stamps := [box for annotation, box in annotations(page) if _is_stamp(annotation)]:
                    text = layout.without_blank_lines("\n".join([text, *_stamp_texts(page, number, stamps)]))
            is_garbled = len(UNKNOWN_LETTER.findall(text)) > max(5, len(text) / 10)
            if is_scanned or is_garbled:
                cause = (
                    "scanned, or a picture without text" if is_scanned else "in a font that does not name its letters"
                )
                unreadable.setdefault(cause, []).append(str(number))
                options.notes.add("scanned_pages", where)
            elif not text and has_marks(drawing.backdrop):
                options.notes.add("pages_with_only_a_picture", where)
            pages.append("" if is_garbled else UNKNOWN_LETTER.sub("\ufffd", text))
    if unreadable and not options.skip_scanned_pages:
        causes = "; ".join(f"page {', '.join(numbers)} is {cause}" for cause, numbers in unreadable.items())
        raise ValueError(
            f"{name}: {causes}. Run OCR first, with ocrmypdf for example, or read the other pages with "
            "--skip-scanned-pages."
        )
    return _with_whole_words(pages)


def _page_text(drawing: Drawing) -> tuple[str, bool]:
    """A page's text with what was written on it later, and whether the page is a scan."""
    corrections = [text for text in drawing.texts.values() if text.layer == CORRECTED]
    activate((text for text in drawing.texts.values() if text.layer != CORRECTED), True)
    letters = Letters(drawing)
    runs = letters.runs
    additions: dict[int, str] = defaultdict(str)  # By the letter that each comes before.
    if corrections:
        activate(drawing.texts.values(), False)
        activate(corrections, True)
        added = Letters(drawing)
        runs = runs + added.runs
        starts = [run.indices[0] for run in added.runs]
        for run, start, end in zip(added.runs, starts, [*starts[1:], None], strict=False):
            x, y = run.origin
            additions[letters.place_of((x + run.size / 4, y, x, y + run.size / 2))] += "".join(added.written[start:end])
    for text, box in _typed_texts(drawing.page):
        additions[letters.place_of(box)] += f" {text}"
    written = [*letters.written, ""]
    for index, text in additions.items():
        written[index] = f" {text} {written[index]}"
    # A letter beyond the first 65,536 comes as two halves.
    text = "".join(written).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    text = layout.mark_shifts(text.replace("\r", "\n").replace(HIDDEN, " "))
    is_scanned = drawing.is_scanned((run.text, len(run.indices)) for run in runs)
    lines = (
        re.sub("[ \t]{2,}", lambda gap: "\t" if "\t" in gap[0] else " ", line).strip() for line in text.split("\n")
    )
    return "\n".join(filter(None, lines)), is_scanned


def _typed_texts(page: pypdfium2.PdfPage) -> Iterator[tuple[str, Box]]:
    """The filled fields of a form, and text that was typed on the page."""
    for annotation, box in annotations(page):
        kind = raw.FPDFAnnot_GetSubtype(annotation)
        if kind == raw.FPDF_ANNOT_FREETEXT:
            text = _string(raw.FPDFAnnot_GetStringValue, annotation, b"Contents")
        elif kind != raw.FPDF_ANNOT_WIDGET or not page.formenv:
            continue
        elif raw.FPDFAnnot_GetFormFieldType(page.formenv, annotation) in TICKED_FIELDS:
            text = layout.TICKED if raw.FPDFAnnot_IsChecked(page.formenv, annotation) else layout.UNTICKED
        elif raw.FPDFAnnot_GetFormFieldFlags(page.formenv, annotation) & raw.FPDF_FORMFLAG_TEXT_PASSWORD:
            continue
        else:
            text = _string(raw.FPDFAnnot_GetFormFieldValue, page.formenv, annotation)
        if text:
            yield text, box


def _is_stamp(annotation: raw.FPDF_ANNOTATION) -> bool:
    """Whether an annotation's text is only in its drawing."""
    kind = raw.FPDFAnnot_GetSubtype(annotation)
    if kind == raw.FPDF_ANNOT_FREETEXT:
        return not _string(raw.FPDFAnnot_GetStringValue, annotation, b"Contents")
    return kind in (raw.FPDF_ANNOT_STAMP, raw.FPDF_ANNOT_WATERMARK)


def _stamp_texts(page: pypdfium2.PdfPage, number: int, boxes: list[Box]) -> list[str]:
    """PDFium reads such a drawing only once it is merged into the page, as the last object. The file is not changed."""
    if raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY) != raw.FLATTEN_SUCCESS:
        return []
    with closing(page.pdf[number - 1]) as merged:
        for index in range(raw.FPDFPage_CountObjects(merged) - 1):
            raw.FPDFPageObj_SetIsActive(raw.FPDFPage_GetObject(merged, index), False)
        characters = merged.get_textpage()
        return [characters.get_text_bounded(*box).replace("\r", "") for box in boxes]


def _string(function: Callable[..., int], *arguments: object) -> str:
    """From a function of PDFium that first tells the size, and then fills a buffer."""
    size = function(*arguments, None, 0)
    buffer = (ctypes.c_ushort * size)()
    function(*arguments, buffer, size)
    return bytes(buffer)[:size].decode("utf-16-le", "replace").strip("\0")


def _with_whole_words(pages: list[str]) -> list[str]:
    """Join the words that are broken at a line's end, unless the hyphen may be their own."""
    vocabulary = {word.lower() for page in pages for word in WORD.findall(page)}

    def whole(match: re.Match[str]) -> str:
        if BROKEN not in match[0]:
            return match[0]
        parts = match[0].split(BROKEN)
        joined, hyphenated = "".join(parts), "-".join(parts)
        if any(map(str.isdigit, joined)) or hyphenated.lower() in vocabulary:
            return hyphenated
        has_capital = any(part[:1].isupper() for part in parts[1:])
        are_words = all(len(part) > 2 and part.lower() in vocabulary for part in parts)
        is_compound = "-" in joined or has_capital or are_words
        return hyphenated if is_compound and joined.lower() not in vocabulary else joined

    pages = [BROKEN_NUMBER.sub("-", page) for page in pages]
    return [WORD.sub(whole, page) if BROKEN in page else page for page in pages]
