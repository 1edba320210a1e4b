"""Tagged words as a text with character spans."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from ...data.tally import Tally
from .schemes import OUTSIDE, entities_of

TAG = re.compile(r"O|[BIESLU]-.+|[BI]")
Sentence = tuple[Sequence[str], Sequence[Sequence[str]]]  # Its words, and their tags at each level of nesting.


def with_prefix(tag: str) -> str:
    """A tag in IOB or BIOES: BILOU's `L-` and `U-` are `E-` and `S-`, and a bare type is inside an entity."""
    if not TAG.fullmatch(tag):
        return OUTSIDE if tag in ("", "o", "0", "_", "-") else f"I-{tag}"
    return {"L": "E", "U": "S"}.get(tag[0], tag[0]) + tag[1:]


def from_sentences(sentences: Iterable[Sentence], where: str, notes: Tally) -> dict[str, Any]:
    """One example, with a space between words and a line for each sentence."""
    lines, spans, entities, start = [], list[list[int]](), [], 0
    for words, levels in sentences:
        first = len(spans)
        for word in words:
            spans.append([start, start + len(word)])
            start += len(word) + 1
        lines.append(" ".join(words))
        entities += [
            {"start": spans[first + left][0], "end": spans[first + right][1], "label": label}
            for tags in levels
            for label, left, right in entities_of(list(map(with_prefix, tags)))
        ]
    text = "\n".join(lines)
    return {"text": text, "entities": outermost(entities, text, where, notes), "words": spans}


def outermost(entities: list[dict[str, Any]], text: str, where: str, notes: Tally) -> list[dict[str, Any]]:
    """Entities in order and without overlaps, since a token gets one tag. The earlier wins, and then the longer."""
    kept: list[dict[str, Any]] = []
    for entity in sorted(entities, key=lambda entity: (entity["start"], -entity["end"])):
        if not kept or entity["start"] >= kept[-1]["end"]:
            kept.append(entity)
        elif entity != kept[-1]:
            notes.add("nested_entities_left_out", f"{text[entity['start'] : entity['end']][:60]!r} in {where}")
    return kept
