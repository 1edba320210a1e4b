"""Excel's number formats, by which 0.15 shows as `15%` and 45000 as `15 March 2023`. Names are the English ones."""

import operator
import re
from datetime import datetime, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from functools import lru_cache

from ..cells import Shown

# The formats that a workbook names by a number alone. The short date, 14, is the computer's own: we take ISO's.
BUILT_IN = {
    **{1: "0", 2: "0.00", 3: "#,##0", 4: "#,##0.00", 9: "0%", 10: "0.00%", 11: "0.00E+00", 48: "##0.0E+0"},
    **{5: "$#,##0;($#,##0)", 6: "$#,##0;($#,##0)", 7: "$#,##0.00;($#,##0.00)", 8: "$#,##0.00;($#,##0.00)"},
    **{37: "#,##0;(#,##0)", 38: "#,##0;(#,##0)", 39: "#,##0.00;(#,##0.00)", 40: "#,##0.00;(#,##0.00)"},
    **{12: "# ?/?", 13: "# ??/??", 15: "d-mmm-yy", 16: "d-mmm", 17: "mmm-yy", 22: "yyyy-mm-dd h:mm"},
    **{18: "h:mm AM/PM", 19: "h:mm:ss AM/PM", 20: "h:mm", 21: "h:mm:ss", 45: "mm:ss", 46: "[h]:mm:ss", 47: "mm:ss.0"},
    **dict.fromkeys((14, *range(27, 32), 36, 50, 51, 54, 57, 58), "yyyy-mm-dd"),
}
TOKEN = re.compile(r'(?is)"[^"]*"|[\\_*].|\[[^\[\]]*\]|general|am/pm|e[-+]|s+(?:\.0+)?|y+|m+|d+|h+|.')
DATE_PART = re.compile(r"(?i)\[?[ymdhs]+\]?(\.0+)?")
CONDITION = re.compile(r"\[([<>=]+)(-?[\d.]+)\]")
COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "=": operator.eq}
DIGITS = ("0", "#", "?")  # Where a number has no digit, these show a zero, nothing and a space.
STRFTIME = {"yy": "%y", "yyy": "%Y", "yyyy": "%Y", "mmm": "%b", "mmmm": "%B", "ddd": "%a", "dddd": "%A", "am/pm": "%p"}
SECONDS = {"h": 3600, "m": 60, "s": 1}
AS_EXCEL_ROUNDS = Context(prec=700, rounding=ROUND_HALF_UP)


def formatted(number: float, code: str, from_1904: bool = False) -> str:
    """What Excel shows for a number, without the spaces that align it. Dates count days from 1900 or from 1904."""
    value = Decimal(int(number)) if number.is_integer() else Decimal(f"{number:.15g}")
    tokens, sign = _section(code, value)
    if any(map(DATE_PART.fullmatch, tokens)):
        try:
            return _date(tokens, number, from_1904).strip()
        except OverflowError:  # Excel fills such a cell with #.
            return f"{value:f}"
    value = abs(value) * 100 ** tokens.count("%")
    exponent = next((index for index, token in enumerate(tokens) if token.lower() in ("e+", "e-")), None)
    if not any(token in DIGITS for token in tokens):
        text = "".join(f"{value:f}" if token.lower() in ("general", "@") else _literal(token) for token in tokens)
    elif exponent is not None:
        text = _scientific(tokens[:exponent], tokens[exponent], tokens[exponent + 1 :], value)
    elif re.search(r"[#?0]/[\d#?]", "".join(token for token in tokens if len(token) == 1)):
        text = _fraction(tokens, value)
    else:
        text = _decimal(tokens, value)
    return Shown((sign if re.search("[1-9]", text) else "") + text.strip(), number)


@lru_cache(maxsize=1024)
def _sections(code: str) -> list[list[str]]:
    sections: list[list[str]] = [[]]
    for token in TOKEN.findall(code[:255] or "General"):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return sections[:3]  # A fourth is for text.


def _section(code: str, value: Decimal) -> tuple[list[str], str]:
    """The tokens for a value, and its sign if they lack one. Plain sections are for positive, negative and zero."""
    sections = [tokens for index, tokens in enumerate(_sections(code)) if not index or "@" not in tokens]
    sign = "-" if value < 0 else ""
    if CONDITION.search(code):
        for tokens in sections:
            condition = CONDITION.search("".join(tokens))
            if not condition or COMPARISONS.get(condition[1], operator.ne)(value, Decimal(condition[2])):
                return tokens, "" if {"-", "\\-", "(", "\\("} & set(tokens) else sign
        return ["General"], sign
    if value < 0 and len(sections) > 1:
        return sections[1], ""
    return sections[2 if value == 0 and len(sections) > 2 else 0], sign


def _literal(token: str) -> str:
    if token.startswith("[$"):  # A currency and its language: [$€-407]
        return token[2:-1].partition("-")[0]
    if token.startswith(("[", "_", "*")):  # A colour, a condition or padding.
        return ""
    return token[1:] if token.startswith("\\") else token.strip('"')


def _decimal(tokens: list[str], value: Decimal) -> str:
    """A comma between digits groups thousands, and one after them divides by a thousand."""
    places = [index for index, token in enumerate(tokens) if token in DIGITS]
    point = tokens.index(".") if "." in tokens else len(tokens)
    whole_places = [index for index in places if index < point]
    decimal_places = [index for index in places if index > point]
    commas = [index for index, token in enumerate(tokens) if token == "," and index > places[0]]
    groups = [index for index in commas if whole_places and index < whole_places[-1]]
    value = value.scaleb(-3 * (len(commas) - len(groups)))
    rounded = value.quantize(Decimal(1).scaleb(-len(decimal_places)), context=AS_EXCEL_ROUNDS)
    whole, _, decimals = f"{rounded:f}".partition(".")

    shown = ["" if index in commas else _literal(token) for index, token in enumerate(tokens)]
    decimals = decimals.rstrip("0")
    for count, index in enumerate(decimal_places):
        shown[index] = decimals[count : count + 1] or tokens[index].strip("#?")
    whole = whole.lstrip("0").zfill(sum(tokens[index] == "0" for index in whole_places))
    if groups and whole:
        whole = f"{int(whole):,}"
    for index in reversed(whole_places):
        shown[index] = whole[-1:]
        whole = whole[:-1]
    shown.insert(min(places[0], point), whole)  # The digits for which there is no place.
    return "".join(shown)


def _scientific(mantissa: list[str], mark: str, exponent: list[str], value: Decimal) -> str:
    step = len(re.findall("[0#?]", "".join(mantissa).partition(".")[0])) or 1
    power = value.adjusted() // step * step if value else 0
    sign = "-" if power < 0 else mark[1].strip("-")
    return _decimal(mantissa, value.scaleb(-power)) + mark[0] + sign + _decimal(exponent, Decimal(abs(power)))


def _fraction(tokens: list[str], value: Decimal) -> str:
    text = "".join(map(_literal, tokens))
    parts = re.search(r"([#?0,]+\s+)?[#?0]+/([\d#?]+)", text)
    assert parts
    whole = int(value) if parts[1] else 0
    if parts[2][0] in DIGITS:
        nearest = Fraction(value - whole).limit_denominator(10 ** len(parts[2]) - 1)
        numerator, denominator = nearest.as_integer_ratio()
    else:
        denominator = int(parts[2].rstrip("#?"))
        numerator = round((value - whole) * denominator)
    is_whole = numerator % denominator == 0
    number = str(whole + numerator // denominator) if is_whole else f"{whole or ''} {numerator}/{denominator}".strip()
    return text[: parts.start()] + number + text[parts.end() :]


def _date(tokens: list[str], days: float, from_1904: bool) -> str:
    """`m` is the minute after an hour or before a second, and otherwise the month. `[h]` counts all the hours."""
    parts = {index: token.lower() for index, token in enumerate(tokens) if DATE_PART.fullmatch(token)}
    decimals = max(part.count("0") for part in parts.values())
    seconds = round(days * 86_400, decimals)
    # Excel counts a 29 February 1900, which did not exist.
    start = datetime(1904, 1, 1) if from_1904 else datetime(1899, 12, 31 if days < 60 else 30)
    moment = start + timedelta(seconds=seconds)
    hour = (moment.hour % 12 or 12) if "am/pm" in map(str.lower, tokens) else moment.hour

    shown = [moment.strftime(STRFTIME[token.lower()]) if token.lower() in STRFTIME else None for token in tokens]
    units = ["", *(part.lstrip("[")[0] for part in parts.values()), ""]
    for (index, part), before, unit, after in zip(parts.items(), units, units[1:], units[2:], strict=False):
        minute_or_month = moment.minute if before == "h" or after == "s" else moment.month
        number = {"y": moment.year, "m": minute_or_month, "d": moment.day, "h": hour, "s": moment.second}[unit]
        if part.startswith("["):
            number = int(seconds // SECONDS.get(unit, 86_400))
        fraction = f".{moment.microsecond:06}"[: decimals + 1] if "." in part else ""
        shown[index] = shown[index] or str(number).zfill(min(part.count(unit), 2)) + fraction
    return "".join(text or _literal(token) for text, token in zip(shown, tokens, strict=True))
