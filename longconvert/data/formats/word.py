"""The text of a Word file, as Word shows it once its tracked changes are accepted."""

import email
import email.policy
import io
import posixpath
import re
import string
import zipfile
from collections.abc import Iterable
from typing import IO, NamedTuple
from urllib.parse import unquote
from xml.etree.ElementTree import Element, fromstring

from ...common import extras
from .. import files
from . import layout, word_equations, word_styles
from .word_styles import Numbering, Settings, Styles, is_on, value

# Settings, tracked deletions, and the second copies of text boxes and of moved text.
UNSEEN = ("pPr", "rPr", "tblPr", "trPr", "tcPr", "sdtPr", "sectPr", "del", "moveFrom", "Fallback")
CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
SYMBOL_FONT = str.maketrans(
    string.ascii_uppercase + string.ascii_lowercase + "\xa3\xa5\xae\xb3\xb4\xb7\xb8\xb9\xbb\xd2\xd3\xd4",
    "ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖαβχδεφγηιϕκλµνοπθρστυϖωξψζ≤∞→≥×•÷≠≈®©™",  # noqa: RUF001
)
WINGDINGS = {0x20: " ", 0x6F: "☐", 0xA8: "☐", 0x78: "☒", 0xFD: "☒", 0xFE: "☑", 0xFB: "✗", 0xFC: "✓", 0xE0: "→"}
# Word draws these fields anew each time, and stores no result.
DRAWN_FIELD = re.compile(r"\s*(EQ(?=\s+\\)|SYMBOL(?=\s+\d)|AUTONUM\w*|LISTNUM)\b")
NOTE_STYLES = {"footnote": "decimal", "endnote": "lowerRoman"}


def word_text(file: IO[bytes], name: str) -> str:
    """A line for each paragraph or row: each distinct page header, the body, the notes, and each distinct footer."""
    files.check_inflated_size(file, name)
    return layout.without_blank_lines(_Reader(zipfile.ZipFile(file), name).whole())


class _Place(NamedTuple):
    """What an element takes from those around it."""

    part: str  # The member of the archive that it is in.
    background: str  # Empty if the colour is not known.
    run: Settings
    inserts: list[str]  # The text boxes, charts and diagrams of its paragraph, which follow the paragraph.
    note_mark: str = ""
    table_style: str = ""


class _Reader:
    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self.archive = archive
        self.name = name
        self.members = {member.lower(): member for member in archive.namelist()}
        self.styles = Styles(self._root("word/styles.xml"))
        self.numbering = Numbering(self._root("word/numbering.xml"))
        self.settings = self._root("word/settings.xml")
        self.links: dict[str, dict[str | None, str]] = {}
        self.note_marks: dict[str, dict[str | None, str]] = {kind: {} for kind in NOTE_STYLES}
        self.note_formats: dict[str, tuple[int, str]] = {}

    def whole(self) -> str:
        main = min((member for member in self.members if re.fullmatch(r"word/document\d*\.xml", member)), default="")
        if not main:
            raise ValueError(
                f"{self.name} is an archive, or not a Word document; unpack it, or save it as .docx or PDF."
            )
        document = self._root(main)
        replaced = set(document.iterfind(".//sectPrChange/sectPr"))
        sections = [section for section in document.iter("sectPr") if section not in replaced]
        for kind, style in NOTE_STYLES.items():
            start = "1"
            for source in (self.settings, *sections[:1]):
                start = value(source, f"{kind}Pr/numStart", start)
                style = value(source, f"{kind}Pr/numFmt", style)
            self.note_formats[kind] = (int(start), style)
        headers, footers = (self._shown_margins(sections, kind, main) for kind in ("header", "footer"))
        roots = [document, *headers.values(), *footers.values()]
        has_backdrop = any(element.tag in ("anchor", "pict", "background") for root in roots for element in root.iter())
        page = _Place(main, "" if has_backdrop else "FFFFFF", {}, [])

        body = self.text(document, page)
        notes = []
        for kind, marks in self.note_marks.items():
            part = f"word/{kind}s.xml"
            by_id = {note.get("id"): note for note in self._root(part)}
            for key in [key for key in marks if key in by_id]:
                notes.append(self.text(by_id[key], page._replace(part=part, note_mark=marks[key])))
        top, bottom = (
            dict.fromkeys(self.text(root, page._replace(part=part)) for part, root in margins.items())
            for margins in (headers, footers)
        )
        return "\n".join([*top, body, *notes, *bottom, *page.inserts])

    def _root(self, part: str) -> Element:
        """A part without its namespaces, in which alone strict and transitional OOXML differ; empty if it is absent."""
        root = fromstring(self.archive.read(self.members[part])) if part in self.members else Element("absent")
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
            element.attrib = {name.rpartition("}")[2]: text for name, text in element.items()}
        return root

    def _linked(self, part: str, key: str | None, what: str) -> str:
        """The part to which another refers by `key`."""
        folder, file = posixpath.split(part)
        if part not in self.links:
            links = self._root(f"{folder}/_rels/{file}.rels")
            self.links[part] = {link.get("Id"): unquote(link.get("Target", "")).lower() for link in links}
        target = posixpath.normpath(posixpath.join(folder, self.links[part].get(key, ""))).lstrip("/")
        if target not in self.members:
            raise self._unreadable(f"{what} that is stored outside the file")
        return target

    def _unreadable(self, what: str) -> ValueError:
        return ValueError(f"{self.name} has {what}, which cannot be read; save the document as PDF.")

    def _shown_margins(self, sections: list[Element], kind: str, main: str) -> dict[str, Element]:
        """The headers or footers that are switched on. A section takes those that it lacks from the one before."""
        has_even = is_on(self.settings.find("evenAndOddHeaders"))
        keys: dict[str, str | None] = {}
        shown = []
        for section in sections:
            keys |= {item.get("type", "default"): item.get("id") for item in section.findall(f"{kind}Reference")}
            switches = {"first": is_on(section.find("titlePg")), "default": True, "even": has_even}
            shown += [
                self._linked(main, keys[page], f"a {kind}") for page in switches if switches[page] and page in keys
            ]
        return {part: self._root(part) for part in dict.fromkeys(shown)}

    def text(self, element: Element, place: _Place) -> str:
        match element.tag:
            case "t":
                return _in_font(element.text or "", value(place.run.get("rFonts"), attribute="ascii"))
            case "r":
                return self._run(element, place)
            case "tbl":
                place = place._replace(table_style=value(element, "tblPr/tblStyle"))
            case "tr":
                return self._row(element, place)
            case tag if tag in UNSEEN:
                return ""
            case tag if tag in CHARACTERS:
                return CHARACTERS[tag]
            case tag if tag in word_equations.STRUCTURES and len(element):
                return word_equations.structure_text(element, lambda inner: self.text(inner, place))
            case "oMath":
                return word_equations.GAP + self._children(element, place) + word_equations.GAP
            case "sym":
                return _in_font(chr(int(element.get("char", "20"), 16)), element.get("font", ""))
            case "ruby":
                base, reading = (self._children(element.findall(tag), place) for tag in ("rubyBase", "rt"))
                return f"{base}({reading})"
            case "ffData":
                return _form_field(element)
            case "footnoteReference" | "endnoteReference":
                return self._note_mark(element)
            case "footnoteRef" | "endnoteRef":
                return place.note_mark
            case "AlternateContent":  # Its first form that has text.
                for form in element:
                    inserts = len(place.inserts)
                    if (text := self._children(form, place)) or any(place.inserts[inserts:]):
                        return text
                return ""
            case "anchor" | "inline" if value(element, "docPr", attribute="hidden") in ("1", "true"):
                return ""
            case "txbxContent" | "textpath" | "relIds" | "chart":
                place.inserts.append(self._insert(element, place._replace(background="", run={})))
                return ""
            case "altChunk":
                return self._inserted_file(self._linked(place.part, element.get("id"), "an inserted file")) + "\n"
            case "instrText" | "fldSimple" if field := DRAWN_FIELD.match(element.get("instr") or element.text or ""):
                if not len(element):
                    raise self._unreadable(f"a field of the kind {field[1]}")
            case "OLEObject" if element.get("DrawAspect") != "Icon":
                raise self._unreadable(f"an embedded object ({element.get('ProgID', 'OLE')})")
            case "control" | "subDoc":
                raise self._unreadable("an ActiveX control" if element.tag == "control" else "a subdocument")
        return self._children(element, place)

    def _children(self, elements: Iterable[Element], place: _Place) -> str:
        pieces = []
        joined: list[str] = []  # Paragraphs whose marks were deleted, which run on into the next.
        for element in elements:
            if element.tag == "p":
                pieces.append(self._paragraph(element, place, joined))
            elif text := self.text(element, place):
                pieces.append(_line(joined) + text if joined else text)
                joined.clear()
        return "".join(pieces) + (_line(joined) if joined else "")

    def _paragraph(self, paragraph: Element, place: _Place, joined: list[str]) -> str:
        settings, run = self.styles.of_paragraph(paragraph, place.table_style)
        background = word_styles.fill_of(settings.get("shd"), place.background)
        properties = paragraph.find("pPr")
        mark = run if properties is None else self.styles.of_run(properties, run)
        inside = place._replace(run=run, background=background, inserts=[])
        joined.append(self._children(paragraph, inside))
        if "del" in mark or "moveFrom" in mark:
            place.inserts.extend(inside.inserts)
            return ""
        text = _line(joined)
        joined.clear()
        is_blank = not text.strip()
        number = "" if is_blank and is_on(mark.get("vanish")) else self.numbering.next(settings)
        if is_blank and word_styles.is_struck_out(mark):  # It is counted, and its number is struck out with it.
            number = ""
        return number + text + "".join(f"{insert}\n" for insert in inside.inserts)

    def _run(self, run: Element, place: _Place) -> str:
        settings = self.styles.of_run(run, place.run)
        if not word_styles.is_legible(settings, place.background):
            return ""
        text = self._children(run, place._replace(run=settings))
        return layout.shifted(text, word_styles.shift_of(settings)) if text.strip() else text

    def _row(self, row: Element, place: _Place) -> str:
        if row.find("trPr/del") is not None:
            return ""
        cells: list[str] = []
        skipped = int(value(row, "trPr/gridBefore", "0"))
        for cell in _cells(row):
            if cell.find("tcPr/cellDel") is None:
                cells += [""] * min(skipped, layout.MOST_COLUMNS - len(cells))
                is_merged = any(merge.get("val") != "restart" for merge in cell.iterfind("tcPr/vMerge"))
                background = word_styles.fill_of(cell.find("tcPr/shd"), "")  # The table's style may paint it.
                cells.append("" if is_merged else self._children(cell, place._replace(background=background)))
                skipped = int(value(cell, "tcPr/gridSpan", "1")) - 1
        holds_table = row.find("tc/tbl") is not None
        return ("\n".join(cells) if holds_table else layout.table_row(cells)) + "\n"

    def _note_mark(self, reference: Element) -> str:
        """The mark in brackets. Only the notes that were met here are read."""
        kind = reference.tag.removesuffix("Reference")
        marks = self.note_marks[kind]
        start, style = self.note_formats[kind]
        if reference.get("customMarkFollows") in ("1", "true", "on"):  # The mark is typed, and is not counted.
            self.note_formats[kind] = (start - 1, style)
            return marks.setdefault(reference.get("id"), "")
        return marks.setdefault(reference.get("id"), f"[{layout.numeral(start + len(marks), style)}]")

    def _insert(self, element: Element, place: _Place) -> str:
        """A text box, WordArt, SmartArt, or a chart's titles and a row for each of its points."""
        if element.tag in ("txbxContent", "textpath"):
            return element.get("string") or self._children(element, place)
        root = self._root(self._linked(place.part, element.get("dm") or element.get("id"), "a diagram or a chart"))
        lines = [self._children(root.iter("p"), place)]
        for series in root.iter("ser"):
            lines.append(series.findtext("tx//v", ""))
            labels, values = (
                {point.get("idx"): point.findtext("v", "") for tag in tags for point in series.iterfind(f"{tag}//pt")}
                for tags in (("cat", "xVal"), ("val", "yVal"))
            )
            lines += [f"{labels.get(index, '')}\t{number}" for index, number in values.items()]
        return "\n".join(lines)

    def _inserted_file(self, part: str) -> str:
        """A file that Word merges into the document when it opens it."""
        content = self.archive.read(self.members[part])
        name = f"{self.name} ({part})"
        if content.startswith(files.ZIP):
            return word_text(io.BytesIO(content), name)
        if content.lstrip().startswith(b"{\\rt") or part.endswith(".xml"):
            raise self._unreadable(f"an inserted file ({part})")
        if part.endswith((".mht", ".mhtml")):
            message = email.message_from_bytes(content, policy=email.policy.default).get_body(("html",))
            if message is None:
                raise self._unreadable(f"an inserted file ({part})")
            text = message.get_content()
        else:
            text = files.whole_text(io.BytesIO(content), name, files.ReadOptions()) if content.strip() else ""
        if part.endswith(".txt"):
            return text.replace("\r\n", "\n")
        extras.require("documents")
        from .html import html_text

        return html_text(text, is_xhtml=part.endswith(".xhtml"))


def _line(pieces: list[str]) -> str:
    return layout.mark_shifts(word_equations.close_gaps("".join(pieces))) + "\n"


def _cells(element: Element) -> Iterable[Element]:
    """The cells of a row, also those inside content controls."""
    for child in element:
        yield from [child] if child.tag == "tc" else _cells(child)


def _in_font(text: str, font: str) -> str:
    """Symbol and Wingdings draw other characters than those stored."""
    if font == "Symbol":
        return "".join(chr(ord(character) % 0xF000) for character in text).translate(SYMBOL_FONT)
    if "dings" in font:
        return re.sub("[ -\xff\uf020-\uf0ff]", lambda found: WINGDINGS.get(ord(found[0]) % 0xF000, "•"), text)
    return text


def _form_field(field: Element) -> str:
    """A tick box or a drop-down list of the older kind. A text field's content is in the runs that follow."""
    if (box := field.find("checkBox")) is not None:
        states = [*box.findall("checked"), *box.findall("default"), None]
        return layout.TICKED if is_on(states[0]) else layout.UNTICKED
    entries = [entry.get("val", "") for entry in field.iterfind("ddList/listEntry")]
    chosen = int(value(field, "ddList/result") or value(field, "ddList/default", "0"))
    return "".join(f"{word_equations.GAP}{entry}{word_equations.GAP}" for entry in entries[chosen : chosen + 1])
