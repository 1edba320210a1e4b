"""Keeping what was written into a card on the Hub, when a push brings a new card.

A pushed card ends in a comment with a checksum of each paragraph and metadata field that came from the folder. At the
next push, whatever the Hub's card has besides those was written on the Hub.
"""

import json
import re

from huggingface_hub import ModelCard

from .sections import checksum, find_section, users_paragraphs

RECORD = re.compile(r"^<!-- longconvert-pushed([ 0-9a-f]*)-->$\n?", re.MULTILINE)
# These describe the weights, so a card of unknown origin does not pass them on to new ones.
ABOUT_THE_WEIGHTS = ("model-index", "base_model")


def keep_hub_edits(card: ModelCard, on_hub: ModelCard | None) -> ModelCard:
    """Add to the folder's `card` what was written on the Hub, and the record for the next push."""
    card.text = RECORD.sub("", card.text)
    from_folder = [checksum(paragraph) for _, paragraph in users_paragraphs(card.text)]
    from_folder += [_field_checksum(name, value) for name, value in card.data.to_dict().items()]
    if on_hub is not None:
        record = RECORD.search(on_hub.text)
        pushed = record[1].split() if record else []
        card.text = _with_edited_text(card.text, RECORD.sub("", on_hub.text), [*pushed, *from_folder])
        _copy_edited_fields(card, on_hub, pushed)
    card.text = f"{card.text.rstrip()}\n\n<!-- longconvert-pushed {' '.join(from_folder)} -->\n"
    return card


def _with_edited_text(text: str, hub_text: str, known: list[str]) -> str:
    """`text` with the paragraphs of `hub_text` that are not `known`, each after the section that it followed there."""
    edits: dict[str | None, list[str]] = {}
    for name, paragraph in users_paragraphs(hub_text):
        if checksum(paragraph) not in known:
            edits.setdefault(name, []).append(paragraph)
    for name, paragraphs in edits.items():
        added = "\n\n".join(paragraphs)
        if name is None:
            text = f"{added}\n\n{text}"
            continue
        section = find_section(text, name)
        end = section.end() if section else len(text)
        text = f"{text[:end]}\n\n{added}\n{text[end:]}"
    return text


def _copy_edited_fields(card: ModelCard, on_hub: ModelCard, pushed: list[str]) -> None:
    """An edit on the Hub wins. Without a record of the last push, the Hub's card only fills what `card` lacks."""
    fields = card.data.to_dict()
    for name, value in on_hub.data.to_dict().items():
        if _field_checksum(name, value) in pushed:
            continue
        if not pushed and (name in fields or name in ABOUT_THE_WEIGHTS):
            continue
        if name == "model-index":
            card.data["eval_results"] = None  # It would be written out in this field's place.
        card.data[name] = value


def _field_checksum(name: str, value: object) -> str:
    return checksum(json.dumps([name, value], sort_keys=True, default=str))
