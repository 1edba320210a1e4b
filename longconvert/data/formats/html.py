"""The text of a web page, as a browser shows it."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from xml.etree.ElementTree import Element, SubElement

import tinycss2
from selectolax.lexbor import LexborHTMLParser, LexborNode

from . import html_styles, layout
from .html_styles import Node, Style, StyleSheets

SELF_CLOSED = re.compile(r"<(?!br\b)([\w:-]+)(\s[^<>]*)?/>")
LIST_STYLE = re.compile(r"none|decimal[\w-]*|(lower|upper)-\w+|disc|circle|square")
SHIFTS = {"sup": layout.RAISED, "sub": layout.LOWERED}
KEPT_SPACE = "\xa0"  # Stands for a space of preformatted text while the others are collapsed.

Steps = Iterator["Steps"]


def html_text(markup: str, is_xhtml: bool = False) -> str:
    """A line for each block, and a tab between the cells of a table."""
    if is_xhtml or markup.lstrip().startswith("<?xml"):  # There `<script/>` is closed, and in HTML it is not.
        markup = SELF_CLOSED.sub(r"<\1\2></\1>", markup)
    # The parser would move text out of a `<noscript>`, which a browser skips as it does a `<noembed>`.
    root = _parse(re.sub(r"(?i)(</?)noscript\b", r"\1noembed", markup))
    reader = _Reader(StyleSheets(root))
    steps = [reader.read(Node.from_html_root(root), _Box(reader.sheets.root_style))]
    while steps:
        if step := next(steps[-1], None):
            steps.append(step)
        else:
            steps.pop()
    text = re.sub(" {2,}", " ", layout.mark_shifts("".join(reader.pieces)))
    return layout.without_blank_lines(text).replace(KEPT_SPACE, " ")


def _parse(markup: str) -> Element:
    """The tree that a browser builds, in the form that selectors are matched against."""
    root = Element("document")
    page = LexborHTMLParser(markup).root
    assert page is not None  # The parser makes an `<html>` for any text.
    unread: list[tuple[Element, Iterable[LexborNode]]] = [(root, [page])]
    while unread:
        element, nodes = unread.pop()
        texts: list[list[str]] = [[]]  # Before the first child, and after each.
        for node in nodes:
            if node.is_text_node:
                texts[-1].append(node.text_content or "")
            elif node.is_element_node:
                attributes = {name: value or "" for name, value in node.attributes.items()}
                child = SubElement(element, node.tag or "", attributes)
                unread.append((child, node.iter(include_text=True)))
                texts.append([])
        element.text = "".join(texts[0])
        for child, tail in zip(element, texts[1:], strict=True):
            child.tail = "".join(tail)
    return root[0]


@dataclass
class _Counter:
    """The number of a list, or a counter of CSS. It lasts until its `scope` ends."""

    value: int
    scope: "_Box"
    outer: "_Counter | None" = None
    step: int = 1


@dataclass
class _Box:
    """An element that is being read."""

    style: Style
    shift: str = ""
    counters: dict[str, _Counter] = field(default_factory=dict)
    cells: list[tuple[int, Element]] = field(default_factory=list)  # Of a row: each with the piece that starts it.
    rows_left: dict[int, int] = field(default_factory=dict)  # Of a table: how far down each column is merged.


class _Reader:
    def __init__(self, sheets: StyleSheets) -> None:
        self.sheets = sheets
        self.pieces: list[str] = []
        self.marker = ""  # A list item's number, which waits for the item's first text.
        self.rows = 0

    def read(self, node: Node, parent: _Box) -> Steps:
        """Write an element. Each child is yielded as a step, since unclosed tags nest deeper than Python recurses."""
        element = node.etree_element
        styles = self.sheets.of(node)
        declared = styles[None]
        # A page that is hidden as a whole is waiting for its script.
        if html_styles.is_left_out(declared) and element.tag not in ("html", "body"):
            return
        display = declared.get("display", "inline")
        is_flex_item = parent.style.get("display", "").endswith(("flex", "grid"))
        is_floated = declared.get("float", "none") != "none" or html_styles.is_positioned(declared)
        is_block = not display.startswith(("inline", "contents", "ruby", "initial", "unset"))
        is_apart = is_flex_item or is_floated or display.startswith("inline-")
        shift = "" if is_block else SHIFTS.get(element.tag) or html_styles.shift_of(declared)
        _count(element, declared, parent)
        box = _Box(html_styles.inherit(declared, parent.style), counters=dict(parent.counters))
        box.shift = "" if is_block else shift or parent.shift
        if element.tag in ("ol", "ul", "menu"):
            step = -1 if "reversed" in element.attrib else 1
            first = _integer(element.get("start"), len(element.findall("li")) if step < 0 else 1)
            box.counters["list-item"] = _Counter(first - step, box, box.counters.get("list-item"), step)

        if display == "table-cell":
            parent.cells.append((len(self.pieces), element))
        start, rows = len(self.pieces), self.rows
        self._separate(is_block, is_apart or html_styles.has_gap(declared, "left"))
        if shift and parent.shift and self.pieces[-1:] and self.pieces[-1].endswith(parent.shift):
            self._write("^" if shift == layout.RAISED else "_", box)  # As in a power of a power.
        if display == "list-item":
            self.marker += _marker(box)
        self._write_generated(styles.get("before"), element, box)
        if element.tag in ("input", "select"):
            self._write(_field_text(element), box)
        elif element.tag == "iframe":
            self.pieces.append(html_text(element.attrib["srcdoc"]) if element.get("srcdoc") else "")
        else:
            self._write(element.text, box)
            for child in node.iter_children():
                yield self.read(child, box)
                self._write(child.etree_element.tail, box)
        self._write_generated(styles.get("after"), element, box)
        if display == "list-item":
            self.marker = ""
        if display == "table-row":
            if box.cells and self.rows == rows:  # A row that holds a table only lays out the page.
                self._join_cells(start, box, parent)
            self.rows += 1
        self._separate(is_block, is_apart or html_styles.has_gap(declared, "right"))

    def _separate(self, by_line: bool, by_space: bool) -> None:
        if by_line or by_space:
            self.pieces.append("\n" if by_line else " ")

    def _write(self, text: str | None, box: _Box) -> None:
        if not text:
            return
        text = text.replace("\xad", "")  # A soft hyphen.
        spacing = box.style.get("white-space", "")
        if not html_styles.is_legible(box.style):
            text = " "
        elif spacing.startswith(("pre", "break-spaces")):
            text = text if spacing == "pre-line" else text.replace(" ", KEPT_SPACE)
        else:
            text = re.sub(r"\s+", " ", text)
        if text.strip():
            text = self.marker + layout.shifted(text, box.shift)
            self.marker = ""
        self.pieces.append(text)

    def _write_generated(self, declared: Style | None, element: Element, box: _Box) -> None:
        """The `content` of a `::before` or an `::after`, which is how many pages number their clauses."""
        if not declared or "content" not in declared or html_styles.is_left_out(declared):
            return
        _count(None, declared, box)
        text = ""
        for token in tinycss2.parse_component_value_list(declared["content"]):
            if token == "/":  # What follows is for screen readers.
                break
            text += _generated(token, element, box)
        text = re.sub("[\ue000-\uf8ff]", "", text)  # The pictures of icon fonts.
        is_apart = any(map(str.isalnum, text)) or declared.get("display", "inline") != "inline"
        self._write(f" {text} " if is_apart else text, _Box(html_styles.inherit(declared, box.style), box.shift))

    def _join_cells(self, start: int, row: _Box, table: _Box) -> None:
        """Make one line of the pieces from `start`. A merged cell stands in the first of its places."""
        bounds = [start, *(first for first, _ in row.cells[1:]), len(self.pieces)]
        cells: list[str] = []
        for first, end, (_, cell) in zip(bounds, bounds[1:], row.cells, strict=False):
            while len(cells) in table.rows_left:
                cells.append("")
            columns = range(len(cells), min(len(cells) + _integer(cell.get("colspan"), 1), layout.MOST_COLUMNS))
            table.rows_left |= dict.fromkeys(columns, _integer(cell.get("rowspan"), 1))
            cells.append("".join(self.pieces[first:end]))
        table.rows_left = {column: rows - 1 for column, rows in table.rows_left.items() if rows > 1}
        self.pieces[start:] = ["\n", layout.table_row(cells)]


def _integer(text: str | None, default: int) -> int:
    found = re.match(r"\s*[-+]?\d{1,9}", text or "")
    return int(found[0]) if found else default


def _count(element: Element | None, declared: Style, scope: _Box) -> None:
    """Change the counters that an element and its later siblings share."""
    if element is not None and declared.get("display") == "list-item":
        item = scope.counters.setdefault("list-item", _Counter(0, scope))
        item.value = _integer(element.get("value"), item.value + item.step)
    for action in ("counter-reset", "counter-increment", "counter-set"):
        for name, number in re.findall(r"([\w-]+)(?:\s+([-+]?\d+))?", declared.get(action, "")):
            counter = scope.counters.get(name)
            if counter is None or (action == "counter-reset" and counter.scope is not scope):
                counter = scope.counters[name] = _Counter(0, scope, outer=counter)
            if action != "counter-increment":
                counter.value = _integer(number, 0)
            elif name != "list-item":
                counter.value += _integer(number, 1)


def _marker(item: _Box) -> str:
    found = LIST_STYLE.search(item.style.get("list-style-type", ""))
    style = found[0] if found else "disc"
    if style == "none" or not html_styles.is_legible(item.style):
        return ""
    if style in ("disc", "circle", "square"):
        return "• "
    return f"{layout.numeral(item.counters['list-item'].value, style)}. "


def _generated(token: tinycss2.ast.Node, element: Element, box: _Box) -> str:
    if token.type != "function":
        return token.value if token.type == "string" else ""
    names = [argument.value for argument in token.arguments if argument.type == "ident"]
    if token.lower_name == "attr" and names:
        return element.get(names[0], "")
    if token.lower_name not in ("counter", "counters") or not names:
        return ""
    numbers = []
    counter: _Counter | None = box.counters.get(names[0], _Counter(0, box))
    while counter:
        numbers.append(layout.numeral(counter.value, names[1] if names[1:] else "decimal"))
        counter = counter.outer if token.lower_name == "counters" else None
    separator = "".join(argument.value for argument in token.arguments if argument.type == "string")
    return separator.join(reversed(numbers))


def _field_text(element: Element) -> str:
    """What an `<input>` or a `<select>` is filled with."""
    if element.tag == "select":
        options = list(element.iter("option"))
        chosen = [option for option in options if "selected" in option.attrib]
        if "multiple" not in element.attrib:
            chosen = chosen[-1:] or options[:1]
        return ", ".join(option.get("label") or "".join(option.itertext()) for option in chosen)
    kind = element.get("type", "").lower()
    if kind in ("checkbox", "radio"):
        return layout.TICKED if "checked" in element.attrib else layout.UNTICKED
    return "" if kind in ("range", "color", "image", "file") else element.get("value", "")
