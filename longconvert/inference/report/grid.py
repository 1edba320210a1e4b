"""The grid that opens a report: a row for each document, and a column for each question, statement or label."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ...data.documents import Document
from ...tasks.core.predicting import Record

NOT_FOUND = "not found"
# The rest is in the records that a cell links to.
ENTRY_CHARACTERS = 200
MOST_SHARING = 10  # Of the results of several records in one cell.


@dataclass(frozen=True)
class Entry:
    """One result in a cell."""

    text: str
    score: float | None = None
    anchor: str | None = None  # Of its mark in the document, if it has one.


@dataclass
class Cell:
    record: int  # The index of its first record among the document's.
    entries: list[Entry]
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
            cell.entries = [replace(entry, text=_shortened(entry.text)) for entry in cell.entries]
            first = row.cells.setdefault(heading, cell)
            if first is not cell:  # Entities of one type share a cell.
                texts = {entry.text for entry in first.entries}
                first.entries += [entry for entry in cell.entries if entry.text not in texts]
                first.entries[MOST_SHARING:] = [Entry("…")] * (len(first.entries) > MOST_SHARING)
            self.headings[heading] = None
        self.rows.append(row)
        return row

    def _cell(self, index: int, record: Record) -> tuple[str, Cell]:
        """A record's heading and its cell."""
        score = record.get("score")
        anchor = None if record.get("start") is None else str(index)
        if "answer" in record:
            entries = [Entry(span["answer"], span["score"], mark) for mark, span in accepted_spans(index, record)]
            cell = Cell(index, entries or [Entry(NOT_FOUND)], is_empty=not entries)
            if self.has_questions or record.get("name"):
                return record.get("name") or record["question"], cell
            cell.entries.insert(0, Entry(record["question"]))
            return "answer", cell
        if "statement" in record:
            return record["statement"], Cell(index, [Entry(record["label"], score, anchor)], is_empty=not anchor)
        if "question" in record:
            return record["question"], Cell(index, [Entry(shown(score), None, anchor)])
        if anchor and "label" in record:
            return record["label"], Cell(index, [Entry(record["text"], score, anchor)])
        name = next((name for name in ("label", "summary", "perplexity") if name in record), None)
        if name is None:
            return "result", Cell(index, [Entry("read")])
        return name, Cell(index, [Entry(shown(record[name]), None if isinstance(record[name], float) else score)])


def accepted_spans(index: int, record: Record) -> list[tuple[str | None, Record]]:
    """The answers of a document's record with this index, each with the anchor of its mark if it has one."""
    spans = []
    for place, span in enumerate(record.get("answers") or []):
        anchor = f"{index}-and-{place}" if place else str(index)
        spans.append((None if span["start"] is None else anchor, span))
    return spans


def _shortened(text: str) -> str:
    return f"{text[:ENTRY_CHARACTERS]}…" if len(text) > ENTRY_CHARACTERS else text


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
