"""Reading texts with their summaries."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow

from ...common.extras import require
from ...data import meetings
from ...data.arrow import to_dataset
from ...data.fields import TEXT, Fields
from ...data.files import ReadOptions
from ...data.records import Records, Source, name_of
from ...data.tally import Tally
from ..core.reader import Examples, Reader, source_keywords

SUMMARY = ("summary", "highlights", "abstract", "note", "target", "tldr", "output", "reference")
OTHER_TEXT = ("source", "input", "description", "chapter")  # As often, these say something about the text.


def read_summaries(source: Source, *, summary_column: str | None = None, **keywords: Any) -> Examples:
    """Each `text` and `summary` of a table, or of QMSum's meetings. The `keywords` are those of `ReadOptions`."""
    options = ReadOptions(**keywords)
    notes = options.notes
    columns = (*TEXT, *OTHER_TEXT, *SUMMARY, *meetings.MEETING_COLUMNS, summary_column)

    def examples() -> Iterator[dict[str, str]]:
        for fields in Records(source, columns, options):
            if fields.has(meetings.MEETING) and options.text_column is None and summary_column is None:
                text, summary = _of_meeting(fields, notes)
            else:
                column = fields.column(SUMMARY, summary_column, "--summary-column", (options.text_column,))
                usual = TEXT if fields.has(*TEXT) or not fields.has(*OTHER_TEXT) else OTHER_TEXT
                text = fields.text_in(fields.column(usual, options.text_column, "--text-column", (column,)))
                summary = fields.text_in(column)
            if not text.strip():
                notes.add("empty_texts_left_out", fields.where)
            elif not summary.strip():
                notes.add("examples_without_a_summary_left_out", fields.where)
            else:
                yield {"text": text, "summary": summary.strip()}

    table = to_dataset(examples(), {"text": pyarrow.large_string(), "summary": pyarrow.large_string()})
    if not len(table):
        raise ValueError(
            f"{name_of(source)} has no text with a summary{notes.summary()}. A test split often has no labels; choose "
            "another with --split, or another column with --summary-column."
        )
    notes.log()
    return Examples(table, notes)


def _of_meeting(meeting: Fields, notes: Tally) -> tuple[str, str]:
    first, *others = meetings.answers(meeting, meetings.GENERAL) or [""]
    for _ in others:
        notes.add("further_general_queries_left_out", meeting.where)
    return meetings.transcript(meeting), first


class SummarizeReader(Reader):
    def read(self, source: Source, splits: Sequence[str]) -> Examples:
        require("summarize")
        options = self.task.options
        return read_summaries(source, splits=splits, summary_column=options.summary_column, **source_keywords(options))
