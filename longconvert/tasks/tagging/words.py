"""What a tagger labels: words, each read at its first token, between the breaks that no entity crosses."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np


def breaks_in(text: str, lines_are_paragraphs: bool = False) -> list[int]:
    """The offsets that no entity crosses: those between cells, table rows, paragraphs and pages.

    A row is a line with a tab after a cell. Other lines only wrap a paragraph, unless the format says not.
    """
    breaks = [match.start() for match in re.finditer("[\t\f\u2029]", text)]
    start = 0
    for line in text.splitlines(keepends=True):
        if lines_are_paragraphs or line.isspace() or "\t" in line.lstrip():
            breaks += [start, start + len(line)]
        start += len(line)
    return breaks


def word_labels(words: np.ndarray, entities: Sequence[dict[str, Any]], outputs: dict[str, int]) -> np.ndarray:
    """Each word's output in a head, in as much of BIOES as that head has."""
    labels = np.full(len(words), outputs["O"])
    for entity in entities:
        first = int(np.searchsorted(words[:, 1], entity["start"], side="right"))
        last = int(np.searchsorted(words[:, 0], entity["end"])) - 1
        for word in range(first, last + 1):
            tags = [f"{prefix}-{entity['label']}" for prefix in _prefixes(word == first, word == last)]
            labels[word] = next(outputs[tag] for tag in tags if tag in outputs)
    return labels


def _prefixes(is_first: bool, is_last: bool) -> str:
    """The prefixes that a word of an entity can have, the most exact first."""
    if is_first:
        return "SBI" if is_last else "BI"
    return "EIB" if is_last else "IB"
