"""Texts for distillation, with a question for each where the head needs one. Any labels are ignored."""

from collections.abc import Iterator
from typing import Any

from ...data.fields import Fields, known_columns
from ...data.records import Records
from ...data.tally import Tally
from ...folders import PathLike
from ..language.corpus import documents
from ..qa.layouts import CONTEXT, SEPARATOR
from ..qa.questions import QUESTION

PIECE_CHARACTERS = 1_000_000  # A longer text is taken piece by piece, so that memory stays flat.


def read_texts(source: Any, notes: Tally, **options: Any) -> Iterator[tuple[None, str]]:
    for blocks in documents(source, notes=notes, **options):
        text = ""
        for block in blocks:
            text += block
            if len(text) >= PIECE_CHARACTERS:
                yield None, text
                text = ""
        if text.strip():
            yield None, text


def read_questions(source: Any, notes: Tally, text_column: str | None, **options: Any) -> Iterator[tuple[str, str]]:
    """Of SQuAD's layout, each question is asked of its whole article."""
    several = isinstance(source, list | tuple) and all(isinstance(item, PathLike) for item in source)
    for one in source if several else [source]:
        for record in Records(one, known_columns(*QUESTION, *CONTEXT, "paragraphs", text_column), notes, **options):
            if not record.has("paragraphs"):
                yield record.text(*QUESTION), record.text_in(record.column(CONTEXT, text_column, "--text-column"))
                continue
            paragraphs = [Fields(record.where, own) for own in record.items("paragraphs")]
            article = SEPARATOR.join(paragraph.text("context") for paragraph in paragraphs)
            asked = (Fields(record.where, own) for paragraph in paragraphs for own in paragraph.items("qas"))
            yield from ((own.text(*QUESTION), article) for own in asked)
