"""The report as one page that needs no other file: the grid, and then each document with its evidence marked."""

import itertools
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from ...data.documents import Document
from ...tasks.core.predicting import Record
from .grid import NOT_FOUND, Grid, accepted_spans, shown

# The page shows these in other ways: as links, marks and words.
HIDDEN_COLUMNS = ("start", "end", "rank", "embedding", "found", "candidates", "answers", "no_answer_probability")


@dataclass(frozen=True)
class Mark:
    anchor: str  # The index of its record and, for a further span, its own among the record's answers or candidates.
    start: int
    end: int
    title: str
    is_runner_up: bool


@contextmanager
def html_report(
    path: Path, grid: Grid, columns: Sequence[str], facts: dict[str, str]
) -> Iterator[Callable[[Document, list[Record]], None]]:
    """The documents wait in a temporary file, since the grid above them is complete only at the end."""
    environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    environment.globals.update(shown=shown, accepted_spans=accepted_spans, NOT_FOUND=NOT_FOUND)
    page: Any = environment.get_template("page.html.jinja").module
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace", newline="") as sections:

        def add(document: Document, records: list[Record]) -> None:
            row = grid.add(document, records)
            filled = [name for name in columns if any(record.get(name) is not None for record in records)]
            visible = [name for name in filled if name not in HIDDEN_COLUMNS]
            pieces = _pieces(document.text, _marks(records))
            sections.write(page.section(len(grid.rows), row, records, visible, pieces))

        yield add
        sections.seek(0)
        with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
            file.write(page.opening(facts, grid))
            shutil.copyfileobj(sections, file)
            file.write(page.closing())


def _marks(records: Sequence[Record]) -> list[Mark]:
    marks = []
    for index, record in enumerate(records):
        title = record.get("name") or record.get("question") or record.get("statement") or shown(record.get("label"))
        if record.get("start") is not None:
            marks.append(Mark(str(index), record["start"], record["end"], title, is_runner_up=False))
        for anchor, span in accepted_spans(index, record)[1:]:
            marks.append(Mark(str(anchor), span["start"], span["end"], title, is_runner_up=False))
        for place, span in enumerate(record.get("candidates") or []):
            if span.get("start") is not None:
                marks.append(Mark(f"{index}-{place}", span["start"], span["end"], title, is_runner_up=True))
    return marks


def _pieces(text: str, marks: Sequence[Mark]) -> Iterator[tuple[str, list[Mark], list[Mark]]]:
    """A text cut at the marks' ends. With each piece, the marks that cover it and those that start at it."""
    starting: dict[int, list[Mark]] = {}
    for mark in marks:
        starting.setdefault(mark.start, []).append(mark)
    cuts = sorted({0, len(text), *starting, *(mark.end for mark in marks)})
    covering: list[Mark] = []
    for start, end in itertools.pairwise(cuts):
        covering = [mark for mark in (*covering, *starting.get(start, [])) if mark.end > start]
        yield text[start:end], covering, starting.get(start, [])
