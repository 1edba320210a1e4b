"""The report as a workbook: the grid, the records that its cells link to, and the settings."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from ...data.cells import as_text
from ...data.documents import Document
from ...tasks.core.predicting import Record
from .grid import NOT_FOUND, Grid, shown

# Excel's limits.
CELL_CHARACTERS = 32_767
SHEET_ROWS = 1_048_576
SHEET_LINKS = 65_530

WIDE_COLUMNS = (
    "file",
    "question",
    "statement",
    "answer",
    "answers",
    "sentence",
    "candidates",
    "summary",
    "scores",
    "error",
)


@contextmanager
def excel_report(
    path: Path, grid: Grid, columns: Sequence[str], facts: dict[str, str]
) -> Iterator[Callable[[Document, list[Record]], None]]:
    """XlsxWriter keeps the rows in temporary files, and removes those only if all goes well. So they get a folder."""
    with tempfile.TemporaryDirectory(prefix="longconvert-") as scratch:
        settings = {"constant_memory": True, "nan_inf_to_errors": True, "tmpdir": scratch}
        try:
            with xlsxwriter.Workbook(path, settings) as book:
                book.set_properties({"author": "longconvert"})
                workbook = _Workbook(book, grid, columns)
                yield workbook.add
                workbook.finish(facts)
        except FileCreateError as error:
            raise OSError(f"Could not write the report: {error}") from error


class _Workbook:
    def __init__(self, book: xlsxwriter.Workbook, grid: Grid, columns: Sequence[str]) -> None:
        self.book = book
        self.grid = grid
        self.columns = ["file", "row", "id", *(name for name in columns if name != "embedding"), "error"]
        self.plain = book.add_format({"text_wrap": True, "valign": "top"})
        self.grey = book.add_format({"text_wrap": True, "valign": "top", "font_color": "#666666", "italic": True})
        self.bold = book.add_format({"text_wrap": True, "bold": True, "bottom": 1})
        self.grid_sheet = book.add_worksheet("Grid")
        self.records_sheet = book.add_worksheet("Records")
        self._head(self.records_sheet, self.columns, [45 if name in WIDE_COLUMNS else 11 for name in self.columns])
        self.next_row = 1
        self.first_rows: list[int] = []  # Of each document's records.

    def add(self, document: Document, records: list[Record]) -> None:
        self.grid.add(document, records)
        self.first_rows.append(self.next_row)
        if max(self.next_row + len(records), len(self.grid.rows) + 1) > SHEET_ROWS:
            raise ValueError(f"An Excel sheet holds {SHEET_ROWS:,} rows; write this many records with --output alone.")
        for record in records:
            for column, name in enumerate(self.columns):
                self._write(self.records_sheet, self.next_row, column, _value(record, name), self.plain)
            self.next_row += 1

    def finish(self, facts: dict[str, str]) -> None:
        self.records_sheet.autofilter(0, 0, self.next_row - 1, len(self.columns) - 1)
        self._write_grid()
        settings = self.book.add_worksheet("Settings")
        settings.set_column(0, 1, 40)
        for row, (name, value) in enumerate(facts.items()):
            self._write(settings, row, 0, name, self.plain)
            self._write(settings, row, 1, value, self.plain)

    def _write_grid(self) -> None:
        sheet = self.grid_sheet
        headings = ["document", *self.grid.headings]
        self._head(sheet, headings, [32] * len(headings))
        links = 0
        for number, (row, first_record) in enumerate(zip(self.grid.rows, self.first_rows, strict=True), 1):
            self._write(sheet, number, 0, row.title, self.plain)
            self._write(sheet, number, 1, row.error, self.grey)
            for column, heading in enumerate(self.grid.headings, 1):
                cell = row.cells.get(heading)
                if cell is None:
                    continue
                if links < SHEET_LINKS:
                    sheet.write_url(number, column, f"internal:Records!A{first_record + cell.record + 1}", string="")
                    links += 1
                text = "\n".join(entry.text for entry in cell.entries)
                self._write(sheet, number, column, text, self.grey if cell.is_empty else self.plain)

    def _head(self, sheet: Any, names: Sequence[str], widths: Sequence[int]) -> None:
        sheet.freeze_panes(1, 1)
        for column, (name, width) in enumerate(zip(names, widths, strict=True)):
            sheet.set_column(column, column, width)
            self._write(sheet, 0, column, name, self.bold)

    def _write(self, sheet: Any, row: int, column: int, value: Any, style: Any) -> None:
        """Text is written as text, so that it never becomes a formula, a number or a link."""
        if isinstance(value, int | float):
            sheet.write(row, column, value, style)
        elif value is not None:
            text = as_text(shown(value))
            if len(text) > CELL_CHARACTERS - 1:
                text = f"{text[: CELL_CHARACTERS - 1]}…"
            if text.endswith("</r>"):  # XlsxWriter would take it for its own markup.
                text += " "
            sheet.write_string(row, column, text, style)


def _value(record: Record, name: str) -> Any:
    if record.get("found") is False and name in ("answer", "score"):
        return NOT_FOUND if name == "answer" else None
    if name in ("answers", "candidates"):
        return "\n".join(f"{span['answer']} ({span['score']:.3f})" for span in record.get(name) or []) or None
    return record.get(name)
