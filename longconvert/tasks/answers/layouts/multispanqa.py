"""MultiSpanQA: a question and a context as lists of words, and a tag B, I or O for each word of the context."""

from ....data.cells import as_text
from ....data.fields import Fields
from .questions import ID, Passage, Question


def passage(record: Fields) -> Passage:
    words = [as_text(word) for word in record.get("context")]
    tags = record.get("label", "labels")
    question = Question(
        as_text(record.get(*ID)),
        " ".join(map(as_text, record.get("question"))),
        [],
        blank=tags is None,
        several="all",
        scorer="multispanqa",
    )
    context = " ".join(words)
    if tags is None:
        return Passage(context, [question])
    if not isinstance(tags, list) or len(tags) != len(words) or not all(tag in ("B", "I", "O") for tag in tags):
        raise ValueError(f"{record.where}: `label` must have one of B, I and O for each of the {len(words)} words.")

    spans: list[list[int]] = []
    start = 0
    for word, previous, tag in zip(words, ["O", *tags], tags, strict=False):
        if tag == "I" and previous != "O":
            spans[-1][1] = start + len(word)
        elif tag != "O":
            spans.append([start, start + len(word)])
        start += len(word) + 1
    question.answers = [(context[start:end], start) for start, end in spans]
    question.impossible = not spans
    return Passage(context, [question])
