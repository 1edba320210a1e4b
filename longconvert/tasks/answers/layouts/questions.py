"""A question with its answers, from the fields of one record."""

import re
from dataclasses import dataclass, field
from typing import Any

from ....data.cells import as_offset, as_text, unpack
from ....data.fields import Fields
from ...core.question_files import QUESTION
from ..locating import Span

ANSWER = ("answers", "answer", "answertext", "answerstext")
OFFSET = ("answerstart", "answersanswerstart", "answerstarts", "startposition", "start")
ID = ("id", "questionid", "qid")
SEPARATOR = "\n\n"  # Between the parts of a document.
MOST_NESTING = 4  # Of lists and objects around an answer's text.
VERDICTS = {"yes": "yes", "true": "yes", "no": "no", "false": "no"}
# The contract, and the question's name. In CUAD's training file a question is repeated for each span, with a number.
CUAD_ID = re.compile(r"(?P<id>.+__(?P<name>[A-Z][A-Za-z /-]+))(_\d+)?")

Answer = tuple[str, int | None]  # A text with its offset, if it has one.


@dataclass
class Question:
    id: str
    text: str
    answers: list[Answer]  # Empty if unanswerable, or if the data gives none.
    candidates: list[str] = field(default_factory=list)
    blank: bool = False  # It has no answer, and nothing says that it is unanswerable.
    extractive: bool = True  # False if its only answers are no spans of the text.
    impossible: bool = False  # The data says in so many words that it is unanswerable.
    aliases: bool = False  # The answers are names for one thing, and most are not in the text.
    scorer: str = "squad"
    name: str = ""  # A short one, for tables.
    verdict: str = ""  # `yes` or `no`, if that is the answer.
    evidence: list[Span] = field(default_factory=list)  # What the data marks as supporting the answer.
    references: list[str] = field(default_factory=list)  # What it is scored against, if that is not `answers`.
    several: str | None = None  # `any` or `all`, if the layout says whether several answers are all required.


@dataclass
class Passage:
    context: str
    questions: list[Question]
    article: str = ""  # Passages that share one can be joined, and stay on one side of a split.


def read_question(record: Fields, context: str) -> Question:
    text = record.text(*QUESTION)
    impossible = as_text(record.get("isimpossible")).strip().lower() in ("true", "1", "yes")
    value = None if impossible else record.get(*ANSWER)
    if isinstance(value, str) and (value == "[]" or value.strip() not in context):
        value = unpack(value)
    answers = _answers(record.where, value, record.get(*OFFSET), context)
    blank = not (answers or impossible or isinstance(value, list | dict))
    candidates = unpack(record.get("candidates"))
    names = [as_text(name) for name in candidates] if isinstance(candidates, list) else []
    question = Question(as_text(record.get(*ID)).strip(), text, answers, names, blank, impossible=impossible)

    verdicts = {_verdict(answer, context) for answer in answers}
    if verdicts in ({"yes"}, {"no"}) and not names:
        question.verdict = verdicts.pop()
        question.answers = []
    if cuad_id := CUAD_ID.fullmatch(question.id):
        question.name = cuad_id["name"]
        question.scorer = "cuad"
        question.several = "all"
    return question


def _verdict(answer: Answer, context: str) -> str:
    """`yes` or `no` if an answer says that, unless its offset marks it as a word of the text."""
    text, offset = answer
    if offset is not None and context.startswith(text, offset):
        return ""
    return VERDICTS.get(text.strip().lower().removesuffix("."), "")


def _answers(where: str, value: Any, offsets: Any, context: str, depth: int = 0) -> list[Answer]:
    """Answers as a text, a list of texts, an object of lists or a list of objects."""
    if depth > MOST_NESTING:
        raise ValueError(f"{where}: the answer is nested too deeply; give a text or a list of texts.")
    if isinstance(value, dict):
        inner = Fields(where, value)
        return _answers(where, inner.require("text", *ANSWER, "value"), inner.get(*OFFSET), context, depth + 1)
    offsets = unpack(offsets)
    if isinstance(value, list):
        offsets = (offsets if isinstance(offsets, list) else [offsets]) + [None] * len(value)
        pairs = zip(value, offsets, strict=False)
        return [answer for item, at in pairs for answer in _answers(where, item, at, context, depth + 1)]
    if isinstance(offsets, list):
        return [answer for at in offsets or [None] for answer in _answers(where, value, at, context, depth + 1)]
    text = as_text(value)
    if re.fullmatch(r"\d+\.0", text) and text not in context:  # pandas writes 1999 as 1999.0.
        text = text.removesuffix(".0")
    return [(text, as_offset(offsets, where, "the answer's offset"))] if text.strip() else []
