"""Where a document's sentences end, and the sentence and the page that hold a span."""

import re
from typing import Any

from ...data.documents import Document

SENTENCE_REACH = 400  # The most characters shown on either side of a span.
# A stop before a word that is not in lower case, unless it ends an initial or a title; or a blank line.
SENTENCE_END = re.compile(
    r"(?<!\b[A-Z])(?<!\b(?:Mr|Ms|Dr|St|No))(?<!\bMrs)[.!?][\"'\u201d\u2019)]*(?=\s+[^\sa-z]|\s*$)"
    r"|[\u3002\uff01\uff1f\u0964\u061f]|\n\s*\n"
)


def sentence_around(text: str, start: int, end: int) -> str:
    first, last = sentence_span(text, start, end)
    return text[first:last]


def sentence_span(text: str, start: int, end: int) -> tuple[int, int]:
    """The sentence, or the sentences, that a range of characters lies in, without the white space around."""
    first = max(0, start - SENTENCE_REACH)
    last = end + SENTENCE_REACH
    for match in SENTENCE_END.finditer(text, first, last):
        if match.end() <= start:
            first = match.end()
        elif match.end() >= end:
            last = match.end()
            break
    sentence = text[first:last].lstrip()
    first = min(last, len(text)) - len(sentence)
    return first, first + len(sentence.rstrip())


def page_and_sentence(document: Document, start: int | None, end: int | None) -> dict[str, Any]:
    """The fields by which a reader finds a span in its document. Both are None if there is no span."""
    if start is None or end is None:
        return {"page": None, "sentence": None}
    return {"page": document.page_of(start), "sentence": sentence_around(document.text, start, end)}
