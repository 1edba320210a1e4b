"""The values in a record, which spreadsheets, pandas and JSON each spell in their own way."""

import ast
import json
import re
import unicodedata
import warnings
from contextlib import suppress
from typing import Any, Self

from ..modeling.windowing.tokens import LONE_SURROGATE

MISSING = ("", "nan", "null", "none", "na", "n/a")  # Where a number is expected.
PRINTED_ITEM = r"""'[^']*'|"[^"]*"|-?\d+(?:\.\d*)?"""


class Shown(str):
    """A spreadsheet's cell as it is shown, such as `15%`, with the `value` that it stands for."""

    value: float

    def __new__(cls, text: str, value: float = 0.0) -> Self:
        cell = super().__new__(cls, text)
        cell.value = value
        return cell


def stored(cell: Any) -> Any:
    """A cell that is read as a number or a label, which a spreadsheet's way of showing it must not round."""
    return cell.value if isinstance(cell, Shown) else cell


def parse_json(text: str) -> Any:
    """Decimals stay as typed, as in a CSV file, since the answer `1.50` is not the text `1.5`."""
    return json.loads(text, strict=False, parse_float=str)


def as_text(value: object) -> str:
    """A cell as text. Spreadsheets and pandas turn 1999 into 1999.0, and nothing into NaN."""
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    text = str(value)
    return text if text.isascii() else LONE_SURROGATE.sub("\ufffd", text)


def is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def as_number(value: object, where: str, what: str) -> float | None:
    """A cell as a number, with a decimal point or comma; None if it is empty."""
    text = unicodedata.normalize("NFKC", as_text(stored(value))).strip().replace("\u2212", "-")
    if text.lower() in MISSING:
        return None
    if re.fullmatch(r"[-+]?\d{1,3}(,\d{3})+\.\d+", text):
        text = text.replace(",", "")
    if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text):
        raise ValueError(f"{where}: the comma in {what} {text} may mark thousands or decimals; write it with a point.")
    if not re.fullmatch(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d{1,2})?", text):
        raise ValueError(f"{where}: {what} must be a number; got {text[:60]!r}.")
    return float(text.replace(",", "."))


def as_offset(value: object, where: str, what: str) -> int | None:
    """A cell as a position in a text; None if it is empty or negative."""
    without_thousands = re.sub(r"[,.\s'](?=\d{3}([,.\s']|$))", "", as_text(stored(value)))
    number = as_number(without_thousands, where, what)
    if number is not None and not number.is_integer():
        raise ValueError(f"{where}: {what} must be a whole number; got {number}.")
    return None if number is None or number < 0 else int(number)


def unpack(value: Any) -> Any:
    """A list or an object that was printed into a cell, as JSON or by Python or NumPy; anything else as it is."""
    if not isinstance(value, str) or not value.lstrip().startswith(("[", "{")):
        return value
    printed = re.sub(r"array\((\[(?:(?!array\().)*?\])(?:,\s*dtype=[^()]*)?\)", r"\1", value.strip(), flags=re.DOTALL)
    if re.fullmatch(rf"\[\s*(({PRINTED_ITEM})(\s+|(?=\])))+\]", printed):  # NumPy prints no commas.
        printed = "[" + ",".join(re.findall(PRINTED_ITEM, printed)) + "]"
    for parse, text in ((parse_json, value), (ast.literal_eval, printed)):
        with suppress(Exception), warnings.catch_warnings(action="ignore"):  # Python remarks on backslashes.
            return parse(text)
    return value


def as_objects(table: Any, where: object) -> list[Any]:
    """A list of objects, which the Hub's datasets hold as an object of lists."""
    if not isinstance(table, dict):
        if table and not isinstance(table, list):
            raise ValueError(f"{where}: expected a list, not {type(table).__name__}.")
        return table or []
    if not all(isinstance(column, list) for column in table.values()) or len(set(map(len, table.values()))) > 1:
        raise ValueError(f"{where}: {', '.join(map(str, table))} must be lists of one length.")
    return [dict(zip(table, values, strict=True)) for values in zip(*table.values(), strict=True)]
