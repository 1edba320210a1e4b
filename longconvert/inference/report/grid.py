"""The grid that opens a report: a row for each document, and a column for each question, statement or label."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ...data.documents import Document
from ...tasks.core.predicting import Record

NOT_FOUND = "not found"
CELL_CHARACTERS = 200  # The rest is in the record that the cell links to.


@dataclass
class Cell:
    record: int  # The index of its first record among the document's.
    text: str
    score: float | None = None
    has_span: bool = False
    is_empty: bool = False  # Nothing was found, or the document is silent on a statement.


@dataclass
class Row:
    title: str
    error: str | None
    cells: dict[str, Cell]  # By their headings.


@dataclass
class Grid:
    has_questions: bool  # Whether every document is asked the same ones.
    rows: list[Row] = field(default_factory=list)
    headings: dict[str, None] = field(default_factory=dict)  # In the order in which they came.

    def add(self, document: Document, records: Sequence[Record]) -> Row:
        row = Row(_title(document), document.error, {})
        for index, record in enumerate([] if document.error else records):
            heading, cell = self._cell(index, record)
            first = row.cells.setdefault(heading, cell)
            if first is not cell and cell.text not in first.text.split("; "):  # Entities of one type share a cell.
                first.text += f"; {cell.text}"
                first.score = None
            if len(first.text) > CELL_CHARACTERS:
                first.text = f"{first.text[:CELL_CHARACTERS]}…"
            self.headings[heading] = None
        self.rows.append(row)
        return row

    def _cell(self, index: int, record: Record) -> tuple[str, Cell]:
        """A record's heading and its cell."""
        score = record.get("score")
        has_span = record.get("start") is not None
        if "answer" in record:
            found = record["found"]
            text = record["answer"] if found else NOT_FOUND
            cell = Cell(index, text, score if found else None, has_span, is_empty=not found)
            if self.has_questions:
                return record["question"], cell
            cell.text = f"{record['question']} {text}"
            return "answer", cell
        if "statement" in record:
            return record["statement"], Cell(index, record["label"], score, has_span, is_empty=not has_span)
        if "question" in record:
            return record["question"], Cell(index, shown(score), None, has_span)
        if has_span and "label" in record:
            return record["label"], Cell(index, record["text"], score, has_span)
        name = next((name for name in ("label", "summary", "perplexity") if name in record), None)
        if name is None:
            return "result", Cell(index, "read")
        return name, Cell(index, shown(record[name]), None if isinstance(record[name], float) else score)


def shown(value: Any) -> str:
    """A value of a record as a reader sees it."""
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.3f}"
    if isinstance(value, dict):
        return ", ".join(f"{name} {shown(item)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(shown, value))
    return str(value)


def _title(document: Document) -> str:
    title = document.file
    if document.row:
        title += f", row {document.row}"
    if document.id:
        title += f" ({document.id})"
    return title
