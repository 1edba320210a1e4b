"""MRQA's common layout for many data sets: as its files have it, or one question a record as on the Hub."""

from ....data.cells import as_objects, as_offset, as_text
from ....data.fields import Fields
from .questions import Answer, Passage, Question


def passage(record: Fields) -> Passage:
    context = record.text("context")
    qas = record.objects("qas") if record.has("qas") else [record]
    return Passage(context, [_question(qa, context) for qa in qas])


def _question(qa: Fields, context: str) -> Question:
    """It is scored against `answers`, and trained on the places in `detected_answers`."""
    answers: list[Answer] = []
    for detected in qa.objects("detectedanswers"):
        for span in as_objects(detected.get("charspans"), qa.where):
            ends = [span.get("start"), span.get("end")] if isinstance(span, dict) else as_objects(span, qa.where)
            offsets = [as_offset(end, qa.where, "an offset in char_spans") for end in ends]
            match offsets:
                case [int(first), int(last)] if first <= last < len(context):
                    answers.append((context[first : last + 1], first))
                case _:
                    raise ValueError(f"{qa.where}: the char_spans {span} are not two places in the context.")
    references = [as_text(answer) for answer in as_objects(qa.get("answers"), qa.where)]
    question = Question(as_text(qa.get("qid", "id")), qa.text("question"), answers, several="any", scorer="mrqa")
    question.references = references
    question.blank = not (answers or references)
    return question
