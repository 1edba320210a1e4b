"""A text as model inputs: one window, or several that overlap, each alone or together with a shorter text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from transformers import PreTrainedTokenizerBase

from .tokens import Tokens, TooLongError, tokenize

LARGEST_DEFAULT_OVERLAP = 512
REPEATED_SHARE = 0.75  # The most of a window that a question or another repeated text may take.

# A model's input: `input_ids`, and `token_type_ids` if the model takes them. It holds `size` tokens of the text, from
# the token `first` on, and they begin at the index `column` of the input.
Window = dict[str, Any]


@dataclass(frozen=True)
class RepeatedText:
    """A short text that stands in every window of a long one: as the `first` or `second` of a pair, or a `prefix`."""

    ids: Sequence[int] = ()
    place: str = "prefix"


ALONE = RepeatedText()


class Slot(NamedTuple):
    """A part of an input as the tokenizer lays it out: one special token, or the place of one of the texts."""

    text_number: int | None  # None for a special token.
    token_id: int
    token_type: int


class Windower:
    """Lays out inputs as the tokenizer does, but tokenizes a text only once for all its questions and windows."""

    def __init__(
        self, tokenizer: PreTrainedTokenizerBase, max_length: int, overlap: int | None = None, truncate: bool = False
    ) -> None:
        if not tokenizer.is_fast:
            raise ValueError("This task needs a fast tokenizer, for its character offsets.")
        self.tokenizer = tokenizer
        self.max_length = max_length
        self.overlap = overlap
        self.truncate = truncate
        self.with_types = "token_type_ids" in tokenizer.model_input_names
        self.repeated_limit = int(REPEATED_SHARE * (max_length - tokenizer.num_special_tokens_to_add(pair=True)))
        if self.repeated_limit < 1:
            raise ValueError(f"A window of {max_length} tokens has no room for a question and a text.")
        self._single_layout = self._layout("a")
        self._pair_layout = self._layout("a", "a")
        self._space_after_prefix = ""  # Some tokenizers join it to the text's first word.
        self._tokenize = lru_cache(maxsize=2)(partial(tokenize, tokenizer))

    def _layout(self, *texts: str) -> list[Slot]:
        sample = self.tokenizer(*texts, return_token_type_ids=True)
        slots: list[Slot] = []
        for slot in map(Slot, sample.sequence_ids(), sample.input_ids, sample.token_type_ids):
            continues_text = slots and slot.text_number is not None and slot.text_number == slots[-1].text_number
            if not continues_text:
                slots.append(slot)
        return slots

    def tokenize(self, text: str) -> Tokens:
        """The tokens of a long text. The last two texts are remembered."""
        return self._tokenize(text, self._space_after_prefix)

    def repeated(self, text: str, place: str, name: str = "shorter text") -> RepeatedText:
        """A text to stand whole in every window. One that leaves too little room is refused, under its `name`."""
        ids = tokenize(self.tokenizer, text).ids.tolist()
        if len(ids) > self.repeated_limit:
            raise TooLongError(
                f"The {name} that begins {text[:40]!r} has {len(ids):,} tokens, and a window of {self.max_length:,} "
                f"has room for {self.repeated_limit:,}. Shorten it, or use longer windows."
            )
        return RepeatedText(ids, place)

    def question(self, text: str) -> RepeatedText:
        """A question or a query, as the first text of a pair."""
        return self.repeated(text, "first", "question")

    def prefix(self, text: str) -> RepeatedText:
        """An instruction to stand before the text in every window. Ask for it before the texts are tokenized."""
        words = text.rstrip()
        self._space_after_prefix = text[len(words) :]
        return self.repeated(words, "prefix", "prefix")

    def room(self, repeated: RepeatedText = ALONE) -> int:
        """How many tokens of the long text a window holds."""
        layout = self._single_layout if repeated.place == "prefix" else self._pair_layout
        special_tokens = sum(slot.text_number is None for slot in layout)
        return self.max_length - special_tokens - len(repeated.ids)

    def window_starts(self, tokens: Tokens, repeated: RepeatedText = ALONE) -> list[int]:
        """The first token of each window. Together they cover the text, unless this windower truncates."""
        room = self.room(repeated)
        if self.truncate or len(tokens) <= room:
            return [0]
        overlap = self.overlap
        if overlap is None:
            overlap = min(LARGEST_DEFAULT_OVERLAP, self.max_length // 3, room // 2)
        if not 0 <= overlap < room:
            raise ValueError(
                f"An overlap of {overlap} tokens does not fit the {room} that a window of {self.max_length} leaves for "
                f"the text; give an overlap from 0 to {room - 1}."
            )
        return list(range(0, len(tokens) - overlap, room - overlap))

    def window(self, tokens: Tokens, first: int, repeated: RepeatedText = ALONE) -> Window:
        """The window that begins at the token `first`."""
        text_ids = tokens.ids[first : first + self.room(repeated)]
        layout = self._single_layout if repeated.place == "prefix" else self._pair_layout
        long_text_number = 1 if repeated.place == "first" else 0
        ids: list[int] = []
        types: list[int] = []
        column = 0
        for slot in layout:
            if slot.text_number is None:
                ids.append(slot.token_id)
            elif slot.text_number != long_text_number:
                ids.extend(repeated.ids)
            else:
                if repeated.place == "prefix":
                    ids.extend(repeated.ids)
                column = len(ids)
                ids.extend(text_ids.tolist())
            types.extend([slot.token_type] * (len(ids) - len(types)))

        window = {"input_ids": np.array(ids, dtype=np.int32), "first": first, "column": column, "size": len(text_ids)}
        if self.with_types:
            window["token_type_ids"] = np.array(types, dtype=np.int8)
        return window

    def windows(self, tokens: Tokens, repeated: RepeatedText = ALONE) -> Iterator[Window]:
        """Every window of a text, in order."""
        for first in self.window_starts(tokens, repeated):
            yield self.window(tokens, first, repeated)


def tokens_in(window: Window) -> slice:
    """The tokens of the text that a window holds."""
    return slice(window["first"], window["first"] + window["size"])


def columns_of(window: Window, tokens: slice) -> slice:
    """Where some tokens of the text stand in a window's input."""
    shift = window["column"] - window["first"]
    return slice(tokens.start + shift, tokens.stop + shift)
