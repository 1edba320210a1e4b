"""Cutting a long text into blocks, since a tokenizer takes a few hundred bytes of memory for each character."""

import re
from collections.abc import Iterator

BLOCK_CHARACTERS = 50_000
# A single space between two words, or failing that any white space. Tokenizers cut before such a place anyway.
BLOCK_ENDS = (re.compile(r".*\S(?= \S)", re.DOTALL), re.compile(r".*\S(?=\s)", re.DOTALL))


def blocks(text: str) -> Iterator[tuple[int, str]]:
    """Pieces that make up a text, each with its offset."""
    start = 0
    while len(text) - start > BLOCK_CHARACTERS:
        stop = _block_end(text, start)
        yield start, text[start:stop]
        start = stop
    yield start, text[start:]


def _block_end(text: str, start: int) -> int:
    for pattern in BLOCK_ENDS:
        match = pattern.match(text, start, start + BLOCK_CHARACTERS)
        if match:
            return match.end()
    return start + BLOCK_CHARACTERS
