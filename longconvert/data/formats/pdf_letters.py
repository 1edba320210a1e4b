"""The letters of a PDF page in PDFium's order, without those that cannot be seen and with the raised ones marked."""

import ctypes
import itertools
import math
import re
from collections import defaultdict
from dataclasses import dataclass

from pypdfium2 import raw

from . import layout
from .pdf_drawing import OVERPRINTED, Box, Drawing, TextObject

BROKEN = "\ufffe"  # Stands for a hyphen at the end of a line, whose line break PDFium has removed.
HIDDEN = "\ufdd2"  # Stands for a letter that is not seen.
ARABIC = re.compile("[\u0600-\u06ff]")
# Lam-alef and "Allah" have characters of their own, which PDFium spells out in the right order.
IN_ORDER = re.compile("\u0644[\u0622\u0623\u0625\u0627]|\u0627\u0644\u0644\u0647")
# If its font is not embedded, a letter of another script than Latin may be missing from this machine's fonts too.
OTHER_SCRIPT = re.compile("[\u0250-\u1fff\u2100-\uffef]")
FAR = 10_000  # In points: further than any page reaches.


@dataclass(slots=True)
class _Run:
    """Letters that follow each other in one text object."""

    text: TextObject
    indices: list[int]
    size: float
    upward: tuple[float, float]  # The direction from its baseline to its top.
    origin: tuple[float, float]

    def rise_over(self, other: "_Run") -> float:
        """In units of the other's size."""
        (x, y), (other_x, other_y) = self.origin, other.origin
        return ((x - other_x) * other.upward[0] + (y - other_y) * other.upward[1]) / other.size


class Letters:
    """`written` has an item for each of PDFium's characters, so that its indices stay valid."""

    def __init__(self, drawing: Drawing) -> None:
        self.drawing = drawing
        self.characters = drawing.page.get_textpage()
        self.handle = self.characters.raw
        codes = (raw.FPDFText_GetUnicode(self.handle, index) for index in range(self.characters.count_chars()))
        self.written = [chr(code) if code <= 0x10FFFF else "\0" for code in codes]
        self.runs = []
        inked = (index for index, letter in enumerate(self.written) if letter not in " \r\n")
        for address, indices in itertools.groupby(
            inked, lambda index: bytes(raw.FPDFText_GetTextObject(self.handle, index))
        ):
            if address in drawing.texts:
                self.runs.append(self._run(drawing.texts[address], list(indices)))
        self._separate_cells()
        for run in self.runs:
            if self.written[last := run.indices[-1]] == "\2" and raw.FPDFText_IsHyphen(self.handle, last):
                self.written[last] = BROKEN
            self._order_ligatures(run)
            self._hide_unseen(run)
        self._forget_hidden()
        if OVERPRINTED in drawing.changed:
            self._drop_overprint()
            self._forget_hidden()
        self._mark_shifts()

    def place_of(self, box: Box) -> int:
        """The index before which text that was added in a box is read.

        That is in place of the letters it hides, or beside the nearest word on its line, or after the nearest line.
        """
        left, bottom, _, top = box
        beside = self.characters.get_index(left, (top + bottom) / 2, FAR, 4)
        index = self.characters.get_index(left, top, FAR, FAR) if beside is None else beside
        if index is None:
            return len(self.written)
        if self.written[index] == HIDDEN:
            while index and self.written[index - 1] in (HIDDEN, " "):
                index -= 1
        elif beside is not None and self._box(index)[0] > left:
            while index and not self.written[index - 1].isspace():
                index -= 1
        else:
            ends = ("\r",) if beside is None else ("\r", " ", "\t")
            while index < len(self.written) and self.written[index] not in ends:
                index += 1
        return index

    def _run(self, text: TextObject, indices: list[int]) -> _Run:
        matrix = raw.FS_MATRIX()
        raw.FPDFText_GetMatrix(self.handle, indices[0], matrix)
        width = math.hypot(matrix.a, matrix.b) or 1
        height = abs(matrix.a * matrix.d - matrix.b * matrix.c) / width
        size = abs(raw.FPDFText_GetFontSize(self.handle, indices[0])) * height or 1
        return _Run(text, indices, size, (-matrix.b / width, matrix.a / width), self._origin(indices[0]))

    def _origin(self, index: int) -> tuple[float, float]:
        x, y = ctypes.c_double(), ctypes.c_double()
        raw.FPDFText_GetCharOrigin(self.handle, index, x, y)
        return x.value, y.value

    def _box(self, index: int) -> Box:
        return self.characters.get_charbox(index)

    def _separate_cells(self) -> None:
        """A gap as wide as a few letters becomes a tab."""
        letters = ((index, run.size) for run in self.runs for index in run.indices)
        for (left, size), (right, _) in itertools.pairwise(letters):
            is_space = right > left + 1 and set(self.written[left + 1 : right]) == {" "}
            if is_space and math.dist(self._origin(left), self._origin(right)) > 3 * size:
                self.written[left + 1 : right] = ["\t"] + [""] * (right - left - 2)

    def _forget_hidden(self) -> None:
        for run in self.runs:
            run.indices = [index for index in run.indices if self.written[index] not in (HIDDEN, "")]
        self.runs = [run for run in self.runs if run.indices]

    def _order_ligatures(self, run: _Run) -> None:
        """PDFium turns Arabic round letter by letter, and so also the letters within a ligature such as lam-alef."""
        if ARABIC.search("".join(self.written[run.indices[0] : run.indices[-1] + 1])):
            for _, group in itertools.groupby(run.indices, self._box):
                first, *rest = group
                ligature = "".join(self.written[first : first + 1 + len(rest)])
                if rest and ARABIC.match(ligature) and not IN_ORDER.fullmatch(ligature):
                    self.written[first : first + len(ligature)] = reversed(ligature)

    def _hide_unseen(self, run: _Run) -> None:
        drawing, text = self.drawing, run.text
        if text.is_seen and not drawing.has_shape[text.area].any():
            return
        is_embedded = raw.FPDFFont_GetIsEmbedded(raw.FPDFTextObj_GetFont(text.handle))
        for index in run.indices:
            box = self._box(index)
            if not is_embedded and OTHER_SCRIPT.match(self.written[index]):
                x, y = self._origin(index)
                is_covered = drawing.is_covered((x, y, x + run.size / 2, y + run.size / 2))
                is_seen = (text.is_seen or not text.has_outline) and not is_covered
            else:
                is_seen = text.is_seen and (not drawing.has_shape[drawing.area(box)].any() or drawing.shows(text, box))
            if not is_seen or (run.upward[1] > 0.99 and drawing.is_struck_out(box, run.origin[1], run.size)):
                self.written[index] = HIDDEN

    def _drop_overprint(self) -> None:
        """Bold and shadows are often the same letters drawn again, a little to the side."""
        # By letter and by square of 8 points.
        drawn: dict[tuple[str, float, float], list[tuple[TextObject, tuple[float, float]]]] = defaultdict(list)
        for run in self.runs:
            for index in run.indices:
                letter, (x, y) = self.written[index], self._origin(index)
                squares = itertools.product([letter], {(x - 4) // 8, (x + 4) // 8}, {(y - 4) // 8, (y + 4) // 8})
                near = (item for square in squares for item in drawn.get(square, ()))
                if any(text is not run.text and math.dist(place, (x, y)) < 0.15 * run.size for text, place in near):
                    self.written[index] = ""
                else:
                    drawn[letter, x // 8, y // 8].append((run.text, (x, y)))

    def _mark_shifts(self) -> None:
        """Compare each stretch of one size and baseline with the text that it follows, or else with the next."""
        stretches: list[list[_Run]] = []
        for run in self.runs:
            last = stretches[-1][-1] if stretches else None
            if last and abs(run.rise_over(last)) < 0.05 and math.isclose(run.size, last.size, rel_tol=0.05):
                stretches[-1].append(run)
            else:
                stretches.append([run])
        base = None  # The last run on the baseline.
        for number, stretch in enumerate(stretches):
            first, last = stretch[0], stretch[-1]
            before = stretches[number - 1][-1] if number else None
            after = stretches[number + 1][0] if number + 1 < len(stretches) else None
            shift = ""
            if base and before and self._follows(before, first, base.size):
                shift = _shift(first, base, may_be_as_large=" " not in self._between(before, first))
            if not shift and after and self._follows(last, after, after.size):
                shift = _shift(last, after, may_be_as_large=False)
            if not shift:
                base = last
                continue
            for index in (index for run in stretch for index in run.indices):
                self.written[index] = layout.shifted(self.written[index], shift)
            for left, right in ((before, first), (last, after)):
                if left and right and self._follows(left, right, max(left.size, right.size)):
                    for index in range(left.indices[-1] + 1, right.indices[0]):  # PDFium may see a new line there.
                        self.written[index] = self.written[index].strip("\r\n")

    def _between(self, left: _Run, right: _Run) -> list[str]:
        return self.written[left.indices[-1] + 1 : right.indices[0]]

    def _follows(self, left: _Run, right: _Run, size: float) -> bool:
        """Whether a run starts beside the other's last letter, and on its line."""
        is_near = math.dist(self._origin(left.indices[-1]), right.origin) < 1.5 * size
        return is_near and abs(right.rise_over(left)) * left.size < 0.8 * size


def _shift(run: _Run, base: _Run, may_be_as_large: bool) -> str:
    ratio, rise = run.size / base.size, run.rise_over(base)
    is_small = 0.4 < ratio < 0.9 and abs(rise) > 0.07  # A smaller ratio is that of text beside a large initial.
    is_as_large = may_be_as_large and 0.9 <= ratio < 1.1 and abs(rise) > 0.15
    if run.text.is_transcript or not (is_small or is_as_large):
        return ""
    return layout.RAISED if rise > 0 else layout.LOWERED
