"""A question and a document as model inputs: one window, or several that overlap."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from transformers import PreTrainedTokenizerBase

from ...modeling.masks import QUESTION_LIMIT
from .locating import Span

LARGEST_DEFAULT_OVERLAP = 512


@dataclass(frozen=True)
class Document:
    text: str
    ids: np.ndarray
    starts: np.ndarray  # Each token's characters, without the white space at its ends.
    ends: np.ndarray

    def tokens_of(self, span: Span) -> tuple[int, int] | None:
        """The first and the last token that a range of characters touches."""
        touched = np.flatnonzero((self.ends > span[0]) & (self.starts < span[1]) & (self.ends > self.starts))
        return (int(touched[0]), int(touched[-1])) if len(touched) else None

    def span_of(self, first: int, last: int) -> Span:
        return int(self.starts[first]), int(self.ends[last])


class Windower:
    """Lays out pairs as the tokenizer does, but tokenizes a document only once for all its questions and windows."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, max_length: int, overlap: int | None = None) -> None:
        if not tokenizer.is_fast:
            raise ValueError("Question answering needs a fast tokenizer, for its character offsets.")
        self.tokenizer, self.max_length, self.overlap = tokenizer, max_length, overlap
        self.with_types = "token_type_ids" in tokenizer.model_input_names
        sample = tokenizer("a", "a", return_token_type_ids=True)
        self._template = list(zip(sample.sequence_ids(), sample.input_ids, sample.token_type_ids, strict=True))
        specials = sum(segment is None for segment, _, _ in self._template)
        self.question_limit = min(QUESTION_LIMIT - 1, (max_length - specials) // 2)
        if self.question_limit < 1:
            raise ValueError(f"A window of {max_length} tokens has no room for a question and a text.")
        self._specials = specials
        self.document = lru_cache(maxsize=2)(self._document)

    def _encode(self, text: str) -> Any:
        # A separator or a padding token that is spelt out in the user's text stays text.
        return self.tokenizer(
            text, add_special_tokens=False, return_offsets_mapping=True, split_special_tokens=True, verbose=False
        )

    def _document(self, text: str) -> Document:
        encoding = self._encode(text)
        offsets = []
        for start, end in encoding.offset_mapping:
            piece = text[start:end].lstrip()
            offsets.append((end - len(piece), end - len(piece) + len(piece.rstrip())))
        starts, ends = np.array(offsets, dtype=np.int64).reshape(-1, 2).T
        return Document(text, np.array(encoding.input_ids, dtype=np.int32), starts, ends)

    def question(self, text: str) -> tuple[list[int], bool]:
        """A question's tokens, and whether it had to be cut."""
        ids = self._encode(text).input_ids
        return ids[: self.question_limit], len(ids) > self.question_limit

    def room(self, question: list[int]) -> int:
        return self.max_length - self._specials - len(question)

    def firsts(self, question: list[int], document: Document) -> list[int]:
        """The first token of each window. Together they cover the document."""
        room = self.room(question)
        default = min(LARGEST_DEFAULT_OVERLAP, self.max_length // 3, room - 1)
        overlap = default if self.overlap is None else self.overlap
        if overlap < 0 or (overlap >= room and len(document.ids) > room):
            raise ValueError(
                f"An overlap of {overlap} tokens does not fit the {room} that the question leaves of "
                f"{self.max_length}; give an overlap from 0 to {room - 1}."
            )
        return [0] if len(document.ids) <= room else list(range(0, len(document.ids) - overlap, room - overlap))

    def window(self, question: list[int], document: Document, first: int) -> dict[str, Any]:
        """The model's inputs, and where the text lies: its `size` tokens from `first` on begin at column `column`."""
        text = document.ids[first : first + self.room(question)]
        pieces: list[np.ndarray] = []
        types, done, column = [], set[int](), 0
        for segment, token, token_type in self._template:
            if segment in done:
                continue
            if segment == 1:
                column = sum(map(len, pieces))
            done |= set() if segment is None else {segment}
            pieces.append(np.asarray([token] if segment is None else (question, text)[segment], dtype=np.int32))
            types.append(np.full(len(pieces[-1]), token_type, dtype=np.int8))
        inputs = {"input_ids": np.concatenate(pieces), "first": first, "column": column, "size": len(text)}
        return inputs | {"token_type_ids": np.concatenate(types)} if self.with_types else inputs
