"""The text of a Word file, as Word shows it. No library that was tried gives its clause numbers and symbols."""

import re
import string
import zipfile
from typing import IO
from xml.etree.ElementTree import Element, fromstring

from ..files import check_inflated_size

PARTS = ("header", "document", "footnotes", "endnotes", "footer")
# Settings, tracked deletions, and the second copies of text boxes and of moved text.
UNSEEN = ("pPr", "del", "moveFrom", "Fallback")
CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
BEFORE = {"txbxContent": "\n", "den": "/", "sup": "^", "sub": "_", "rad": "√"}  # Text boxes, and parts of equations.
TERMS = ("num", "den", "sup", "rad")  # In one line, a sum in these needs brackets.
SYMBOL_FONT = str.maketrans(
    string.ascii_uppercase + string.ascii_lowercase + "\xa3\xa5\xae\xb3\xb4\xb7\xb8\xb9\xbb\xd2\xd3\xd4",
    "ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖαβχδεφγηιϕκλµνοπθρστυϖωξψζ≤∞→≥×•÷≠≈®©™",  # noqa: RUF001
)
WINGDINGS = {0x6F: "☐", 0xA8: "☐", 0x78: "☒", 0xFD: "☒", 0xFE: "☑", 0xFB: "✗", 0xFC: "✓", 0xE0: "→"}
OFF = ("0", "false", "off")


def word_text(file: IO[bytes], name: str) -> str:
    """A line for each paragraph: each distinct page header, the body, the notes, and each distinct footer."""
    check_inflated_size(file, name)
    archive = zipfile.ZipFile(file)

    def parts(kind: str) -> list[Element]:
        members = [member for member in archive.namelist() if re.fullmatch(rf"word/{kind}\d*\.xml", member)]
        return [_without_namespaces(fromstring(archive.read(member))) for member in sorted(members)]

    if not parts("document"):
        raise ValueError(f"{name} is an archive, or not a Word document; unpack it, or save it as .docx or PDF.")
    definitions = Element("definitions")
    definitions.extend(parts("styles") + parts("numbering"))
    reader = _Reader(definitions)
    texts = dict.fromkeys(reader.text(part) for kind in PARTS for part in parts(kind))
    return "\n".join(filter(str.strip, "".join(texts).split("\n")))


def _without_namespaces(root: Element) -> Element:
    """Strict and transitional OOXML differ only in them."""
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        element.attrib = {name.rpartition("}")[2]: value for name, value in element.items()}
    return root


def _value(element: Element | None, path: str, default: str = "", attribute: str = "val") -> str:
    found = None if element is None else element.find(path)
    return default if found is None else found.get(attribute, "true")


class _Reader:
    """Walks a document in order, and counts its numbered paragraphs."""

    def __init__(self, definitions: Element) -> None:
        self.styles = {style.get("styleId"): style for style in definitions.iter("style")}
        self.lists = {item.get("numId"): item for item in definitions.iter("num")}
        schemes = list(definitions.iter("abstractNum"))
        of_list_style = {_value(scheme, "styleLink"): scheme for scheme in schemes if _value(scheme, "styleLink")}
        self.schemes = {
            scheme.get("abstractNumId"): of_list_style.get(_value(scheme, "numStyleLink"), scheme) for scheme in schemes
        }
        self.counts: dict[Element, dict[int, int]] = {}  # For each numbering scheme, the current number at each level.
        self.restarted: set[tuple[Element, int]] = set()

    def text(self, element: Element) -> str:
        if element.tag in UNSEEN or (
            element.tag == "r" and (self._setting(element, "rPr", "vanish") or "0") not in OFF
        ):
            return ""
        if element.tag == "t":
            return element.text or ""
        if element.tag == "sym":
            code = int(element.get("char", "20"), 16) % 0xF000
            return WINGDINGS.get(code, "•") if "dings" in element.get("font", "") else chr(code).translate(SYMBOL_FONT)
        text = CHARACTERS.get(element.tag) or "".join(map(self.text, element))
        if element.tag == "r" and _value(element, "rPr/rFonts", attribute="ascii") == "Symbol":
            return "".join(chr(ord(character) % 0xF000) for character in text).translate(SYMBOL_FONT)
        if element.tag == "p":
            is_gone = not text and any(element.find(f"pPr/rPr/{mark}") is not None for mark in ("del", "vanish"))
            return "" if is_gone else f"{self._number(element)}{text}\n"
        if element.tag == "d" or (element.tag in TERMS and re.search(r"\w\s*[-+\u2212]", text)):
            text = f"({text})"
        return text and BEFORE.get(element.tag, "") + text

    def _setting(self, element: Element, group: str, path: str) -> str:
        """A setting of a paragraph or a run, or else of its style or of one that the style is based on."""
        value = _value(element, f"{group}/{path}")
        style = self.styles.get(_value(element, f"{group}/{group[0]}Style"))
        for _ in self.styles:  # No chain is longer, unless it is a circle.
            if value or style is None:
                break
            value = _value(style, f"{group}/{path}")
            style = self.styles.get(_value(style, "basedOn"))
        return value

    def _number(self, paragraph: Element) -> str:
        """A paragraph's automatic number or bullet, with a space after it."""
        numbered = self.lists.get(self._setting(paragraph, "pPr", "numPr/numId"))
        scheme = self.schemes.get(_value(numbered, "abstractNumId"))
        if numbered is None or scheme is None:
            return ""
        definitions = [*scheme.iter("lvl"), *numbered.iter("lvl")]
        levels = {int(level.get("ilvl", 0)): level for level in definitions}
        depth = int(self._setting(paragraph, "pPr", "numPr/ilvl") or 0)
        counts = {level: int(_value(levels[level], "start", "0")) for level in levels if level <= depth}
        earlier = self.counts.get(scheme, {})
        counts |= {level: count + (level == depth) for level, count in earlier.items() if level <= depth}
        restart = _value(numbered, f"lvlOverride[@ilvl='{depth}']/startOverride")
        if restart and (numbered, depth) not in self.restarted:
            self.restarted.add((numbered, depth))
            counts[depth] = int(restart)
        self.counts[scheme] = counts

        if _value(levels.get(depth), "numFmt") == "bullet":
            return "• "
        number = _value(levels.get(depth), "lvlText")
        is_legal = _value(levels.get(depth), "isLgl", "0") not in OFF
        for level, count in counts.items():
            style = "decimal" if is_legal else _value(levels.get(level), "numFmt")
            number = number.replace(f"%{level + 1}", _formatted(count, style))
        return number and f"{number} "


def _formatted(count: int, style: str) -> str:
    if style.endswith("Letter"):
        text = string.ascii_lowercase[(count - 1) % 26] * ((count + 25) // 26)
    elif style.endswith("Roman"):
        ones = ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")
        text = "c" * (count // 100) + ones[count // 10 % 10].translate(str.maketrans("ivx", "xlc")) + ones[count % 10]
    else:
        text = {"none": "", "decimalZero": f"{count:02}"}.get(style, str(count))
    return text.upper() if style.startswith("upper") else text
