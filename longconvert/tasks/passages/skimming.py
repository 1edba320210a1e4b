"""Skimming: reading only the passages of a document that match a query, together and in the document's order."""

import math
from bisect import bisect
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from ...modeling.windowing.tokens import Tokens, tokenize
from ...modeling.windowing.windows import Windower
from .bm25 import PassageIndex, Terms
from .evidence import SENTENCE_END

# docs/quality.md says how often these settings keep the answer.
SHORTEST_SENTENCE = 16  # In tokens. A shorter one is joined to the next.
LONGEST_SENTENCE = 96  # A longer one is cut into equal parts.
CONTEXT_TOKENS = 96  # A sentence is scored alone, and again with this many tokens on either side.
NEIGHBOUR_SHARE = 0.6  # A sentence scores at least this share of what its neighbours do.
OPENING_SHARE = 0.1  # The first sentence says what a document is, and is kept if it takes no more of the room.
SHORTEST_SKIM = 128


class SentenceIndex:
    """The sentences of one document, indexed once for all its queries."""

    def __init__(self, tokens: Tokens) -> None:
        self.tokens = tokens
        self.sentences = _sentences(tokens)
        self.lengths = np.array([stop - first for first, stop in self.sentences])
        terms = Terms(tokens)
        in_context = [(first - CONTEXT_TOKENS, stop + CONTEXT_TOKENS) for first, stop in self.sentences]
        self.alone = PassageIndex(terms, self.sentences)
        self._in_context = PassageIndex(terms, in_context)

    def scores(self, query: Terms) -> np.ndarray:
        """How well each sentence matches. An answer often stands in the sentence next to the matching words."""
        scores = self.alone.scores(query) + self._in_context.scores(query)
        padded = np.pad(scores, 1)
        return np.maximum(scores, NEIGHBOUR_SHARE * np.maximum(padded[:-2], padded[2:]))

    def holding(self, spans: Sequence[Sequence[int]], scores: np.ndarray) -> slice:
        """The sentences that hold one of some ranges of characters: the one that matches best."""
        firsts = [first for first, _ in self.sentences]
        holders = []
        for span in spans:
            touched = self.tokens.tokens_of(span)
            if touched:
                holders.append(slice(bisect(firsts, touched[0]) - 1, bisect(firsts, touched[1])))
        return max(holders, key=lambda holder: scores[holder].max(), default=slice(0, 0))

    def best(self, scores: np.ndarray, room: int) -> np.ndarray:
        """The numbers of the tokens in the best sentences that fit in `room`. One that alone is too long is cut."""
        ranked = np.argsort(-scores, kind="stable")
        chosen = ranked[np.cumsum(self.lengths[ranked]) <= room]
        if len(chosen) == 0:
            first, _ = self.sentences[ranked[0]]
            return np.arange(first, first + room)
        return np.concatenate([np.arange(*self.sentences[number]) for number in sorted(chosen)])


def _sentences(tokens: Tokens) -> list[tuple[int, int]]:
    """Each sentence's first token, and the one after its last."""
    end_offsets = [match.end() for match in SENTENCE_END.finditer(tokens.text)]
    stops = [*np.searchsorted(tokens.starts, end_offsets).tolist(), len(tokens)]
    sentences = []
    first = 0
    for stop in stops:
        length = stop - first
        if length == 0 or (length < SHORTEST_SENTENCE and stop < len(tokens)):
            continue
        parts = math.ceil(length / LONGEST_SENTENCE)
        for part in range(parts):
            sentences.append((first + length * part // parts, first + length * (part + 1) // parts))
        first = stop
    return sentences


class Skimmer:
    """Chooses what a model reads of each document: all of it if `length` is None, or else an input of that length."""

    def __init__(self, windower: Windower, length: int | None) -> None:
        if length is not None and length < SHORTEST_SKIM:
            raise ValueError(f"skim must be at least {SHORTEST_SKIM} tokens; got {length!r}.")
        self.windower = windower
        self.length = length
        self.index = lru_cache(maxsize=2)(lambda text: SentenceIndex(windower.tokenize(text)))

    def tokens(self, text: str, query: str, required: Sequence[Sequence[int]] = ()) -> Tokens:
        """The tokens to read beside a query. `Windower.windows` takes them, and their offsets are those of `text`.

        Of the `required` ranges of characters, such as an answer's occurrences in training, at least one is kept.
        """
        tokens = self.windower.tokenize(text)
        if self.length is None:
            return tokens
        query_tokens = tokenize(self.windower.tokenizer, query)
        room = self.length - len(query_tokens) - self.windower.tokenizer.num_special_tokens_to_add(pair=True)
        room = max(room, self.length // 2)
        if len(tokens) <= room:
            return tokens
        index = self.index(text)
        scores = index.scores(Terms(query_tokens))
        matches = np.repeat(scores / (scores.max() or 1), index.lengths)
        holding_required = index.holding(required, scores)
        if index.lengths[0] <= OPENING_SHARE * room:
            scores[0] = scores.max()
        scores[holding_required] = np.inf
        kept = index.best(scores, room)
        return replace(tokens.select(kept), matches=matches[kept])
