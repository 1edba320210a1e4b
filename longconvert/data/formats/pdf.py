"""The text of a PDF's pages, as a viewer shows it."""

import ctypes
import re
from contextlib import closing
from typing import IO

import pypdfium2
from pypdfium2 import raw

from ..cells import as_text
from ..files import ReadOptions

BROKEN_WORD = re.compile("\\b(\\w*)\ufffe(\\w*)")  # PDFium's mark for a hyphen at the end of a line.
STAMP_CHARACTERS = 30  # A scan often has a page number or a stamp as text.
TICKED_FIELDS = (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON)


def pdf_pages(file: IO[bytes], name: str, options: ReadOptions) -> list[str]:
    try:
        document = pypdfium2.PdfDocument(file)
    except pypdfium2.PdfiumError as error:
        if error.err_code == raw.FPDF_ERR_PASSWORD:
            raise ValueError(f"{name} is encrypted; save a copy without a password.") from error
        raise ValueError(f"{name} is a damaged PDF; save it again.") from error
    pages = []
    scanned = []
    with closing(document):
        document.init_forms()
        for number, page in enumerate(document, 1):
            pages.append(as_text(_text_with_form_fields(page)).replace("\r\n", "\n").strip())
            if _is_scanned(page, pages[-1]):
                scanned.append(str(number))
                options.notes.add("scanned_pages", f"{name}, page {number}")
            page.close()
    if scanned and not options.skip_scanned_pages:
        raise ValueError(
            f"{name}: page {', '.join(scanned)} is scanned, or a picture without text. Run OCR first, with ocrmypdf "
            "for example, or read the other pages with --skip-scanned-pages."
        )
    everything = "\n".join(pages).lower()

    def joined(word: re.Match[str]) -> str:
        hyphenated = f"{word[1]}-{word[2]}"
        return hyphenated if word[2].istitle() or hyphenated.lower() in everything else word[1] + word[2]

    return [BROKEN_WORD.sub(joined, page) for page in pages]


def _is_scanned(page: pypdfium2.PdfPage, text: str) -> bool:
    if not text:  # Unless it is blank.
        return bool(page.render(scale=0.3).to_numpy().min() < 200)
    if len(text) > STAMP_CHARACTERS:
        return False
    images = (image.get_bounds() for image in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
    area = sum((right - left) * (top - bottom) for left, bottom, right, top in images)
    return area > page.get_width() * page.get_height() / 2


def _text_with_form_fields(page: pypdfium2.PdfPage) -> str:
    """Each filled field follows the nearest word on its line, or else the nearest line."""
    characters = page.get_textpage()
    text = characters.get_text_range()
    fields = []
    for index in range(raw.FPDFPage_GetAnnotCount(page) if page.formenv else 0):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        box = raw.FS_RECTF()
        raw.FPDFAnnot_GetRect(annotation, box)
        value = (ctypes.c_ushort * raw.FPDFAnnot_GetFormFieldValue(page.formenv, annotation, None, 0))()
        size = raw.FPDFAnnot_GetFormFieldValue(page.formenv, annotation, value, len(value))
        shown = bytes(value)[:size].decode("utf-16-le", "replace").strip("\0")
        if raw.FPDFAnnot_GetFormFieldType(page.formenv, annotation) in TICKED_FIELDS:
            shown = "\u2612" if raw.FPDFAnnot_IsChecked(page.formenv, annotation) else "\u2610"
        raw.FPDFPage_CloseAnnot(annotation)
        beside = characters.get_index(box.left, (box.top + box.bottom) / 2, 10_000, 4)
        nearest = characters.get_index(box.left, box.top, 10_000, 10_000) if beside is None else beside
        offset = 0 if nearest is None else len(characters.get_text_range(0, nearest + 1))
        rest = re.split(r"\r" if beside is None else r"\s", text[offset:], maxsplit=1)[0]
        if shown:
            fields.append((offset + len(rest), index, shown))
    for offset, _, shown in sorted(fields, reverse=True):
        text = f"{text[:offset]} {shown}{text[offset:]}"
    return text
