"""Which of a PDF page's text can be seen, and whether the page is a scan.

Text is seen if the picture of the page changes when it is taken away. That one test finds text under a box, in the
colour of its background, in a layer that is switched off, or off the page.
"""

import ctypes
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pypdfium2
from pypdfium2 import raw

Box = tuple[float, float, float, float]  # Left, bottom, right and top, in points.
Area = tuple[slice, slice]  # Rows and columns of pixels.

PIXELS_PER_POINT = 2
MOST_PIXELS = 4000  # Along a page's longer side.
FAINTEST = 3  # Of 255 grey levels: a smaller change is not seen.
CONTRAST = 48  # Between print and its paper.
MARGIN = 0.12  # The share of the page, on each side, in which stamps and running heads stand.
CORNERS_PER_LETTER = 25  # In the outline of a printed letter of usual size, as pixels.
FEWEST_LETTERS = 100  # A picture with less print is a logo, a signature or a label.
TALLEST_LINE = 50  # In points. Taller text is a title, or a slanted watermark.
THICKEST_STROKE = 3  # In points, of a line that strikes text out.
UNPAINTED_MODES = (raw.FPDF_TEXTRENDERMODE_INVISIBLE, raw.FPDF_TEXTRENDERMODE_CLIP)
COVERING_ANNOTATIONS = (raw.FPDF_ANNOT_SQUARE, raw.FPDF_ANNOT_INK, raw.FPDF_ANNOT_STAMP, raw.FPDF_ANNOT_FREETEXT)
# What was last drawn at a point. A correction is a shape that was put over text.
TEXT, SHAPE, CORRECTION, LARGE_PICTURE = 1, 2, 3, 4
# Text is taken away in layers, from the last, so that hidden text does not pass for seen where other text crosses it.
FIRST, OVERPRINTED, CORRECTED = 0, 1, 2


@dataclass(slots=True)
class TextObject:
    """What one instruction of the page writes: a line, a word, or a single letter."""

    handle: raw.FPDF_PAGEOBJECT
    area: Area
    has_outline: bool  # Its font draws something.
    layer: int = FIRST
    is_transcript: bool = False  # It spells out a picture, as the text from OCR does.
    is_seen: bool = True


class Drawing:
    """A page's objects, and pictures of it with and without its text."""

    def __init__(self, page: pypdfium2.PdfPage) -> None:
        self.page = page
        self.left, bottom, right, self.top = page.get_bbox()
        self.scale = min(PIXELS_PER_POINT, MOST_PIXELS / max(right - self.left, self.top - bottom))
        self.picture = self._render()
        self.texts: dict[bytes, TextObject] = {}  # By the address of each.
        self.strokes: list[Box] = []  # Level lines, which may strike text out.
        self.picture_area = 0
        self.uppermost = np.zeros(self.picture.shape, np.uint8)
        self.has_text = np.zeros(self.picture.shape, bool)
        self.has_shape = np.zeros(self.picture.shape, bool)
        for handle, box in _objects(page):
            if raw.FPDFPageObj_GetType(handle) == raw.FPDF_PAGEOBJ_TEXT:
                self._add_text(handle, box)
            else:
                self._add_shape(handle, box)
        for annotation, box in annotations(page):
            self._add_annotation(annotation, box)

        self.backdrop = self.picture
        self.changed: dict[int, np.ndarray] = {}  # For each layer, the pixels that its text paints.
        for layer in sorted({text.layer for text in self.texts.values()}, reverse=True):
            activate((text for text in self.texts.values() if text.layer == layer), False)
            before, self.backdrop = self.backdrop, self._render()
            self.changed[layer] = np.maximum(before, self.backdrop) - np.minimum(before, self.backdrop) > FAINTEST
        for text in self.texts.values():
            self._judge(text)

    def _render(self) -> np.ndarray:
        bitmap = self.page.render(self.scale, rotation=-self.page.get_rotation() % 360, grayscale=True)
        return bitmap.to_numpy().reshape(bitmap.height, bitmap.width)

    def area(self, box: Box) -> Area:
        """The pixels of a box, and half a pixel more on each side."""
        left, bottom, right, top = box
        rows = ((self.top - top) * self.scale - 0.5, (self.top - bottom) * self.scale + 1.5)
        columns = ((left - self.left) * self.scale - 0.5, (right - self.left) * self.scale + 1.5)
        return slice(max(int(rows[0]), 0), max(int(rows[1]), 0)), slice(
            max(int(columns[0]), 0), max(int(columns[1]), 0)
        )

    def _add_text(self, handle: raw.FPDF_PAGEOBJECT, box: Box) -> None:
        has_outline = min(box[2] - box[0], box[3] - box[1]) > 0.01
        text = self.texts[bytes(handle)] = TextObject(handle, self.area(box), has_outline)
        rows, columns = text.area
        middle = (rows.start + rows.stop) // 2
        below = self.uppermost[middle : middle + 1, columns.start + 2 : columns.stop - 2].tobytes()
        is_tall = box[3] - box[1] > TALLEST_LINE
        text.layer = CORRECTED if CORRECTION in below else OVERPRINTED if is_tall or TEXT in below else FIRST
        if not is_tall:
            self.has_text[text.area] = True
            if text.layer != CORRECTED:
                self.uppermost[text.area] = TEXT

    def _add_shape(self, handle: raw.FPDF_PAGEOBJECT, box: Box) -> None:
        area = self.area(box)
        self.has_shape[area] = True
        below = self.uppermost[area]
        is_picture = raw.FPDFPageObj_GetType(handle) == raw.FPDF_PAGEOBJ_IMAGE
        is_filled = ctypes.c_int(1)
        raw.FPDFPath_GetDrawMode(handle, is_filled, ctypes.c_int())
        self.picture_area += below.size * is_picture
        if is_picture and below.size > self.picture.size / 2:
            below[:] = LARGE_PICTURE
        elif box[3] - box[1] <= THICKEST_STROKE < box[2] - box[0]:
            self.strokes.append(box)
        elif is_filled.value:
            below[:] = CORRECTION if np.count_nonzero(below == TEXT) > below.size / 3 else SHAPE

    def _add_annotation(self, annotation: raw.FPDF_ANNOTATION, box: Box) -> None:
        kind = raw.FPDFAnnot_GetSubtype(annotation)
        if kind != raw.FPDF_ANNOT_LINK:
            self.has_shape[self.area(box)] = True
        if kind in COVERING_ANNOTATIONS:
            self.uppermost[self.area(box)] = SHAPE
        if kind == raw.FPDF_ANNOT_STRIKEOUT:
            quad = raw.FS_QUADPOINTSF()
            for index in range(raw.FPDFAnnot_CountAttachmentPoints(annotation)):
                raw.FPDFAnnot_GetAttachmentPoints(annotation, index, quad)
                middle = (quad.y1 + quad.y2 + quad.y3 + quad.y4) / 4
                self.strokes.append((min(quad.x1, quad.x3), middle, max(quad.x2, quad.x3), middle))

    def _judge(self, text: TextObject) -> None:
        red, green, blue, alpha = (ctypes.c_uint(255) for _ in range(4))
        has_color = raw.FPDFPageObj_GetFillColor(text.handle, red, green, blue, alpha)
        mode = raw.FPDFTextObj_GetTextRenderMode(text.handle)
        is_filled = has_color and mode == raw.FPDF_TEXTRENDERMODE_FILL
        is_unpainted = mode in UNPAINTED_MODES or (is_filled and not alpha.value)
        behind = self.backdrop[text.area]
        if not is_unpainted and self.changed[text.layer][text.area].any():
            # If the text has the colour of its background, the change was at the edge of its neighbour.
            grey = (30 * red.value + 59 * green.value + 11 * blue.value) // 100
            text.is_seen = not is_filled or int(np.count_nonzero(behind != grey)) > behind.size / 50
        else:
            text.is_transcript = is_unpainted or LARGE_PICTURE in self.uppermost[text.area]
            text.is_seen = text.is_transcript and has_marks(behind)

    def shows(self, text: TextObject, letter: Box) -> bool:
        """Whether one letter of a text object is seen, and not just a sliver beside a box."""
        if text.is_transcript:
            return not self.is_covered(letter)
        area = self.area(letter)
        rows, columns = self.changed[text.layer][area].nonzero()
        if not rows.size:
            return False
        width, height = (letter[2] - letter[0]) * self.scale, (letter[3] - letter[1]) * self.scale
        if rows[-1] - rows[0] + 1 >= height / 2 and columns.max() - columns.min() + 1 >= width / 2:
            return True
        return not self.is_covered(letter) and not has_marks(self.backdrop[area])  # Its font overstates its size.

    def is_covered(self, letter: Box) -> bool:
        """For a letter that leaves no mark of its own: whether a plain shape lies over its middle."""
        left, bottom, right, top = letter
        inset = min(right - left, top - bottom) / 4
        area = self.area((left + inset, bottom + inset, right - inset, top - inset))
        above = self.uppermost[area]
        return bool(((above == SHAPE) | (above == CORRECTION)).all()) and not has_marks(self.backdrop[area])

    def is_struck_out(self, letter: Box, baseline: float, size: float) -> bool:
        """Whether a line runs through a letter, and ends where text does. The rule of a form or a chart goes on."""
        middle = (letter[0] + letter[2]) / 2
        for left, bottom, right, top in self.strokes:
            if left < middle < right and 0.2 < ((bottom + top) / 2 - baseline) / size < 0.5:
                ends = (self.area((end - size, baseline, end + size, top)) for end in (left, right))
                if all(self.has_text[end].any() for end in ends):
                    return True
        return False

    def is_scanned(self, lengths: Iterable[tuple[TextObject, int]]) -> bool:
        """Whether the page's content is a picture, given the length of each text. The margins do not count."""
        height, width = self.picture.shape
        rows, columns = (slice(int(MARGIN * side), math.ceil((1 - MARGIN) * side)) for side in (height, width))
        letters = 0
        for text, length in lengths:
            if _overlap(text.area[0], rows) and _overlap(text.area[1], columns):
                letters += length
                if text.is_transcript:
                    return False
        is_large = self.picture_area > self.picture.size / 2
        if letters and not is_large:
            return False
        ink = self.backdrop < 160
        corners = ink[1:, 1:] ^ ink[:-1, 1:] ^ ink[1:, :-1] ^ ink[:-1, :-1]  # Ruled lines have next to none.
        printed = int(np.count_nonzero(corners[rows, columns])) / CORNERS_PER_LETTER
        if letters:  # A stamp across a scan, unless the picture is a photograph or a letterhead.
            return printed > max(FEWEST_LETTERS, 2 * letters) and float(ink.mean()) < 1 / 4
        has_transcript = any(text.is_transcript and text.is_seen for text in self.texts.values())
        return printed > FEWEST_LETTERS or (is_large and not has_transcript and has_marks(self.backdrop))


def _overlap(first: slice, second: slice) -> bool:
    return first.start < second.stop and second.start < first.stop


def has_marks(pixels: np.ndarray) -> bool:
    return bool(pixels.size and np.ptp(pixels) > CONTRAST)


def activate(texts: Iterable[TextObject], is_active: bool) -> None:
    """Put text on the page or take it off, in memory only."""
    for text in texts:
        raw.FPDFPageObj_SetIsActive(text.handle, is_active)


def _objects(page: pypdfium2.PdfPage) -> Iterator[tuple[raw.FPDF_PAGEOBJECT, Box]]:
    """Text, shapes and pictures in the order of drawing, with their places on the page."""
    sides = [ctypes.c_float() for _ in range(4)]

    def placed(
        handle: raw.FPDF_PAGEOBJECT, outer: pypdfium2.PdfMatrix | None
    ) -> Iterator[tuple[raw.FPDF_PAGEOBJECT, Box]]:
        if raw.FPDFPageObj_GetType(handle) == raw.FPDF_PAGEOBJ_FORM:  # A group of objects.
            own = raw.FS_MATRIX()
            raw.FPDFPageObj_GetMatrix(handle, own)
            matrix = pypdfium2.PdfMatrix.from_raw(own).multiply(outer or pypdfium2.PdfMatrix())
            for index in range(raw.FPDFFormObj_CountObjects(handle)):
                yield from placed(raw.FPDFFormObj_GetObject(handle, index), matrix)
        elif raw.FPDFPageObj_GetBounds(handle, *sides):
            box = (sides[0].value, sides[1].value, sides[2].value, sides[3].value)
            if box[2] - box[0] < 0.01 and raw.FPDFTextObj_SetTextRenderMode(handle, raw.FPDF_TEXTRENDERMODE_STROKE):
                # PDFium skips text without width, as a letter is whose font is not installed. An outline gives it some.
                raw.FPDFPageObj_SetStrokeWidth(handle, 1)
                raw.FPDFPageObj_Transform(handle, 1, 0, 0, 1, 0, 0)
            yield handle, outer.on_rect(*box) if outer else box

    for index in range(raw.FPDFPage_CountObjects(page)):
        yield from placed(raw.FPDFPage_GetObject(page, index), None)


def annotations(page: pypdfium2.PdfPage) -> Iterator[tuple[raw.FPDF_ANNOTATION, Box]]:
    """The form fields, notes and marks that a viewer shows."""
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        box = raw.FS_RECTF()
        is_hidden = raw.FPDFAnnot_GetFlags(annotation) & (raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW)
        try:
            if raw.FPDFAnnot_GetRect(annotation, box) and not is_hidden:
                (left, right), (bottom, top) = sorted((box.left, box.right)), sorted((box.bottom, box.top))
                yield annotation, (left, bottom, right, top)
        finally:
            raw.FPDFPage_CloseAnnot(annotation)
