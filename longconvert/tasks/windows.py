"""A text as model inputs: one window, or several that overlap, each alone or paired with a shorter text."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow
from transformers import PreTrainedTokenizerBase

from ..data.blocks import blocks
from ..data.documents import MOST_CHARACTERS
from ..modeling.masks import QUESTION_LIMIT

LARGEST_DEFAULT_OVERLAP = 512

# `input_ids`, perhaps `token_type_ids`, and where the text lies: its `size` tokens from `first` on begin at `column`.
Window = dict[str, Any]


@dataclass(frozen=True)
class Tokens:
    text: str
    ids: np.ndarray
    starts: np.ndarray  # Each token's characters, without the white space at its ends.
    ends: np.ndarray

    def __len__(self) -> int:
        return len(self.ids)

    def tokens_of(self, span: Sequence[int]) -> tuple[int, int] | None:
        """The first and the last token that a range of characters touches."""
        touched = np.flatnonzero((self.ends > span[0]) & (self.starts < span[1]) & (self.ends > self.starts))
        return (int(touched[0]), int(touched[-1])) if len(touched) else None

    def span_of(self, first: int, last: int) -> tuple[int, int]:
        return int(self.starts[first]), int(self.ends[last])


@dataclass(frozen=True)
class Companion:
    """What every window of a text holds besides: the `first` or `second` text of a pair, or a `prefix`."""

    ids: Sequence[int] = ()
    place: str = "prefix"
    was_cut: bool = False


ALONE = Companion()


class Windower:
    """Lays out inputs as the tokenizer does, but tokenizes a text only once for all its companions and windows."""

    def __init__(
        self, tokenizer: PreTrainedTokenizerBase, max_length: int, overlap: int | None = None, truncate: bool = False
    ) -> None:
        if not tokenizer.is_fast:
            raise ValueError("This task needs a fast tokenizer, for its character offsets.")
        self.tokenizer, self.max_length, self.overlap, self.truncate = tokenizer, max_length, overlap, truncate
        self.with_types = "token_type_ids" in tokenizer.model_input_names
        self._single, self._pair = self._template("a"), self._template("a", "a")
        self.companion_limit = (max_length - tokenizer.num_special_tokens_to_add(pair=True)) // 2
        self.question_limit = min(QUESTION_LIMIT - 1, self.companion_limit)
        if self.companion_limit < 1:
            raise ValueError(f"A window of {max_length} tokens has no room for a question and a text.")
        self._gap = ""  # The white space between a prefix and the text, which some tokenizers join to the next word.
        self.tokenize = lru_cache(maxsize=2)(lambda text: self._tokenize(text, self._gap))

    def columns(self) -> dict[str, pyarrow.DataType]:
        """Those of a dataset of windows, each with its `length`."""
        numbers = dict.fromkeys(("first", "column", "size", "length"), pyarrow.int64())
        types = {"token_type_ids": pyarrow.list_(pyarrow.int8())} if self.with_types else {}
        return {"input_ids": pyarrow.list_(pyarrow.int32()), **types, **numbers}

    def _template(self, *texts: str) -> list[tuple[int | None, int, int]]:
        """Each special token and each text of an input, as its text's number or None, its token and its type."""
        sample = self.tokenizer(*texts, return_token_type_ids=True)
        parts = list(zip(sample.sequence_ids(), sample.input_ids, sample.token_type_ids, strict=True))
        return [part for at, part in enumerate(parts) if part[0] is None or not at or parts[at - 1][0] != part[0]]

    def _tokenize(self, text: str, gap: str = "") -> Tokens:
        if len(text) > MOST_CHARACTERS:
            raise ValueError(f"The text has {len(text):,} characters; the limit is {MOST_CHARACTERS:,}. Split it.")
        ids, offsets = [], []
        for start, block in blocks(gap + text):
            # The model reads Windows line ends as plain ones, and the offsets are mapped back.
            removed = [match.start() - count for count, match in enumerate(re.finditer("\r\n", block))]
            block = block.replace("\r\n", "\n").replace("\r", "\n")
            # A separator or a padding token that is spelt out in the user's text stays text.
            encoding = self.tokenizer(
                block, add_special_tokens=False, return_offsets_mapping=True, split_special_tokens=True, verbose=False
            )
            spans = np.array([_stripped(block, *span) for span in encoding.offset_mapping], np.int32).reshape(-1, 2)
            ids.append(np.array(encoding.input_ids, dtype=np.int32))
            offsets.append((start - len(gap) + spans + np.searchsorted(removed, spans).astype(np.int32)).clip(min=0))
        return Tokens(text, np.concatenate(ids), *np.concatenate(offsets).T)

    def companion(self, text: str, place: str, limit: int | None = None) -> Companion:
        """A text to stand in every window, cut at `limit` tokens or else at half a window."""
        ids, limit = self._tokenize(text).ids.tolist(), limit or self.companion_limit
        return Companion(ids[:limit], place, len(ids) > limit)

    def prefix(self, text: str) -> Companion:
        """An instruction to stand before the text in every window. Ask for it before any text is tokenized."""
        self._gap = text[len(text.rstrip()) :]
        return self.companion(text.rstrip(), "prefix")

    def question(self, text: str) -> Companion:
        return self.companion(text, "first", self.question_limit)

    def room(self, companion: Companion = ALONE) -> int:
        template = self._single if companion.place == "prefix" else self._pair
        return self.max_length - sum(segment is None for segment, _, _ in template) - len(companion.ids)

    def firsts(self, tokens: Tokens, companion: Companion = ALONE) -> list[int]:
        """The first token of each window. Together they cover the text, unless this windower truncates."""
        room = self.room(companion)
        if self.truncate or len(tokens) <= room:
            return [0]
        default = min(LARGEST_DEFAULT_OVERLAP, self.max_length // 3, room - 1)
        overlap = default if self.overlap is None else self.overlap
        if not 0 <= overlap < room:
            raise ValueError(
                f"An overlap of {overlap} tokens does not fit the {room} that a window of {self.max_length} leaves for "
                f"the text; give an overlap from 0 to {room - 1}."
            )
        return list(range(0, len(tokens) - overlap, room - overlap))

    def window(self, tokens: Tokens, first: int, companion: Companion = ALONE) -> Window:
        text, other = tokens.ids[first : first + self.room(companion)], np.asarray(companion.ids, dtype=np.int32)
        segments = {"prefix": [np.concatenate([other, text])], "first": [other, text], "second": [text, other]}
        pieces: list[np.ndarray] = []
        types, column = [], 0
        for segment, token, token_type in self._single if companion.place == "prefix" else self._pair:
            if segment == (companion.place == "first"):
                column = sum(map(len, pieces)) + len(other) * (companion.place == "prefix")
            pieces.append(np.array([token], dtype=np.int32) if segment is None else segments[companion.place][segment])
            types.append(np.full(len(pieces[-1]), token_type, dtype=np.int8))
        inputs = {"input_ids": np.concatenate(pieces), "first": first, "column": column, "size": len(text)}
        return inputs | {"token_type_ids": np.concatenate(types)} if self.with_types else inputs

    def windows(self, tokens: Tokens, companion: Companion = ALONE) -> Iterator[Window]:
        return (self.window(tokens, first, companion) for first in self.firsts(tokens, companion))


def _stripped(text: str, start: int, end: int) -> tuple[int, int]:
    piece = text[start:end].lstrip()
    return end - len(piece), end - len(piece) + len(piece.rstrip())


def best_placed(windows: Sequence[Window], count: int) -> list[slice]:
    """For each window, the tokens that have more context in it than in any other. Overlaps part at their middles."""
    ends = [window["first"] + window["size"] for window in windows]
    middles = [(end + following["first"]) // 2 for end, following in zip(ends, windows[1:], strict=False)]
    return [slice(start, stop) for start, stop in zip([0, *middles], [*middles, min(count, ends[-1])], strict=True)]


def columns_of(window: Window, tokens: slice) -> slice:
    shift = window["column"] - window["first"]
    return slice(tokens.start + shift, tokens.stop + shift)
