"""Entities that are given by their offsets in a text."""

import re
from typing import Any

from ...data.cells import as_offset, as_text
from ...data.fields import Fields
from ...data.tally import Tally
from .sentences import outermost

UTF16 = "offsets_read_as_utf16_units"


def from_spans(text: str, items: list[Any], where: str, notes: Tally) -> dict[str, Any]:
    entities = [_entity(item, where) for item in items]
    converted = [_from_utf16(entity, text) for entity in entities]
    if converted != entities:
        gain = sum(_fit(entity, text) for entity in converted) - sum(_fit(entity, text) for entity in entities)
        if gain > 0 or (gain == 0 and UTF16 in notes):
            notes.add(UTF16, where)
            entities = converted
    placed = []
    for entity in entities:
        start, end, label, quoted = entity.values()
        if quoted and text[start:end].strip() != quoted:
            places = [match.span() for match in re.finditer(re.escape(quoted), text)]
            notes.add("offsets_mended" if places else "entities_not_in_text_left_out", f"{quoted[:60]!r} in {where}")
            if not places:
                continue
            start, end = min(places, key=lambda place: abs(place[0] - entity["start"]))
        inside = text[start:end]
        if end > len(text) or not inside.strip() or not label:
            raise ValueError(
                f"{where}: the entity {label!r} from {start} to {end} needs a label, and some of the text's "
                f"{len(text)} characters; offsets count from 0, the end excluded."
            )
        placed.append({"start": end - len(inside.lstrip()), "end": start + len(inside.rstrip()), "label": label})
    return {"text": text, "entities": outermost(placed, text, where, notes)}


def _entity(item: Any, where: str) -> dict[str, Any]:
    is_triple = isinstance(item, list) and len(item) == 3
    span = Fields(where, dict(zip(("start", "end", "label"), item, strict=True)) if is_triple else item)
    start = as_offset(span.require("start", "startoffset", "startchar", "begin"), where, "an entity's start")
    end = as_offset(span.require("end", "endoffset", "endchar"), where, "an entity's end")
    label = span.require("label", "type", "entitygroup", "entity", "labels", "tag")
    label = as_text(label[0] if isinstance(label, list) and len(label) == 1 else label).strip()
    if start is None or end is None:
        start = end = 0
    return {"start": start, "end": end, "label": label, "quoted": as_text(span.get("text")).strip()}


def _from_utf16(entity: dict[str, Any], text: str) -> dict[str, Any]:
    """Tools that run in a browser count an emoji as two units."""
    units = text.encode("utf-16-le")
    if len(units) < 2 * entity["end"]:
        return entity
    return entity | {key: len(units[: 2 * entity[key]].decode("utf-16-le", "ignore")) for key in ("start", "end")}


def _fit(entity: dict[str, Any], text: str) -> int:
    """How many signs there are that the offsets are right: the quoted text, and ends that are those of words."""
    start, end, _, quoted = entity.values()
    starts_word = re.compile(r"(?<!\w)\w").match(text, start)
    ends_word = re.compile(r"(?<=\w)(?!\w)").match(text, end)
    return -1 if end > len(text) else 2 * (text[start:end] == quoted) + bool(starts_word) + bool(ends_word)
