"""Qasper: whole papers. Each of a question's annotators gives spans, yes or no, words of their own, or nothing."""

from ....data.cells import as_objects, as_text
from ....data.fields import Fields
from ..locating import Span, occurrences
from .questions import ID, SEPARATOR, Passage, Question

UNANSWERABLE = "Unanswerable"  # How its script spells no answer.
SPAN_SEPARATOR = ", "  # Its script compares the words of all spans together.


def passage(record: Fields) -> Passage:
    parts = [record.get("title"), record.get("abstract")]
    for section in record.objects("fulltext"):
        parts += [section.get("sectionname"), *as_objects(section.get("paragraphs"), record.where)]
    context = SEPARATOR.join(filter(str.strip, map(as_text, parts)))
    return Passage(context, [_question(qa, context) for qa in record.objects("qas")], as_text(record.get("title")))


def _question(qa: Fields, context: str) -> Question:
    """It is scored against every annotator, and trained on the first whose answer a model can give."""
    given = [Fields(qa.where, annotation.require("answer")) for annotation in qa.objects("answers")]
    question = Question(as_text(qa.get(*ID)), qa.text("question"), [], blank=not given, several="all", scorer="qasper")
    answered = [answer for answer in given if not answer.get("unanswerable")]
    if not answered:
        question.impossible = bool(given)
        return question

    question.references = [_as_scored(answer) for answer in given]
    for answer in answered:
        spans = _texts(answer, "extractivespans")
        if spans:
            question.answers = [(span, None) for span in spans]
        elif answer.get("yesno") is not None:
            question.verdict = "yes" if answer.get("yesno") else "no"
        else:
            continue
        question.evidence = _places(answer, "highlightedevidence", context) or _places(answer, "evidence", context)
        break
    return question


def _as_scored(answer: Fields) -> str:
    if answer.get("unanswerable"):
        return UNANSWERABLE
    words = SPAN_SEPARATOR.join(_texts(answer, "extractivespans")) or as_text(answer.get("freeformanswer"))
    return words or ("Yes" if answer.get("yesno") else "No")


def _texts(answer: Fields, key: str) -> list[str]:
    return [text for text in map(as_text, as_objects(answer.get(key), answer.where)) if text.strip()]


def _places(answer: Fields, key: str, context: str) -> list[Span]:
    return [span for text in _texts(answer, key) for span in occurrences(text, context)]
