"""Finding an answer's text in its context."""

import re

Span = tuple[int, int]  # Characters, the end excluded.


def occurrences(text: str, context: str, ignore_case: bool = False) -> list[Span]:
    """Where a text stands, with any white space between its words. Whole words are preferred to parts of words."""
    words = text.split()
    if not words:
        return []
    body = r"\s+".join(map(re.escape, words))
    for flags in (re.IGNORECASE,) if ignore_case else (re.NOFLAG, re.IGNORECASE):
        spans = [match.span() for match in re.finditer(body, context, flags)]
        whole = [span for span in spans if not (_joins(context, span[0]) or _joins(context, span[1]))]
        if whole or (spans and not ignore_case):
            return whole or spans
    return []


def _joins(context: str, at: int) -> bool:
    """Whether `at` lies inside a word. Scripts without letter case mostly have no spaces either, so they never do."""
    pair = context[max(at - 1, 0) : at + 1]
    return len(pair) == 2 and all(character.isdigit() or character.upper() != character.lower() for character in pair)


def at_offset(text: str, offset: int, context: str) -> tuple[Span | None, bool]:
    """The span of an answer with an offset, and whether it had to move to the nearest occurrence."""
    if context.startswith(text, offset):
        start = offset + len(text) - len(text.lstrip())
        return (start, start + len(text.strip())), False
    exact = [match.span() for match in re.finditer(re.escape(text.strip()), context)]
    spans = exact + occurrences(text, context)
    return min(spans, key=lambda span: abs(span[0] - offset), default=None), True
