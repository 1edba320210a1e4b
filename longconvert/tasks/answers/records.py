"""An answer as a record, which is the same from every command."""

from typing import Any

from ...common.reports import Report
from ...data.documents import Document
from ...modeling.answering.decoding import Decoded
from ..passages.evidence import page_and_sentence

COLUMNS = ("question", "found", "answer", "score", "start", "end", "page", "sentence", "candidates", "answers")


class Answer(Report):
    """`answers` are all the spans that were accepted, the best first. `answer`, `score`, `start` and `end` are its.

    If no answer was `found`, the answer is empty and has no offsets, and `candidates` are the best spans that were
    rejected. Otherwise they are the runners-up. The answers yes and no have no offsets either.
    """

    id: str | None = None
    name: str | None = None
    question: str
    found: bool
    answer: str
    score: float
    start: int | None
    end: int | None
    answers: list[dict[str, Any]]
    candidates: list[dict[str, Any]]
    page: int | None = None
    sentence: str | None = None


def as_answer(question: str, decoded: Decoded, name: str | None = None) -> Answer:
    return Answer(
        name=name or None,
        question=question,
        found=decoded.found,
        **decoded.best._asdict(),
        answers=[span._asdict() for span in decoded.answers],
        candidates=[span._asdict() for span in decoded.candidates],
    )


def answer_record(document: Document, question: str, decoded: Decoded, name: str | None = None) -> dict[str, Any]:
    """An answer, in which every span also has its page and its sentence."""
    record = dict(as_answer(question, decoded, name))
    lists = {key: record.pop(key) for key in ("candidates", "answers")}
    for span in (record, *lists["candidates"], *lists["answers"]):
        span.update(page_and_sentence(document, span["start"], span["end"]))
    return record | lists
