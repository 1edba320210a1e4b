"""A text's tokens, with the characters that each stands for."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from transformers import PreTrainedTokenizerBase

MOST_CHARACTERS = 50_000_000  # In one document.
LONE_SURROGATE = re.compile("[\ud800-\udfff]")  # Half of an emoji, as a cut JSON string holds. Tokenizers refuse it.
BLOCK_CHARACTERS = 50_000  # A tokenizer takes a few hundred bytes of memory for each character that it is given.
# A single space between two words, or failing that any white space. Tokenizers cut before such a place anyway.
BLOCK_ENDS = (re.compile(r".*\S(?= \S)", re.DOTALL), re.compile(r".*\S(?=\s)", re.DOTALL))


class TooLongError(ValueError):
    """A text is longer than can be read whole."""


@dataclass(frozen=True)
class Tokens:
    """All the tokens of a text, or those of some passages of it. Offsets always count characters of the whole text."""

    text: str
    ids: np.ndarray
    starts: np.ndarray  # Each token's characters, without the white space at its ends.
    ends: np.ndarray
    gaps: tuple[int, ...] = ()  # The first token of each passage but the first.
    matches: np.ndarray | None = None  # After skimming, how well each token's sentence matches the query, from 0 to 1.

    def __len__(self) -> int:
        return len(self.ids)

    def tokens_of(self, span: Sequence[int]) -> tuple[int, int] | None:
        """The first and the last token that a range of characters touches."""
        touched = np.flatnonzero((self.ends > span[0]) & (self.starts < span[1]) & (self.ends > self.starts))
        if len(touched) == 0:
            return None
        return int(touched[0]), int(touched[-1])

    def holds(self, span: Sequence[int], whole: "Tokens") -> bool:
        """Whether these tokens, selected from `whole`, include every one that a range of characters touches."""
        kept = self.tokens_of(span)
        touched = whole.tokens_of(span)
        return kept is not None and touched is not None and kept[1] - kept[0] == touched[1] - touched[0]

    def span_of(self, first: int, last: int) -> tuple[int, int]:
        """The range of characters from one token to another."""
        return int(self.starts[first]), int(self.ends[last])

    def select(self, kept: np.ndarray) -> "Tokens":
        """Only the tokens with these numbers, which are in order."""
        gaps = np.flatnonzero(np.diff(kept) != 1) + 1
        return Tokens(self.text, self.ids[kept], self.starts[kept], self.ends[kept], tuple(gaps.tolist()))


def tokenize(tokenizer: PreTrainedTokenizerBase, text: str, leading_space: str = "") -> Tokens:
    """Tokenize a text of any length, without special tokens, as it would be after `leading_space`."""
    if len(text) > MOST_CHARACTERS:
        raise TooLongError(f"The text has {len(text):,} characters; the limit is {MOST_CHARACTERS:,}. Split it.")
    ids = []
    spans = []
    for offset, block in blocks(leading_space + text):
        block_ids, block_spans = _tokenize_block(tokenizer, block)
        ids.append(block_ids)
        spans.append(block_spans + offset - len(leading_space))
    starts, ends = np.concatenate(spans).clip(min=0).T
    return Tokens(text, np.concatenate(ids), starts, ends)


def blocks(text: str) -> Iterator[tuple[int, str]]:
    """Pieces that make up a text, each with its offset."""
    start = 0
    while len(text) - start > BLOCK_CHARACTERS:
        matches = (pattern.match(text, start, start + BLOCK_CHARACTERS) for pattern in BLOCK_ENDS)
        stop = next((match.end() for match in matches if match), start + BLOCK_CHARACTERS)
        yield start, text[start:stop]
        start = stop
    yield start, text[start:]


def _tokenize_block(tokenizer: PreTrainedTokenizerBase, block: str) -> tuple[np.ndarray, np.ndarray]:
    """The tokens' ids, and their (tokens, 2) ranges of characters. The model reads all line ends as plain ones."""
    composed, offsets = compose_accents(block)
    cleaned = composed.replace("\r\n", "\n").replace("\r", "\n")
    cleaned = LONE_SURROGATE.sub("\ufffd", cleaned)
    # A separator or a padding token that is spelt out in the user's text stays text.
    encoding = tokenizer(
        cleaned, add_special_tokens=False, return_offsets_mapping=True, split_special_tokens=True, verbose=False
    )
    spans = [_without_white_space(cleaned, start, end) for start, end in encoding.offset_mapping]
    # Each Windows line end lost a character, which moved all that follows it.
    offsets = np.delete(offsets, [match.start() + 1 for match in re.finditer("\r\n", composed)])
    return np.array(encoding.input_ids, dtype=np.int32), offsets[np.array(spans, dtype=np.int32).reshape(-1, 2)]


def compose_accents(text: str) -> tuple[str, np.ndarray]:
    """The text with each letter and its combining accents as one character, which is how models know them.

    The array has the offset in `text` of each character of the result, and of its end.
    """
    if unicodedata.is_normalized("NFC", text):
        return text, np.arange(len(text) + 1, dtype=np.int32)
    characters = [text[0]]
    offsets = [0]
    for offset, character in enumerate(text[1:], 1):
        composed = unicodedata.normalize("NFC", characters[-1] + character)
        if len(composed) == 1:
            characters[-1] = composed
        else:
            characters.append(character)
            offsets.append(offset)
    return "".join(characters), np.array([*offsets, len(text)], dtype=np.int32)


def _without_white_space(text: str, start: int, end: int) -> tuple[int, int]:
    piece = text[start:end].lstrip()
    start = end - len(piece)
    return start, start + len(piece.rstrip())
