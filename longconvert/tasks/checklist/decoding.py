"""From a document's logits to the spans that answer each question."""

import math
from collections.abc import Iterator

import numpy as np

from ...modeling.answering.decoding import AnswerSpan
from ...modeling.windowing.tokens import Tokens
from ..answers.outcomes import RANKED_SPANS
from ..labels.words import words_of
from .questions import END, INSIDE, START, Question
from .sentences import sentence_edges, sentence_means

LEAST_PROBABILITY = 0.001  # Of a token that a span grows from.
REACH = 300  # The most tokens that a span grows to either side, unless the question's answers are longer.
# A token draws a span on if it is at least this share as likely as the span's likeliest, and otherwise holds it back.
LIKELY_SHARE = 0.3
INSIDE_WEIGHT = 4.0  # How much that counts beside the start and the end, over an answer of the usual length.
# Added to the logit of a start or an end, where answers are sentences.
AT_SENTENCE_EDGE = 3.5
WITHIN_SENTENCE = -5.0
WITHIN_WORD = -30.0  # The logit of any start or end there.
BOUNDARY_POWER = 0.15  # Of the probabilities of a span's start and end, in its score.
FRAGMENT_SHARE = 0.5  # A sentence shorter than this share of the usual answer, as a heading is, loses in proportion.
COMPETITION = 0.5  # A span's score is multiplied by this power of its ratio to the document's best.


class SpanDecoder:
    """Finds the spans in one document."""

    def __init__(self, tokens: Tokens) -> None:
        self.tokens = tokens
        self.sentence_edges = sentence_edges(tokens)
        words = words_of(tokens)
        self.starts_word = np.isin(tokens.starts, words[:, 0]) & (tokens.ends > tokens.starts)
        self.ends_word = np.isin(tokens.ends, words[:, 1]) & (tokens.ends > tokens.starts)

    def spans(self, question: Question, logits: np.ndarray, min_score: float) -> list[AnswerSpan]:
        """A question's spans, the best first: all that reach `min_score`, and the best of the others.

        No two overlap or have the same text. `logits` are (3, tokens).
        """
        by_text: dict[str, AnswerSpan] = {}
        for first, last, peak in self._grown(question, logits):
            if len(by_text) >= RANKED_SPANS and peak < min_score:
                break
            start, end = self.tokens.span_of(first, last)
            text = self.tokens.text[start:end]
            score = _score(question, logits[:, first : last + 1])
            if text.strip() and (text not in by_text or score > by_text[text].score):
                by_text[text] = AnswerSpan(text, score, start, end)
        ranked = sorted(by_text.values(), key=lambda span: -span.score)
        return [span._replace(score=span.score * (span.score / ranked[0].score) ** COMPETITION) for span in ranked]

    def _grown(self, question: Question, logits: np.ndarray) -> Iterator[tuple[int, int, float]]:
        """Spans as their first and last tokens, each grown from the likeliest token that is left, with its probability.

        A span reaches to the start and to the end that are likeliest, given that no token between them is either.
        """
        if not len(self.tokens):
            return
        inside, starts, ends = self._adjusted(question, logits)
        log_inside = _log_sigmoid(inside)
        log_start = _log_sigmoid(starts)
        log_end = _log_sigmoid(ends)
        log_joined = _log_sigmoid(-ends[:-1]) + _log_sigmoid(-starts[1:])  # That a span goes on from a token.
        seeds = inside + 1e-3 * logits[INSIDE]  # Within a sentence, its likeliest token.
        reach = max(REACH, 2 * question.answer_tokens)

        while log_inside[peak := int(seeds.argmax())] >= math.log(LEAST_PROBABILITY):
            probability = math.exp(log_inside[peak])
            level = math.log(LIKELY_SHARE * probability)
            weight = INSIDE_WEIGHT / question.answer_tokens
            before = np.arange(peak - 1, max(peak - reach, 0) - 1, -1)
            after = np.arange(peak + 1, min(peak + reach + 1, len(seeds)))
            steps_back = weight * (log_inside[before] - level) + log_joined[before]
            steps_on = weight * (log_inside[after] - level) + log_joined[after - 1]
            first = peak - int(np.argmax([log_start[peak], *(steps_back.cumsum() + log_start[before])]))
            last = peak + int(np.argmax([log_end[peak], *(steps_on.cumsum() + log_end[after])]))
            yield first, last, probability
            seeds[first : last + 1] = log_inside[first : last + 1] = -np.inf

    def _adjusted(self, question: Question, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The logits, such that spans keep to whole words and, if the question's answers do, lean to sentences."""
        inside, starts, ends = logits[INSIDE], logits[START], logits[END]
        if question.whole_sentences:
            inside = sentence_means(inside, self.sentence_edges)
            bonus = np.full(len(inside) + 1, WITHIN_SENTENCE)
            bonus[self.sentence_edges] = AT_SENTENCE_EDGE
            starts = starts + bonus[:-1]
            ends = ends + bonus[1:]
        return inside, np.where(self.starts_word, starts, WITHIN_WORD), np.where(self.ends_word, ends, WITHIN_WORD)


def _score(question: Question, logits: np.ndarray) -> float:
    """How likely a span is to be an answer, from the (3, tokens) logits of its tokens."""
    log_boundaries = _log_sigmoid(logits[START, 0]) + _log_sigmoid(logits[END, -1])
    score = math.exp(_log_sigmoid(logits[INSIDE].mean()) + BOUNDARY_POWER * log_boundaries)
    if question.whole_sentences:
        score *= min(1, logits.shape[1] / (FRAGMENT_SHARE * question.answer_tokens))
    return score


def _log_sigmoid(logits: np.ndarray) -> np.ndarray:
    return -np.logaddexp(0, -logits, dtype=np.float64)
