"""HotpotQA: paragraphs with titles, and the sentences that support each answer."""

from typing import Any

from ....data.cells import as_objects, as_text
from ....data.fields import Fields
from .questions import ID, SEPARATOR, Passage, Question


def passage(record: Fields) -> Passage:
    """The paragraphs as one document. The supporting facts are the question's evidence."""
    paragraphs = _pairs(record, "context")
    if paragraphs is None or not all(isinstance(sentences, list | str) for _, sentences in paragraphs):
        raise ValueError(f"{record.where}: `context` must be text, or HotpotQA's pairs of a title and sentences.")
    supporting = {(as_text(title), as_text(number)) for title, number in _pairs(record, "supportingfacts") or []}

    context = ""
    evidence = []
    for title, sentences in paragraphs:
        context += f"{SEPARATOR if context else ''}{title}. "
        for number, sentence in enumerate([sentences] if isinstance(sentences, str) else sentences):
            start = len(context)
            context += as_text(sentence)
            if (as_text(title), str(number)) in supporting:
                evidence.append((start, len(context)))

    answer = as_text(record.get("answer")).strip()
    question = Question(as_text(record.get(*ID)), record.text("question"), [], several="any", scorer="hotpotqa")
    question.evidence = evidence
    if answer.lower() in ("yes", "no"):
        question.verdict = answer.lower()
    elif answer:
        question.answers = [(answer, None)]
    else:
        question.blank = True
    return Passage(context, [question])


def _pairs(record: Fields, key: str) -> list[list[Any]] | None:
    """A list of pairs, which the Hub holds as an object of two lists. None if the field holds anything else."""
    parts = as_objects(record.get(key), record.where)
    pairs = [list(part.values()) if isinstance(part, dict) else part for part in parts]
    return pairs if all(isinstance(pair, list) and len(pair) == 2 for pair in pairs) else None
