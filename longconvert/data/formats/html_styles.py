"""The part of CSS that decides which text of a web page is shown, and where it is broken."""

import contextlib
import functools
import math
import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

import cssselect2
import tinycss2
from tinycss2.color4 import parse_color

from .layout import LOWERED, RAISED

Style = dict[str, str]

BROWSER_SHEET = """
head, title, script, style, template, noframes, noembed, canvas, audio, video, datalist, rp, [hidden],
dialog:not([open]), input[type=hidden i], input[type=password i], desc, defs, metadata, annotation, annotation-xml,
mphantom { display: none }
address, article, aside, blockquote, body, br, caption, center, dd, details, dialog, dir, div, dl, dt, fieldset,
figcaption, figure, footer, form, h1, h2, h3, h4, h5, h6, header, hgroup, hr, iframe, legend, listing, main, menu, mtr,
nav, ol, p, plaintext, pre, search, section, summary, table, text, ul, xmp { display: block }
button, img, input, select, svg, textarea, tspan[x], math, mfrac, mtd { display: inline-block }
li { display: list-item }
tr { display: table-row }
td, th { display: table-cell }
listing, plaintext, pre, textarea, xmp { white-space: pre }
del, s, strike { text-decoration: line-through }
a[href], button, input, select, textarea, mark { color: unknown }
ul, menu, dir { list-style-type: disc }
ol, ol[type="1"], li[type="1"] { list-style-type: decimal }
ol[type=a], li[type=a] { list-style-type: lower-alpha }
ol[type=A], li[type=A] { list-style-type: upper-alpha }
ol[type=i], li[type=i] { list-style-type: lower-roman }
ol[type=I], li[type=I] { list-style-type: upper-roman }
q::before { content: "“" }
q::after { content: "”" }
rt::before, :is(mfrac, msup, msub, msubsup) > mrow::before { content: "(" }
rt::after, :is(mfrac, msup, msub, msubsup) > mrow::after, msqrt::after, mroot::after { content: ")" }
msqrt::before, mroot::before { content: "√(" }
mfrac > :last-child::before { content: "/" }
mfrac > mrow:last-child::before { content: "/(" }
:is(msup, msubsup, mover, munderover, mroot) > :last-child { vertical-align: super }
:is(msub, msubsup, munder, munderover) > :nth-child(2) { vertical-align: sub }
"""
INHERITED = ("visibility", "white-space", "list-style-type", "font-size", "color", "background")
PROPERTIES = {
    *INHERITED,
    *("display", "opacity", "animation", "overflow", "clip", "height", "max-height", "width"),
    *("position", "float", "left", "top", "bottom", "text-indent", "vertical-align", "text-decoration"),
    *("margin", "margin-left", "margin-right", "padding", "padding-left", "padding-right", "background-image"),
    *("content", "counter-reset", "counter-increment", "counter-set"),
}
SYNONYMS = {
    "background-color": "background",
    "list-style": "list-style-type",
    "overflow-y": "overflow",
    "text-decoration-line": "text-decoration",
}
STYLING_ATTRIBUTES = {"bgcolor": "background", "background": "background-image", "color": "color", "text": "color"}
PIXELS = {"": 1, "px": 1, "pt": 4 / 3, "em": 16, "rem": 16, "ex": 8, "%": 0.16, "in": 96, "cm": 38, "mm": 3.8}
SCREEN_WIDTH = 1280
OFF_SCREEN = -999


class Node(cssselect2.ElementWrapper):
    """The library finds these two by recursion, which fails on a deep or a long page."""

    @property
    def ancestors(self) -> Iterator["Node"]:
        node = self
        while node := node.parent:
            yield node

    @property
    def previous_siblings(self) -> Iterator["Node"]:
        node = self
        while node := node.previous:
            yield node


class StyleSheets:
    """A browser's own rules, and those in the `<style>` elements of a page."""

    def __init__(self, root: Element) -> None:
        self.matcher = cssselect2.Matcher()
        sheets = [sheet.text or "" for sheet in root.iter("style") if _is_for_screen(sheet.get("media", ""))]
        for sheet in sheets:
            for selector, declarations in _rules(tinycss2.parse_stylesheet(sheet)):
                self.matcher.add_selector(selector, declarations)
        is_linked = any("stylesheet" in link.get("rel", "").lower() for link in root.iter("link"))
        has_unread_sheets = is_linked or any("@import" in sheet for sheet in sheets)
        self.root_style: Style = {} if has_unread_sheets else {"color": "black", "background": "white"}

    def of(self, node: Node) -> dict[str | None, Style]:
        """What is declared for an element, under None, and for its `before` and `after`."""
        attributes = node.etree_element.attrib
        hints = {STYLING_ATTRIBUTES[name]: attributes[name] for name in attributes.keys() & STYLING_ATTRIBUTES}
        rules = [(pseudo, declared) for _, _, pseudo, declared in _browser().match(node)]
        rules.append((None, (hints, {})))
        rules.extend((pseudo, declared) for _, _, pseudo, declared in self.matcher.match(node))
        rules.append((None, _declarations(attributes.get("style", ""))))
        styles: dict[str | None, Style] = {}
        for is_important in (False, True):
            for pseudo, declared in rules:
                styles.setdefault(pseudo, {}).update(declared[is_important])
        return styles


@functools.cache
def _browser() -> cssselect2.Matcher:
    matcher = cssselect2.Matcher()
    for selector, declarations in _rules(tinycss2.parse_stylesheet(BROWSER_SHEET)):
        matcher.add_selector(selector, declarations)
    return matcher


def _rules(
    rules: list[tinycss2.ast.Node],
) -> Iterator[tuple[cssselect2.compiler.CompiledSelector, tuple[Style, Style]]]:
    for rule in rules:
        if rule.type == "at-rule" and rule.content:
            keyword, condition = rule.lower_at_keyword, tinycss2.serialize(rule.prelude).strip()
            is_supported = keyword == "supports" and not condition.startswith("not")
            if keyword == "layer" or is_supported or (keyword == "media" and _is_for_screen(condition)):
                yield from _rules(tinycss2.parse_rule_list(rule.content))
        elif rule.type == "qualified-rule" and any(declared := _declarations(tinycss2.serialize(rule.content))):
            # One by one, since the library lacks some selectors that browsers have.
            selectors: list[list[tinycss2.ast.Node]] = [[]]
            for token in rule.prelude:
                if token == ",":
                    selectors.append([])
                else:
                    selectors[-1].append(token)
            for selector in selectors:
                with contextlib.suppress(cssselect2.SelectorError, NotImplementedError):
                    yield cssselect2.compile_selector_list(selector)[0], declared


def _is_for_screen(media: str) -> bool:
    """Whether a media query holds on a desktop's screen. One that asks for more than the width does not."""

    def holds(condition: str) -> bool:
        if bound := re.fullmatch(r"\(\s*(min-width\s*:|max-width\s*:|width\s*[<>]=?)(.*)\)", condition):
            return (pixels(bound[2]) <= SCREEN_WIDTH) == ("min" in bound[1] or ">" in bound[1])
        return condition in ("", "all", "screen", "only screen", "not print")

    return any(all(holds(part.strip()) for part in query.split(" and ")) for query in media.lower().split(","))


@functools.lru_cache(1024)
def _declarations(block: str) -> tuple[Style, Style]:
    """The normal ones, and the `!important` ones."""
    styles: tuple[Style, Style] = ({}, {})
    for item in tinycss2.parse_blocks_contents(block):
        if item.type == "declaration" and (name := SYNONYMS.get(item.lower_name, item.lower_name)) in PROPERTIES:
            value = tinycss2.serialize(token for token in item.value if token.type != "comment").strip()
            styles[item.important][name] = value if name.startswith(("content", "counter")) else value.lower()
    return styles


def pixels(length: str | None) -> float:
    """NaN, of which every comparison is false, for what is not a length."""
    found = re.fullmatch(r"\s*([-+]?(?:\d+\.?\d*|\.\d+))([a-z%]*)\s*", length) if length else None
    return float(found[1]) * PIXELS.get(found[2], 1) if found else math.nan


def inherit(declared: Style, parent: Style) -> Style:
    """An element's style. Its `background` is what lies behind its text, whichever element paints it."""
    style = {name: parent[name] for name in INHERITED if name in parent}
    style.update(item for item in declared.items() if item[1] not in ("inherit", "unset"))
    if declared.get("position", "static") != "static":  # It may lie over anything.
        style["background"] = declared.get("background", "unknown")
    elif declared.get("background") in ("none", "transparent"):
        style["background"] = parent.get("background", "unknown")
    if declared.get("background-image", "none") != "none":
        style["background"] = "unknown"
    return style


def is_positioned(style: Style) -> bool:
    return style.get("position") in ("absolute", "fixed")


def is_left_out(style: Style) -> bool:
    """Whether an element is hidden or struck out, with all that is in it."""
    is_faded = pixels(style.get("opacity")) == 0 and "animation" not in style
    is_folded = style.get("overflow") in ("hidden", "clip") and any(
        pixels(style.get(name)) <= 1 and "%" not in style[name] for name in ("height", "max-height", "width")
    )
    is_clipped = is_positioned(style) and bool(re.fullmatch(r"rect\(([01](px)?[ ,]*){4}\)", style.get("clip", "")))
    offsets = ("text-indent", "margin-left", *(("left", "top") if "position" in style else ()))
    is_off_screen = any(pixels(style.get(name)) <= OFF_SCREEN for name in offsets)
    is_struck_out = "line-through" in style.get("text-decoration", "")
    return style.get("display") == "none" or is_faded or is_folded or is_clipped or is_off_screen or is_struck_out


def is_legible(style: Style) -> bool:
    """Whether an element's own text shows. The elements in it may differ."""
    if style.get("visibility") in ("hidden", "collapse") or pixels(style.get("font-size")) == 0:
        return False
    color, background = _color(style.get("color", "")), _color(style.get("background", ""))
    return not (color and background and (color == background or color[-1] == 0))


@functools.lru_cache(1024)
def _color(text: str) -> tuple[float, ...] | None:
    color = parse_color(text)
    return None if color is None or isinstance(color, str) else tuple(color)


def shift_of(declared: Style) -> str:
    """Whether an inline element is `RAISED` or `LOWERED`, by more than the pixel that lines up an icon."""
    alignment = declared.get("vertical-align", "")
    rises = [pixels(alignment)]
    if declared.get("position") == "relative":
        rises += [-pixels(declared.get("top")), pixels(declared.get("bottom"))]
    is_small_at_top = alignment in ("top", "text-top") and "font-size" in declared
    if alignment == "super" or is_small_at_top or any(rise > 2 for rise in rises):
        return RAISED
    return LOWERED if alignment == "sub" or any(rise < -2 for rise in rises) else ""


def has_gap(declared: Style, side: str) -> bool:
    """Whether a margin or padding as wide as a space stands on the `left` or `right` of an inline element."""
    for name in ("margin", "padding"):
        sides = declared.get(name, "").split() or [""]  # Top, right, bottom, left; those left out repeat.
        shorthand = sides[3] if side == "left" and len(sides) == 4 else sides[:2][-1]
        if pixels(declared.get(f"{name}-{side}", shorthand)) >= 4:
            return True
    return False
