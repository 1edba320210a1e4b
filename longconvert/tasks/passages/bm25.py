"""Ranking the passages of one document for a query, with BM25."""

import logging
import re
from collections.abc import Sequence

import bm25s
import numpy as np

from ...modeling.windowing.tokens import Tokens

logging.getLogger("bm25s").setLevel(logging.WARNING)  # It sets DEBUG, and would log a line for each document.

WORD = re.compile(r"\w+")
STEM_LETTERS = 5  # Words that begin with this many equal letters count as one word, in any language.


class Terms:
    """The terms of a text, in order: its words' stems, and its tokens, which serve scripts that have no spaces."""

    def __init__(self, tokens: Tokens) -> None:
        placed = []
        for match in WORD.finditer(tokens.text):
            placed.append((match.start(), match[0].casefold()[:STEM_LETTERS]))
        for start, end in zip(tokens.starts.tolist(), tokens.ends.tolist(), strict=True):
            piece = tokens.text[start:end]
            if WORD.search(piece):
                placed.append((start, f"token {piece.casefold()}"))
        placed.sort()
        self.all = [term for _, term in placed]
        offsets = [offset for offset, _ in placed]
        self._before_token = np.append(np.searchsorted(offsets, tokens.starts), len(placed))

    def between(self, first: int, stop: int) -> list[str]:
        """Those of a range of tokens, which may reach past the text's ends."""
        first = max(first, 0)
        stop = min(stop, len(self._before_token) - 1)
        return self.all[self._before_token[first] : self._before_token[stop]]


class PassageIndex:
    """An index of some passages, each given as its first token and the one after its last."""

    def __init__(self, terms: Terms, passages: Sequence[tuple[int, int]]) -> None:
        self.count = len(passages)
        self._index = None
        if terms.all:
            self._index = bm25s.BM25()
            self._index.index([terms.between(first, stop) for first, stop in passages], show_progress=False)

    def scores(self, query: Terms) -> np.ndarray:
        """How well each passage matches; 0 for one that shares no term with the query."""
        if self._index is None or not query.all:
            return np.zeros(self.count, dtype=np.float32)
        return self._index.get_scores(query.all)
