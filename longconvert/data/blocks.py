"""Cutting a long text into blocks, since a tokenizer takes a few hundred bytes of memory for each character."""

import re
from collections.abc import Iterator

BLOCK_CHARACTERS = 50_000
# A single space between two words, or failing that any white space. Tokenizers cut before such a place anyway.
CUTS = (re.compile(r".*\S(?= \S)", re.DOTALL), re.compile(r".*\S(?=\s)", re.DOTALL))


def blocks(text: str) -> Iterator[tuple[int, str]]:
    """Pieces that make up a text, each with its offset."""
    start = 0
    while len(text) - start > BLOCK_CHARACTERS:
        stop = start + BLOCK_CHARACTERS
        stop = next((match.end() for cut in CUTS if (match := cut.match(text, start, stop))), stop)
        yield start, text[start:stop]
        start = stop
    yield start, text[start:]
