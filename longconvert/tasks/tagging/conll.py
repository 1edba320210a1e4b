"""CoNLL files: a word on each line with its tags, and an empty line after each sentence."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...data.fields import plain_key
from ...data.files import lines, open_text
from ...data.tally import Tally
from .schemes import OUTSIDE
from .sentences import TAG, Sentence, from_sentences

DOCUMENT_START = "-DOCSTART-"
WORD_HEADINGS = ("word", "words", "token", "tokens", "form", "text")
TAG_HEADINGS = ("tag", "tags", "label", "labels", "ner", "nertags", "entity")
COMMENT = re.compile(r"#(\t\S*[/:]| .*[=:]|#|\S+ document| newdoc| newpar)")


@dataclass(frozen=True)
class Layout:
    word: int
    tags: list[int]
    prefixed: bool  # The tags are like `B-PER`, rather than bare types.


def read_conll(path: Path, label_column: str | None, encoding: str | None, notes: Tally) -> Iterator[dict[str, Any]]:
    """An example for each document."""
    layout = _layout(path, label_column, encoding)
    document: list[Sentence] = []
    rows: list[list[str]] = []
    for number, cells in itertools.chain(_rows(path, encoding), [(0, [DOCUMENT_START])]):
        if cells and DOCUMENT_START not in cells[:2]:
            if _fits(cells, layout):
                rows.append(cells)
            elif rows or not (cells[0].startswith("#") or _is_heading(cells)):
                raise ValueError(
                    f"{path}, line {number}: expected a word, and a tag such as O or B-PER in column "
                    f"{layout.tags[-1] + 1}; got {' '.join(cells)[:80]!r}."
                )
            continue
        if rows:
            document.append(([row[layout.word] for row in rows], [[row[at] for row in rows] for at in layout.tags]))
            rows = []
        if cells and document:
            yield from_sentences(document, str(path), notes)
            document = []


def _rows(path: Path, encoding: str | None) -> Iterator[tuple[int, list[str]]]:
    """Each line's number and cells. Words may hold spaces if tabs separate them."""
    with open_text(path, encoding=encoding) as file:
        for number, line in enumerate(lines(file, path), 1):
            if not line.strip():
                yield number, []
            elif not COMMENT.match(line) or TAG.fullmatch(line.split()[-1]):
                line = line.strip(" \n\ufeff").rstrip("\t")
                yield (
                    number,
                    [
                        cell.strip(" ")
                        for cell in re.split("\t" if "\t" in line.lstrip() else "[ \t]+", line.lstrip(" \t"))
                    ],
                )


def _is_heading(cells: list[str]) -> bool:
    return any(plain_key(cell) in WORD_HEADINGS for cell in cells[:2]) and not any(map(TAG.fullmatch, cells[1:]))


def _fits(cells: list[str], layout: Layout) -> bool:
    if len(cells) <= max(layout.word, *layout.tags):
        return False
    if layout.prefixed:
        return all(TAG.fullmatch(cells[at]) for at in layout.tags)
    return not (_is_heading(cells) and plain_key(cells[layout.tags[0]]) in TAG_HEADINGS)


def _layout(path: Path, label_column: str | None, encoding: str | None) -> Layout:
    """The columns of entity tags: one, or one for each level of nesting. CoNLL-2003's phrase chunks are not meant."""
    tags: dict[int, Counter[str]] = defaultdict(Counter)
    total, numbered, width, heading = 0, 0, 0, []
    for _, cells in _rows(path, encoding):
        if not total and _is_heading(cells):
            heading = list(map(plain_key, cells))
        elif cells and DOCUMENT_START not in cells[:2]:
            total, numbered, width = total + 1, numbered + cells[0].isdigit(), max(width, len(cells))
            for at, cell in enumerate(cells[1:], 1):
                if TAG.fullmatch(cell):
                    tags[at][cell] += 1
    if not total:
        raise ValueError(f"{path} is empty.")

    def is_prefixed(at: int) -> bool:
        return tags[at].total() > 0.9 * total or (set(tags[at]) > {OUTSIDE} and tags[at].total() > total / 2)

    found = [at for at in range(1, width) if is_prefixed(at)]
    if label_column is not None:
        found = [_chosen(path, str(label_column), heading, width)]
    elif found:
        found = [at for at in found if not {"B-NP", "I-NP"} & set(tags[at])] or found
    elif tags[width - 1][OUTSIDE]:
        found = [width - 1]
    else:
        raise ValueError(
            f"{path} has no labels: no column holds tags such as O and B-PER. CoNLL has a word and its tags on each "
            "line, separated by spaces or tabs; --label-column takes the number of a column."
        )
    word = next(
        (at for at, name in enumerate(heading) if name in WORD_HEADINGS), int(numbered > 0.9 * total and found[0] > 1)
    )
    return Layout(word, found, any(set(tags[at]) - {OUTSIDE} for at in found) and all(map(is_prefixed, found)))


def _chosen(path: Path, column: str, heading: list[str], width: int) -> int:
    if plain_key(column) in heading:
        return heading.index(plain_key(column))
    if not column.isdecimal() or not 2 <= int(column) <= width:
        raise ValueError(f"{path}: --label-column is a number from 2 to {width}, the word being 1; got {column}.")
    return int(column) - 1
