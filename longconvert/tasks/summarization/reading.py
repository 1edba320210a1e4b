"""Reading texts with their summaries."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import datasets
import pyarrow

from ...data import meetings
from ...data.arrow import to_dataset
from ...data.fields import TEXT, Fields, known_columns
from ...data.records import Records, Source, name_of
from ...data.tally import Tally

SUMMARY = ("summary", "highlights", "abstract", "note", "target", "tldr", "output", "reference")
OTHER_TEXT = ("source", "input", "description", "chapter")  # As often, these say something about the text.


@dataclass(frozen=True)
class SummaryData:
    """`examples` have a `text` and a `summary`. `notes` counts what was mended or left out."""

    examples: datasets.Dataset
    notes: Tally


def read_summaries(
    source: Source,
    *,
    splits: Sequence[str] = ("train",),
    subset: str | None = None,
    encoding: str | None = None,
    text_column: str | None = None,
    summary_column: str | None = None,
) -> SummaryData:
    """Read data for summarization.

    Args:
        source: A table, QMSum's meetings, a folder of either, a dataset, a Hub dataset id or a list of records.
        splits: The first of these that exists is read.
        subset: The configuration of a Hub dataset, or the sheet of a workbook.
        encoding: That of text files, if it is not to be recognised.
        text_column: The column of the text, if it has no usual name or several have. Likewise `summary_column`.
    """
    notes = Tally()
    columns = known_columns(*TEXT, *OTHER_TEXT, *SUMMARY, *meetings.MEETING_COLUMNS, text_column, summary_column)

    def examples() -> Iterator[dict[str, str]]:
        for fields in Records(source, columns, notes, splits, subset, encoding):
            if fields.has(meetings.MEETING) and text_column is None and summary_column is None:
                text, summary = _of_meeting(fields, notes)
            else:
                column = fields.column(SUMMARY, summary_column, "--summary-column", (text_column,))
                usual = TEXT if fields.has(*TEXT) or not fields.has(*OTHER_TEXT) else OTHER_TEXT
                text = fields.text_in(fields.column(usual, text_column, "--text-column", (column,)))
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
    return SummaryData(table, notes)


def _of_meeting(meeting: Fields, notes: Tally) -> tuple[str, str]:
    first, *others = meetings.answers(meeting, meetings.GENERAL) or [""]
    for _ in others:
        notes.add("further_general_queries_left_out", meeting.where)
    return meetings.transcript(meeting), first
