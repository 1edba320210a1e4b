"""Choosing the short pieces of the documents that a checklist is trained on.

Answers fill a small part of a long document, so a batch of whole documents would hold few. A batch of pieces holds
many, from many documents. There are three kinds: around an answer, around a *look-alike*, which has the words of a
question's answers but is none, and at random.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...modeling.windowing.tokens import Tokens

ROUNDS = 2  # How often each answer is seen in an epoch, every time in a new piece.
# A small data set gets more rounds, until there are enough pieces to train a new head.
FEWEST_PIECES = 3000
MOST_ROUNDS = 50
# For each piece around an answer, how many there are of the other kinds.
LOOK_ALIKES = 0.45
AT_RANDOM = 0.35
MARGIN = 4  # The tokens that a piece has on either side of its answer, if there is room.
COVERED = 0.8  # An answer needs no piece of its own if another's holds this share of it.
PASSAGE_LENGTH = 48  # Of a look-alike.
PRIOR_TOKENS = 2000  # The words of a question with few answers count as those of so many tokens of ordinary text.


class GoldSpan(NamedTuple):
    question: int
    first: int
    stop: int


@dataclass(frozen=True)
class LabelledDocument:
    tokens: Tokens
    sentence_edges: np.ndarray
    spans: list[GoldSpan]
    asked: list[int]  # The questions whose answers are known. Of any other, the document teaches nothing.


class Passage(NamedTuple):
    document: int
    first: int
    stop: int


def draw_pieces(documents: Sequence[LabelledDocument], room: int) -> list[Passage]:
    """The pieces of one epoch, each of `room` tokens unless its document is shorter."""
    chance = np.random.default_rng(0)
    lengths = np.array([len(document.tokens) for document in documents])

    def piece_around(passage: Passage) -> Passage:
        earliest, latest = sorted((passage.stop + MARGIN - room, passage.first - MARGIN))
        last_start = max(0, lengths[passage.document] - room)
        first = int(np.clip(chance.integers(earliest, latest + 1), 0, last_start))
        return Passage(passage.document, first, first + room)

    def around_answers() -> list[Passage]:
        pieces = []
        for number, document in enumerate(documents):
            drawn: list[Passage] = []
            for index in chance.permutation(len(document.spans)):
                _, first, stop = document.spans[index]
                held = max((min(stop, piece.stop) - max(first, piece.first) for piece in drawn), default=0)
                if held < COVERED * min(stop - first, room):
                    drawn.append(piece_around(Passage(number, first, stop)))
            pieces += drawn
        return pieces

    pieces = around_answers()
    needed = math.ceil(FEWEST_PIECES / (len(pieces) * (1 + LOOK_ALIKES + AT_RANDOM)))
    for _ in range(np.clip(needed, ROUNDS, MOST_ROUNDS) - 1):
        pieces += around_answers()
    answer_count = len(pieces)

    passages = look_alikes(documents)
    if passages:
        for index in np.resize(chance.permutation(len(passages)), round(LOOK_ALIKES * answer_count)):
            pieces.append(piece_around(passages[index]))
    for number in chance.choice(len(documents), round(AT_RANDOM * answer_count), p=lengths / lengths.sum()):
        token = int(chance.integers(lengths[number]))
        pieces.append(piece_around(Passage(int(number), token, token + 1)))
    return pieces


def even_pieces(documents: Sequence[LabelledDocument], room: int) -> list[Passage]:
    """Pieces that cover the documents, for the loss on held-out ones."""
    return [
        Passage(number, first, first + room)
        for number, document in enumerate(documents)
        for first in range(0, len(document.tokens), room)
    ]


def look_alikes(documents: Sequence[LabelledDocument]) -> list[Passage]:
    """For each question, as many passages outside all answers as it has answers: those that naive Bayes likes best."""
    vocabulary = 1 + max(int(document.tokens.ids.max()) for document in documents)
    answer_counts = np.bincount([span.question for document in documents for span in document.spans])
    in_text = np.ones(vocabulary)
    in_answers = np.zeros((vocabulary, len(answer_counts)))
    for document in documents:
        np.add.at(in_text, document.tokens.ids, 1)
        for question, first, stop in document.spans:
            in_answers[np.unique(document.tokens.ids[first:stop]), question] += 1
    in_text = in_text[:, None] / in_text.sum()
    in_answers += PRIOR_TOKENS * in_text
    weights = np.log(in_answers / in_answers.sum(axis=0) / in_text).astype(np.float32)  # (vocabulary, questions)

    passages = []
    scores = []
    for number, document in enumerate(documents):
        is_answer = np.zeros(len(document.tokens), dtype=bool)
        for _, first, stop in document.spans:
            is_answer[first:stop] = True
        for first in range(0, len(document.tokens), PASSAGE_LENGTH):
            stop = min(first + PASSAGE_LENGTH, len(document.tokens))
            if not is_answer[first:stop].any():
                passages.append(Passage(number, first, stop))
                scores.append(weights[np.unique(document.tokens.ids[first:stop])].sum(axis=0))
    if not passages:
        return []
    ranked = np.argsort(-np.array(scores), axis=0, kind="stable")
    best = [ranked[:count, question] for question, count in enumerate(answer_counts)]
    return [passages[index] for index in np.unique(np.concatenate(best))]
