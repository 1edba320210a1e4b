"""The retrieval baseline: BM25 picks a few of a document's chunks, and a short model reads each by itself."""

from functools import lru_cache

import numpy as np

from ...modeling.windowing.tokens import tokenize
from ...modeling.windowing.windows import Window, Windower
from ..passages.bm25 import PassageIndex, Terms


class Retriever:
    """Picks among the windows that the chunked baseline reads all of, by the terms that skimming matches."""

    def __init__(self, windower: Windower, count: int) -> None:
        self.windower = windower
        self.count = count
        self._terms = lru_cache(maxsize=2)(lambda text: Terms(windower.tokenize(text)))

    def windows(self, text: str, question: str) -> list[Window]:
        """Those that match the question best, in the document's order."""
        tokens = self.windower.tokenize(text)
        repeated = self.windower.question(question)
        starts = self.windower.window_starts(tokens, repeated)
        if len(starts) > self.count:
            room = self.windower.room(repeated)
            index = PassageIndex(self._terms(text), [(first, first + room) for first in starts])
            scores = index.scores(Terms(tokenize(self.windower.tokenizer, question)))
            best = np.argsort(-scores, kind="stable")[: self.count]
            starts = [starts[number] for number in sorted(best)]
        return [self.windower.window(tokens, first, repeated) for first in starts]
