"""Tagged words as a text with character spans."""

from collections.abc import Iterable, Sequence
from typing import Any

from ...data.tally import Tally
from .schemes import entities_of, with_prefix

Sentence = tuple[Sequence[str], Sequence[Sequence[str]]]  # Its words, and their tags at each level of nesting.


def from_sentences(sentences: Iterable[Sentence], where: str, notes: Tally) -> dict[str, Any]:
    """One example, with a space between words and a line for each sentence."""
    lines = []
    spans: list[list[int]] = []
    entities = []
    start = 0
    for words, levels in sentences:
        first = len(spans)
        for word in words:
            spans.append([start, start + len(word)])
            start += len(word) + 1
        lines.append(" ".join(words))
        for tags in levels:
            for label, left, right in entities_of(list(map(with_prefix, tags))):
                entities.append({"start": spans[first + left][0], "end": spans[first + right][1], "label": label})
    text = "\n".join(lines)
    return {"text": text, "entities": outermost(entities, text, where, notes)}


def outermost(entities: list[dict[str, Any]], text: str, where: str, notes: Tally) -> list[dict[str, Any]]:
    """Entities in order and without overlaps, since a token gets one tag. The earlier wins, and then the longer."""
    kept: list[dict[str, Any]] = []
    for entity in sorted(entities, key=lambda entity: (entity["start"], -entity["end"])):
        if not kept or entity["start"] >= kept[-1]["end"]:
            kept.append(entity)
        elif entity != kept[-1]:
            notes.add("nested_entities_left_out", f"{text[entity['start'] : entity['end']][:60]!r} in {where}")
    return kept
