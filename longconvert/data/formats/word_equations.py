"""Word's equations, each on one line: 2 1/2, (a+1)/b^2, ∑_(i=1)^n x_i."""

import re
from collections.abc import Callable
from xml.etree.ElementTree import Element

from .word_styles import is_on, value

GAP = "\0"  # Becomes a space if two numbers or words would join. XML cannot hold this character.
STRUCTURES = {
    *("f", "d", "nary", "rad", "func", "acc", "m", "eqArr", "phant"),
    *("sSub", "sSup", "sSubSup", "sPre", "limLow", "limUpp"),
}


def structure_text(element: Element, text: Callable[[Element], str]) -> str:
    """One of the `STRUCTURES`, given the function that reads what is in it."""

    def term(tag: str, sign: str = "") -> str:
        written = close_gaps("".join(map(text, element.findall(tag))))
        is_compound = re.search(r"\S\s*[-+\u2212=/\xd7\xb7 ]", written) and not re.fullmatch(r"\([^()]*\)", written)
        return written and sign + (f"({written})" if is_compound else written)

    if element.tag == "f":
        sign = " over " if value(element, "fPr/type") == "noBar" else "/"
        return f"{GAP}{term('num')}{term('den', sign)}{GAP}"
    if element.tag == "rad":
        return f"{GAP}{term('deg', '^')}√{term('e')}{GAP}"
    if element.tag == "m":
        return GAP + "; ".join(", ".join(map(text, row.findall("e"))) for row in element.findall("mr")) + GAP
    if element.tag in ("sSub", "sSup", "sSubSup"):
        return f"{term('e')}{term('sub', '_')}{term('sup', '^')}{GAP}"

    items = [text(item) for item in element.findall("e")]
    body = "; ".join(items)
    if element.tag == "d":
        body = value(element, "dPr/sepChr", "|").join(items)
        return value(element, "dPr/begChr", "(") + body + value(element, "dPr/endChr", ")")
    if element.tag in ("nary", "sPre"):
        sign = value(element, "naryPr/chr", "∫") if element.tag == "nary" else ""
        return f"{GAP}{sign}{term('sub', '_')}{term('sup', '^')} {body}"
    if element.tag == "func":
        return GAP + "".join(map(text, element.findall("fName"))) + GAP + body
    if element.tag in ("limLow", "limUpp"):
        return body + term("lim", "_" if element.tag == "limLow" else "^") + GAP
    if element.tag == "acc":
        return body + value(element, "accPr/chr", "\u0302")
    is_phantom = element.tag == "phant" and not all(map(is_on, element.iterfind("phantPr/show")))
    return "" if is_phantom else body


def close_gaps(text: str) -> str:
    return re.sub(f"(?<=\\w){GAP}+(?=\\w)", " ", text).replace(GAP, "") if GAP in text else text
