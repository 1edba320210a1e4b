"""What the cells of a label column mean: one class, several, or a number to predict."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeAlias

from ...data.cells import MISSING, as_number, as_text

Problem: TypeAlias = Literal["single", "multi", "regression"]

SCORE = ("score", "rating", "stars")  # Decimals in a column of such a name are no classes.
NUMBER = re.compile(r"[-+\u2212]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d{1,2})?")
DELIMITER = re.compile(r"\s*[,;|\n]\s*")
TOTAL = re.compile(r"(?i)\W*((grand|sub)\W?)?(totals?|sum)\W*")
AVERAGE = re.compile(r"(?i)\W*(average|avg|mean)\W*")
FEWEST_TO_SUM = 5  # With fewer labels above it, an example's can be their sum by chance.
EXCEL_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!")  # These are no labels.
TICKS = dict.fromkeys(("1", "true", "yes", "y", "x"), True) | dict.fromkeys(("0", "false", "no", "n", ""), False)


def ordered(names: Collection[str]) -> list[str]:
    are_numbers = all(map(NUMBER.fullmatch, names))
    return sorted(names, key=lambda name: (as_number(name, "", "") if are_numbers else 0, name))


def _whole(cell: str) -> int | None:
    number = as_number(cell, "", "") if NUMBER.fullmatch(cell) else None
    return int(number) if number is not None and number.is_integer() else None


def is_ticked(value: Any, where: str) -> bool | None:
    """A cell of a column that stands for one label. None for -1, by which a test set withholds it."""
    cell = as_text(value).strip().lower().removesuffix(".0")
    if cell not in TICKS and cell != "-1":
        raise ValueError(f"{where}: a column for one label holds 0 or 1; got {cell[:60]!r}.")
    return TICKS.get(cell)


@dataclass
class Totals:
    """The numeric labels since the last row of totals, by which the next such row is known."""

    count: int = 0
    nonzero: int = 0
    total: float = 0.0
    average: float = math.nan

    def is_total(self, text: str, cell: str) -> bool:
        """Whether a row is called a total, or has a few words beside the sum of the labels above, or their average."""
        cell = cell.replace(",", ".")
        if not NUMBER.fullmatch(cell):
            return False
        number = float(cell.replace("\u2212", "-"))
        if len(text) < 40 and len(text.split()) <= 3:
            is_sum = self.nonzero >= FEWEST_TO_SUM and number != 0 and math.isclose(number, self.total)
            if is_sum or TOTAL.fullmatch(text):
                self.count = self.nonzero = 0
                self.total = 0.0
                return True
            if AVERAGE.fullmatch(text) and abs(number - self.average) < 0.051:  # It may be rounded to one decimal.
                return True
        self.count += 1
        self.nonzero += number != 0
        self.total += number
        self.average = self.total / self.count
        return False


@dataclass
class LabelCells:
    """What has been seen of the labels as they were written. Its properties hold once all have been counted."""

    classes: list[str] = field(default_factory=list)  # Those of a ClassLabel.
    columns: set[str] = field(default_factory=set)  # If each label has its own.
    is_score: bool = False
    cells: Counter[str] = field(default_factory=Counter)
    lists: set[tuple[str, ...]] = field(default_factory=set)

    def count(self, example: dict[str, Any]) -> dict[str, Any]:
        if example["list"] is not None:
            self.lists.add(tuple(example["list"]))
        elif example["cell"] and example["cell"] not in EXCEL_ERRORS:
            self.cells[example["cell"]] += 1
        return example

    def problem(self, name: str) -> Problem:
        if self.lists:
            return "multi"
        if self.classes:
            return "single"
        if self.is_score and any(re.search(r"\d[.,]\d*[1-9]", cell) for cell in self.cells):
            return "regression"
        numbers = set(filter(NUMBER.fullmatch, self.cells))
        unclear = [cell for cell in numbers if _whole(cell) is None]
        if unclear and 2 * len(numbers) > len(self.filled):
            # Codes such as 1.1 and 1.2 are short, and repeat. A stray word among numbers is reported with its line.
            if 2 * len(self.cells) > self.cells.total() or any(re.search(r"\.\d{4}", cell) for cell in numbers):
                return "regression"
        else:
            parts = Counter(part for cell in self.cells for part in set(DELIMITER.split(cell)))
            shared = {part for part in parts if parts[part] > 1 or part.isdigit()}
            unclear = [cell for cell in self.cells if DELIMITER.search(cell) and shared & set(DELIMITER.split(cell))]
        if unclear:
            raise ValueError(
                f"{name}: the label {min(unclear)[:60]!r} could be one class, several or a number; say which with "
                "--problem single, multi or regression."
            )
        return "single"

    def refuse_lookalikes(self, name: str) -> None:
        """Labels that differ only in letter case, width or a final full stop are most often slips of the hand."""
        first_spelling: dict[str, str] = {}
        for label in sorted({unicodedata.normalize("NFC", cell) for cell in self.filled.union(*self.lists)}):
            other = first_spelling.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), label)
            if other != label and not self.classes:
                raise ValueError(
                    f"{name}: the labels {other!r} and {label!r} look alike; spell them alike, or keep them apart "
                    "with --problem single or multi."
                )

    @cached_property
    def filled(self) -> set[str]:
        """The cells that are labels. `NaN` and `n/a` are none among numbers, but may be among words."""
        filled = {cell for cell in self.cells if cell.lower() not in MISSING}
        return filled if filled and all(map(NUMBER.fullmatch, filled)) and not self.classes else set(self.cells)

    @cached_property
    def whole_numbers(self) -> dict[str, str]:
        """`1` for `1.0`, where pandas or a spreadsheet wrote every label so. Other labels stay as typed."""
        whole = {label: _whole(label) for label in self.filled.union(*self.lists)}
        if None in whole.values() or any(map(str.isdigit, whole)) or len(set(whole.values())) < len(whole):
            return {}
        return {label: str(number) for label, number in whole.items()}

    @cached_property
    def has_vectors(self) -> bool:
        """Whether each list has a 0 or a 1 for every label, as in `[0, 1, 1]`, rather than names."""
        lists = {tuple(item.removesuffix(".0") for item in items) for items in self.lists}
        if self.classes or set().union(*lists) - {"0", "1"} or len(set(map(len, lists))) != 1:
            return False
        return ("1", "0") in lists or any(len(set(items)) < len(items) for items in lists)

    def labels_of(self, example: dict[str, Any], problem: Problem) -> dict[str, Any] | None:
        """An example's `labels` and `value`; None if it has no label."""
        cell = example["cell"]
        names = example["list"]
        if names is None:
            if cell is None or (cell and cell not in self.filled):
                return None
            names = DELIMITER.split(cell) if problem == "multi" and not self.classes else [cell]
        elif self.has_vectors:
            self.columns = set(map(str, range(len(names))))
            names = [str(index) for index, item in enumerate(names) if float(item)]
        if not self.classes:
            names = [self.whole_numbers.get(name) or unicodedata.normalize("NFC", name) for name in names]
        names = list(dict.fromkeys(filter(None, names)))
        if len(names) > 1 and problem != "multi":
            several = ", ".join(names)[:100]
            raise ValueError(f"{example['where']}: there are several labels, {several}; pass --problem multi.")
        if problem != "regression":
            return {"labels": names, "value": None} if names or problem == "multi" else None
        value = as_number(names[0], example["where"], "the label") if names else None
        return None if value is None else {"labels": [], "value": value}
