"""A Word file's styles and automatic numbers. No library that was tried gives the numbers that Word shows."""

import re
from collections.abc import Iterable
from xml.etree.ElementTree import Element

from .layout import LOWERED, RAISED, numeral

Settings = dict[str, Element]  # The children of a `pPr` or an `rPr`, by their tags.

HIGHLIGHTS = {"black": "000000", "white": "FFFFFF", "yellow": "FFFF00", "red": "FF0000"}


def value(element: Element | None, path: str = ".", default: str = "", attribute: str = "val") -> str:
    found = None if element is None else element.find(path)
    return default if found is None else found.get(attribute, default)


def is_on(switch: Element | None) -> bool:
    return switch is not None and switch.get("val") not in ("0", "false", "off")


def is_struck_out(run: Settings) -> bool:
    return is_on(run.get("strike")) or is_on(run.get("dstrike"))


def shift_of(run: Settings) -> str:
    alignment = value(run.get("vertAlign"))
    position = value(run.get("position"), default="0")
    points = float(position[:-2]) if position.endswith("pt") else float(position) / 2
    if alignment == "superscript" or points >= 2:
        return RAISED
    return LOWERED if alignment == "subscript" or points <= -2 else ""


def fill_of(shading: Element | None, behind: str) -> str:
    """The colour behind shaded text; empty if it is not known."""
    if shading is None or shading.get("val") == "nil":
        return behind
    if shading.get("val", "clear") != "clear":  # A pattern.
        return ""
    fill = shading.get("fill", "auto").upper()
    return behind if fill == "AUTO" else fill


def is_legible(run: Settings, behind: str) -> bool:
    """Whether a run is neither hidden, nor struck out, nor of the colour that lies behind it."""
    color = value(run.get("color"), default="auto").upper()
    highlight = value(run.get("highlight"), default="none")
    if highlight == "none":
        behind = fill_of(run.get("shd"), behind)
    else:  # Automatic black turns white on dark shading, but not on a highlight.
        color, behind = color.replace("AUTO", "000000"), HIGHLIGHTS.get(highlight, "")
    return color != behind and not is_on(run.get("vanish")) and not is_struck_out(run)


class Styles:
    def __init__(self, root: Element) -> None:
        self.styles = {style.get("styleId"): style for style in root.iter("style")}
        defaults = [style for style in self.styles.values() if style.get("default") in ("1", "true", "on")]
        self.normal = next((style.get("styleId", "") for style in defaults if style.get("type") == "paragraph"), "")
        self.run_defaults = _by_tag(root.iterfind("docDefaults/rPrDefault/rPr/*"))
        self.resolved: dict[tuple[str, str], Settings] = {}

    def of_paragraph(self, paragraph: Element, table_style: str) -> tuple[Settings, Settings]:
        """A paragraph's settings, and those that its runs start from."""
        name = value(paragraph, "pPr/pStyle", self.normal)
        run = self.run_defaults | self._of_style(table_style, "rPr") | self._of_style(name, "rPr")
        return self._of_style(name, "pPr") | _own(paragraph, "pPr"), run

    def of_run(self, run: Element, inherited: Settings) -> Settings:
        own = _own(run, "rPr")
        return inherited | self._of_style(value(own.get("rStyle")), "rPr") | own

    def _of_style(self, name: str, group: str) -> Settings:
        if name not in self.styles:
            return {}
        if (name, group) not in self.resolved:
            self.resolved[name, group] = {}  # Ends a circle of styles.
            style = self.styles[name]
            settings = self._of_style(value(style, "basedOn"), group) | _own(style, group)
            if "numId" in _own(style, group):  # The level that names this style is the style's own.
                settings["numberedStyle"] = Element("numberedStyle", val=name)
            self.resolved[name, group] = settings
        return self.resolved[name, group]


def _own(element: Element, group: str) -> Settings:
    settings = _by_tag(setting for found in element.findall(group) for setting in found)
    return settings | _by_tag(settings.get("numPr", ()))


def _by_tag(elements: Iterable[Element]) -> Settings:
    return {element.tag: element for element in elements}


class Numbering:
    """Counts the numbered paragraphs of a document, in order."""

    def __init__(self, root: Element) -> None:
        self.lists = {item.get("numId"): item for item in root.iter("num")}
        schemes = list(root.iter("abstractNum"))
        of_list_style = {value(scheme, "styleLink"): scheme for scheme in schemes if value(scheme, "styleLink")}
        self.schemes = {
            scheme.get("abstractNumId"): of_list_style.get(value(scheme, "numStyleLink"), scheme) for scheme in schemes
        }
        self.counts: dict[Element, dict[int, int]] = {}  # For each numbering scheme, the current number at each level.
        self.restarted: set[tuple[Element, int]] = set()

    def next(self, paragraph: Settings) -> str:
        """A paragraph's number or bullet, with a space after it."""
        numbered = self.lists.get(value(paragraph.get("numId")))
        scheme = self.schemes.get(value(numbered, "abstractNumId"))
        if numbered is None or scheme is None:
            return ""
        levels = {int(level.get("ilvl", 0)): level for level in [*scheme.iter("lvl"), *numbered.iter("lvl")]}
        style = value(paragraph.get("numberedStyle"))
        linked = next((depth for depth, level in levels.items() if style and value(level, "pStyle") == style), 0)
        depth = int(value(paragraph.get("ilvl")) or linked)

        starts = {index: int(value(level, "start", "0")) for index, level in levels.items()}
        overrides = {int(item.get("ilvl", 0)): value(item, "startOverride") for item in numbered.iter("lvlOverride")}
        starts |= {index: int(start) for index, start in overrides.items() if start}
        counts = self.counts.setdefault(scheme, {})
        if overrides.get(depth) and (numbered, depth) not in self.restarted:
            self.restarted.add((numbered, depth))
            counts.pop(depth, None)
        if depth in counts:
            counts[depth] += 1
        for index, level in levels.items():
            if index <= depth:
                counts.setdefault(index, starts[index])
            elif depth < int(value(level, "lvlRestart", str(index))):  # It starts again after so many top levels.
                counts.pop(index, None)

        if value(levels.get(depth), "numFmt") == "bullet":
            return "• "
        is_legal = depth in levels and is_on(levels[depth].find("isLgl"))

        def written(placeholder: re.Match[str]) -> str:
            index = int(placeholder[1]) - 1
            style = value(levels.get(index), "numFmt")
            return numeral(counts.get(index, 0), "decimal" if is_legal and style != "decimalZero" else style)

        number = re.sub(r"%(\d)", written, value(levels.get(depth), "lvlText"))
        return number and f"{number} "
