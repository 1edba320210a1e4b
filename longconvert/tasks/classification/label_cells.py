"""What the cells of a label column mean: one class, several, or a number to predict."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeAlias

from ...data.cells import MISSING, as_number, as_text

Problem: TypeAlias = Literal["single", "multi", "regression"]

NUMBER = re.compile(r"[-+\u2212]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?")
DELIMITER = re.compile(r"\s*[,;|\n]\s*")
TICKS = dict.fromkeys(("1", "true", "yes", "y", "x"), True) | dict.fromkeys(("0", "false", "no", "n", ""), False)


def label_name(cell: str) -> str:
    """Spreadsheets and pandas turn the class 1 into 1.0."""
    if NUMBER.fullmatch(cell) and not cell.isdigit() and (number := as_number(cell, "", "") or 0.0).is_integer():
        return str(int(number))
    return unicodedata.normalize("NFC", cell)


def lookalikes(names: Collection[str]) -> list[str]:
    """Labels that differ only in letter case, width or a final full stop, and so may be slips of the hand."""
    plain = {name: unicodedata.normalize("NFKC", name).casefold().rstrip(".") for name in names}
    counts = Counter(plain.values())
    return [name for name in names if counts[plain[name]] > 1]


def ordered(names: Collection[str]) -> list[str]:
    if all(NUMBER.fullmatch(name) for name in names):
        return sorted(names, key=lambda name: (as_number(name, "", ""), name))
    return sorted(names)


def is_ticked(value: Any, where: str) -> bool | None:
    """A cell of a column that stands for one label. None for -1, by which a test set withholds it."""
    cell = label_name(as_text(value).strip().lower())
    if cell not in TICKS and cell != "-1":
        raise ValueError(f"{where}: a column for one label holds 0 or 1; got {cell[:60]!r}.")
    return TICKS.get(cell)


@dataclass
class Survey:
    """What has been seen of the labels as they were written."""

    classes: list[str] = field(default_factory=list)  # Those of a ClassLabel.
    columns: set[str] = field(default_factory=set)  # If each label has its own.
    cells: set[str] = field(default_factory=set)
    lists: set[tuple[str, ...]] = field(default_factory=set)

    def count(self, example: dict[str, Any]) -> dict[str, Any]:
        if example["list"] is not None:
            self.lists.add(tuple(map(label_name, example["list"])))
        elif example["cell"]:
            self.cells.add(label_name(example["cell"]))
        return example

    def problem(self, name: str) -> Problem:
        if self.lists:
            return "multi"
        if self.classes:
            return "single"
        numbers = set(filter(NUMBER.fullmatch, self.cells))
        if 2 * len(numbers) > len(self.filled) and not all(cell.lstrip("-").isdigit() for cell in numbers):
            return "regression"  # A stray word among them is then reported with its line.
        parts = Counter(part for cell in self.cells for part in set(DELIMITER.split(cell)))
        for cell in sorted(filter(DELIMITER.search, self.cells)):
            if any(parts[part] > 1 or part.isdigit() for part in DELIMITER.split(cell)):
                raise ValueError(
                    f"{name}: the label {cell[:60]!r} could be one class, several or a number; say which with "
                    "--problem single, multi or regression."
                )
        return "single"

    @cached_property
    def filled(self) -> set[str]:
        """The cells that are labels. `NaN` and `n/a` are none among numbers, but may be among words. Ask at the end."""
        filled = {cell for cell in self.cells if cell.lower() not in MISSING}
        return filled if filled and all(map(NUMBER.fullmatch, filled)) and not self.classes else self.cells

    @cached_property
    def has_vectors(self) -> bool:
        """Whether each list has a 0 or a 1 for every label, as in `[0, 1, 1]`, rather than names. Ask at the end."""
        binary = all(set(items) <= {"0", "1"} for items in self.lists) and len(set(map(len, self.lists))) == 1
        return (
            binary
            and not self.classes
            and any(len(set(items)) < len(items) or items == ("1", "0") for items in self.lists)
        )


def labels_of(example: dict[str, Any], problem: Problem, survey: Survey) -> dict[str, Any] | None:
    """An example's `labels` and `value`; None if it has no label."""
    where, cell, items = example["where"], example["cell"], example["list"]
    if items is None:
        if cell is None or (cell and label_name(cell) not in survey.filled):
            return None
        items = list(filter(None, DELIMITER.split(cell) if problem == "multi" and not survey.classes else [cell]))
    elif survey.has_vectors:
        survey.columns = set(map(str, range(len(items))))
        items = [str(index) for index, item in enumerate(items) if label_name(item) == "1"]
    names = list(dict.fromkeys(items if survey.classes else map(label_name, items)))
    if problem == "multi":
        return {"labels": names, "value": None}
    if len(names) > 1:
        raise ValueError(f"{where}: there are several labels, {', '.join(names)[:100]}; pass --problem multi.")
    if problem == "single":
        return {"labels": names, "value": None} if names else None
    value = as_number(names[0], where, "the label") if names else None
    return None if value is None else {"labels": [], "value": value}
