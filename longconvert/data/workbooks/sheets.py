"""The sheets of an Excel or OpenDocument workbook. Only filled cells are kept, so one in a far corner costs nothing.

The XML is read here, since calamine gives no number formats and makes a full grid, and openpyxl refuses a workbook for
a style that Excel accepts.
"""

import io
import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import IO
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from zipfile import ZipFile, is_zipfile

from ...common import extras
from ..cells import Shown
from ..files import OLD_OFFICE, check_inflated_size, open_bytes
from .number_formats import BUILT_IN, formatted

Rows = Iterator[tuple[int, dict[int, str]]]  # A row's number, from 1, and its cells by their columns, from 0.

MOST_ROWS = 1_048_576
MOST_COLUMNS = 16_384


@dataclass(frozen=True)
class Sheet:
    name: str
    is_visible: bool
    rows: Callable[[], Rows]


@contextmanager
def open_sheets(path: Path) -> Iterator[list[Sheet]]:
    with open_bytes(path) as file:
        check_inflated_size(file, path)
        unreadable = ValueError(f"{path} is an archive, or an encrypted or damaged workbook; save it as .xlsx.")
        if file.read(4) == OLD_OFFICE:
            yield _old_excel_sheets(file, unreadable)
            return
        names = ZipFile(file).namelist() if is_zipfile(file) else []
        if "content.xml" in names:
            yield _open_document_sheets(ElementTree.fromstring(ZipFile(file).read("content.xml")))
        elif "xl/workbook.xml" in map(_member_key, names):
            yield _Excel(ZipFile(file)).sheets()
        else:
            raise unreadable


class _Excel:
    def __init__(self, archive: ZipFile) -> None:
        self.archive = archive
        self.members = {_member_key(name): name for name in archive.namelist()}
        workbook = ElementTree.fromstring(archive.read(self.members["xl/workbook.xml"]))
        self.listed = workbook.findall("{*}sheets/{*}sheet")
        self.from_1904 = any(item.get("date1904") in ("1", "true") for item in workbook.findall("{*}workbookPr"))

    def sheets(self) -> list[Sheet]:
        links = self._elements("_rels/workbook.xml.rels", "Relationship")
        parts = {link.attrib["Id"]: link.attrib["Target"] for link in links}
        sheets = []
        for sheet in map(_attributes, self.listed):
            is_visible = sheet.get("state", "visible") == "visible"
            sheets.append(Sheet(sheet["name"], is_visible, partial(self._rows, parts[sheet["id"]])))
        return sheets

    @cached_property
    def _strings(self) -> list[str]:
        return list(map(_excel_text, self._elements("sharedStrings.xml", "si")))

    @cached_property
    def _format_of_style(self) -> dict[str, str]:
        styles = next(self._elements("styles.xml", "styleSheet"), Element("none"))
        own = styles.findall("{*}numFmts/{*}numFmt")
        codes = BUILT_IN | {int(item.attrib["numFmtId"]): item.get("formatCode", "") for item in own}
        used = styles.findall("{*}cellXfs/{*}xf")
        return {str(index): codes.get(int(style.get("numFmtId", 0)), "") for index, style in enumerate(used)}

    def _rows(self, part: str) -> Rows:
        number = 0
        for row in self._elements(part, "row"):
            number = int(row.get("r", number + 1))
            column = -1
            cells = {}
            for cell in row.findall("{*}c"):
                letters = cell.get("r", "").rstrip("0123456789")
                column = _column(letters) if letters else column + 1
                cells[column] = self._text(cell)
            yield number, cells

    def _text(self, cell: Element) -> str:
        kind = cell.get("t", "n")
        value = cell.findtext("{*}v")
        if kind == "inlineStr":
            return "".join(map(_excel_text, cell.findall("{*}is")))
        if not value or kind == "e":
            return ""
        if kind == "s":
            return self._strings[int(value)]
        if kind == "b":
            return _boolean(value in ("1", "true"))
        if kind == "n" and re.fullmatch(r"\s*[-+]?[\d.]+([eE][-+]?\d+)?\s*", value):
            return formatted(float(value), self._format_of_style.get(cell.get("s", "0"), ""), self.from_1904)
        return value

    def _elements(self, part: str, name: str) -> Iterator[Element]:
        """The elements of one name in a part, which may be absent. Each is emptied when the next is asked for."""
        member = self.members.get(_member_key(posixpath.normpath(posixpath.join("xl", part))))
        if member is None:
            return
        with self.archive.open(member) as file:
            for _, element in ElementTree.iterparse(file):
                if _local(element.tag) == name:
                    yield element
                    element.clear()


def _excel_text(string: Element) -> str:
    """A string's runs, without their phonetic guides. Excel writes a control character as `_x000D_`."""
    text = "".join(run.text or "" for run in (*string.findall("{*}t"), *string.findall("{*}r/{*}t")))
    return re.sub("_x(00[0-9A-Fa-f]{2})_", lambda match: chr(int(match[1], 16)), text).replace("\r\n", "\n")


def _column(letters: str) -> int:
    number = 0
    for letter in letters.upper()[:3]:
        number = 26 * number + ord(letter) - ord("A") + 1
    return number - 1


def _old_excel_sheets(file: IO[bytes], unreadable: ValueError) -> list[Sheet]:
    extras.require("documents")
    import xlrd

    file.seek(0)
    try:
        book = xlrd.open_workbook(
            file_contents=file.read(), formatting_info=True, ragged_rows=True, logfile=io.StringIO()
        )
    except xlrd.XLRDError as error:
        raise unreadable from error

    def text(cell: xlrd.sheet.Cell) -> str:
        if cell.ctype in (xlrd.XL_CELL_NUMBER, xlrd.XL_CELL_DATE):
            key = book.xf_list[cell.xf_index].format_key
            return formatted(
                cell.value, BUILT_IN.get(key) or book.format_map[key].format_str or "", bool(book.datemode)
            )
        if cell.ctype == xlrd.XL_CELL_BOOLEAN:
            return _boolean(bool(cell.value))
        return cell.value.replace("\r\n", "\n") if cell.ctype == xlrd.XL_CELL_TEXT else ""

    def rows(sheet: xlrd.sheet.Sheet) -> Rows:
        for number, cells in enumerate(sheet.get_rows(), 1):
            yield number, dict(enumerate(map(text, cells)))

    return [Sheet(sheet.name, not sheet.visibility, partial(rows, sheet)) for sheet in book.sheets()]


def _open_document_sheets(content: Element) -> list[Sheet]:
    hidden_styles = set()
    for style in content.findall("{*}automatic-styles/{*}style"):
        if any(_attributes(properties).get("display") == "false" for properties in style):
            hidden_styles.add(_attributes(style)["name"])
    sheets = []
    for table in content.findall("{*}body/{*}spreadsheet/{*}table"):
        attributes = _attributes(table)
        is_visible = attributes.get("style-name") not in hidden_styles
        sheets.append(Sheet(attributes["name"], is_visible, partial(_open_document_rows, table)))
    return sheets


def _open_document_rows(table: Element) -> Rows:
    """Equal neighbours, empty ones above all, are stored once with their count."""
    number = 1
    for row in table.iterfind(".//{*}table-row"):
        column = 0
        cells: dict[int, str] = {}
        for cell in row:
            attributes = _attributes(cell)
            end = min(column + int(attributes.get("number-columns-repeated", 1)), MOST_COLUMNS)
            text = "\n".join(map(_open_document_text, cell.findall("{*}p")))
            if attributes.get("value-type") == "error":
                text = ""
            elif "value" in attributes:
                text = Shown(text or attributes["value"], float(attributes["value"]))
            elif "boolean-value" in attributes:
                text = _boolean(attributes["boolean-value"] == "true")
            if text:
                cells |= dict.fromkeys(range(column, end), text)
            column = end
        end = min(number + int(_attributes(row).get("number-rows-repeated", 1)), MOST_ROWS + 1)
        if cells:
            yield from ((repeat, cells) for repeat in range(number, end))
        number = end


def _open_document_text(element: Element) -> str:
    spaces = " " * min(int(_attributes(element).get("c", 1)), 100)
    own = {"s": spaces, "tab": "\t", "line-break": "\n"}.get(_local(element.tag), element.text or "")
    return own + "".join(_open_document_text(child) + (child.tail or "") for child in element)


def _boolean(value: bool) -> Shown:
    return Shown(str(value).upper(), value)


def _member_key(name: str) -> str:
    return name.lower().replace("\\", "/").lstrip("/")


def _local(name: str) -> str:
    """An element's or an attribute's name without its namespace."""
    return name.rpartition("}")[2]


def _attributes(element: Element) -> dict[str, str]:
    return {_local(name): value for name, value in element.items()}
