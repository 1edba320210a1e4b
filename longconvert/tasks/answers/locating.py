"""Finding an answer's text in its context."""

import re
import unicodedata

Span = tuple[int, int]  # Characters, the end excluded.

# Scripts in which no space marks the edge of a word. Korean has spaces, but joins particles to its nouns.
UNSPACED = re.compile("CJK|IDEOGRAPHIC|HIRAGANA|KATAKANA|HALFWIDTH|HANGUL|THAI|LAO|KHMER|MYANMAR|TIBETAN")
PLACEHOLDER = re.compile(r"[-\u2010-\u2015\u2212_.?/\s]+")  # What people type for "no answer".
NEAR = 3  # An offset that is out by no more characters than this still points at its answer.


def occurrences(text: str, context: str, ignore_case: bool = False) -> list[Span]:
    """Where a text stands as whole words, with any white space between them. Its own letter case is preferred."""
    if not text or PLACEHOLDER.fullmatch(text):
        return []
    body = r"\s+".join(map(re.escape, text.split()))
    for flags in (re.IGNORECASE,) if ignore_case else (re.NOFLAG, re.IGNORECASE):
        spans = (match.span() for match in re.finditer(body, context, flags))
        whole = [(start, end) for start, end in spans if not (_joins(context, start) or _joins(context, end))]
        if whole:
            return whole
    return []


def _joins(context: str, at: int) -> bool:
    """Whether `at` lies inside a word."""
    pair = context[max(at - 1, 0) : at + 1]
    return len(pair) == 2 and all(
        unicodedata.category(character)[0] in "LMN" and not UNSPACED.match(unicodedata.name(character, ""))
        for character in pair
    )


def at_offset(text: str, offset: int, context: str) -> tuple[Span | None, bool]:
    """The span of an answer with an offset, and whether it had to move to the nearest occurrence.

    People do mark parts of words, so such a match counts at its offset or close by, or if it has several words.
    """
    if context.startswith(text, offset):
        start = offset + len(text) - len(text.lstrip())
        return (start, start + len(text.strip())), False
    exact = [match.span() for match in re.finditer(re.escape(text.strip()), context)]
    spans = [span for span in exact if abs(span[0] - offset) <= NEAR or len(text.split()) > 1]
    return min(spans + occurrences(text, context), key=lambda span: abs(span[0] - offset), default=None), True
