"""From start and end logits to an answer."""

import heapq
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..windowing.tokens import Tokens
from ..windowing.windows import Window, columns_of, tokens_in

MAX_ANSWER_TOKENS = 256
USUAL_MIN_SCORE = 0.5  # Of a model that gives several spans, until training has chosen a better one.
VERDICT_COLUMN = 1  # An answer that starts at this token of the question is yes, and one that ends at it is no.


class WindowLogits(NamedTuple):
    """A window, and the model's logits for each token of its input."""

    window: Window
    start: Tensor
    end: Tensor

    def no_answer_logit(self) -> float:
        """The first token stands for "not in this window"."""
        return float(self.start[0]) + float(self.end[0])


class AnswerSpan(NamedTuple):
    """A possible answer, with its probability and its offsets in the document."""

    answer: str
    score: float
    start: int | None
    end: int | None


@dataclass(frozen=True)
class Decoded:
    """The best spans of a document, the best first, and how many of them are accepted as its answers."""

    spans: list[AnswerSpan]
    accepted: int
    no_answer_probability: float | None = None  # Only where a model that gives one answer may abstain.

    @property
    def found(self) -> bool:
        return self.accepted > 0

    @property
    def answers(self) -> list[AnswerSpan]:
        return self.spans[: self.accepted]

    @property
    def best(self) -> AnswerSpan:
        """The answer. If none was found it is empty, and has the score of the best span that was rejected."""
        if self.found:
            return self.spans[0]
        return AnswerSpan("", self.spans[0].score if self.spans else 0.0, None, None)

    @property
    def candidates(self) -> list[AnswerSpan]:
        """The runners-up or, if no answer was found, the best spans that were rejected."""
        return self.spans[self.accepted :]


class SpanLogits(NamedTuple):
    """For each token of a document, the spans that start at it."""

    best: Tensor  # The logit of the best.
    last_token: Tensor  # Where that one ends.
    total: Tensor  # The log-sum-exp of the logits of them all.
    window: Tensor  # The number of the window that they are taken from.


def span_logits(tokens: Tokens, windows: Sequence[WindowLogits], max_answer_tokens: int) -> SpanLogits:
    """A span's logit is its start's plus its end's. Each token counts in the window that has its best span."""
    best = torch.full((len(tokens),), -torch.inf)
    last_token = torch.arange(len(tokens))
    total = best.clone()
    window = torch.zeros_like(last_token)
    for number, logits in enumerate(windows):
        if logits.window["size"] == 0:
            continue
        inside = tokens_in(logits.window)
        by_length = _logits_by_length(tokens, logits, max_answer_tokens)
        window_best, extra_tokens = by_length.max(dim=1)
        better = window_best > best[inside]
        best[inside][better] = window_best[better]
        last_token[inside][better] = (torch.arange(inside.start, inside.stop) + extra_tokens)[better]
        total[inside][better] = by_length.logsumexp(dim=1)[better]
        window[inside][better] = number
    return SpanLogits(best, last_token, total, window)


def _logits_by_length(tokens: Tokens, logits: WindowLogits, max_answer_tokens: int) -> Tensor:
    """The (first token, length) logits of a window's spans. No span starts or ends at white space, or crosses a gap."""
    inside = tokens_in(logits.window)
    columns = columns_of(logits.window, inside)
    is_blank = _is_blank(tokens, inside)
    start = logits.start[columns].float().masked_fill(is_blank, -torch.inf)
    end = logits.end[columns].float().masked_fill(is_blank, -torch.inf)

    longest = min(max_answer_tokens, len(start))
    following_ends = functional.pad(end, (0, longest - 1), value=-torch.inf).unfold(0, longest, 1)
    by_length = start[:, None] + following_ends

    first_tokens = np.arange(inside.start, inside.stop)
    passage_ends = np.array([*tokens.gaps, len(tokens)])
    tokens_left = passage_ends[np.searchsorted(passage_ends, first_tokens, side="right")] - first_tokens
    crosses_gap = torch.arange(longest) >= torch.from_numpy(tokens_left)[:, None]
    return by_length.masked_fill(crosses_gap, -torch.inf)


def _is_blank(tokens: Tokens, within: slice) -> Tensor:
    return torch.from_numpy(tokens.ends[within] <= tokens.starts[within])


@dataclass(frozen=True)
class AnswerDecoder:
    """Finds a document's answer, and up to `top_k - 1` runners-up."""

    max_answer_tokens: int = MAX_ANSWER_TOKENS
    allow_no_answer: bool = False
    top_k: int = 1
    min_score: float = 0.0
    all_spans: bool = False  # Whether the model was trained to give every span that answers, and not just one.
    yes_no: bool = False

    def __post_init__(self) -> None:
        if self.max_answer_tokens < 1 or self.top_k < 1:
            raise ValueError("max_answer_tokens and top_k must be at least 1.")

    def __call__(self, tokens: Tokens, windows: Sequence[WindowLogits]) -> Decoded:
        verdict, leads = _verdict_leads(windows) if self.yes_no else ("", torch.tensor([-torch.inf]))
        decode = self._every_span if self.all_spans else self._best_span
        return decode(tokens, windows, verdict, leads) if (tokens.ends > tokens.starts).any() else Decoded([], 0)

    def _best_span(self, tokens: Tokens, windows: Sequence[WindowLogits], verdict: str, leads: Tensor) -> Decoded:
        """A score is a probability among all valid spans, with yes, no and "no answer" if they are allowed."""
        logits = span_logits(tokens, windows, self.max_answer_tokens)
        # A document has no answer only if none of its windows has one.
        no_answer = torch.tensor(min(window.no_answer_logit() for window in windows))
        verdicts = no_answer + leads
        total = logits.total.logsumexp(dim=0).logaddexp(verdicts.logsumexp(dim=0))
        if self.allow_no_answer:
            total = total.logaddexp(no_answer)

        best = logits.best.max().maximum(verdicts.max())
        if verdicts.max() > logits.best.max():
            spans = [AnswerSpan(verdict, math.exp(best - total), None, None)]
        else:
            spans = list(itertools.islice(_distinct_spans(tokens, windows, logits, float(total)), self.top_k))
        found = any(span.score >= self.min_score for span in spans)
        if not (spans and self.allow_no_answer):
            return Decoded(spans, int(found))
        # Against the best answer alone, so that it is above a half exactly when the model abstains.
        no_answer_probability = float(torch.sigmoid((no_answer - best).double()))
        return Decoded(spans, int(found and no_answer_probability <= 0.5), no_answer_probability)

    def _every_span(self, tokens: Tokens, windows: Sequence[WindowLogits], verdict: str, leads: Tensor) -> Decoded:
        """Each span has a probability of its own, and is accepted if that reaches `min_score`."""
        windows = [_log_probabilities(window) for window in windows]
        logits = span_logits(tokens, windows, self.max_answer_tokens)
        ranked = _distinct_spans(tokens, windows, logits, 0.0)
        if functional.logsigmoid(leads.max()) > logits.best.max():
            ranked = iter([AnswerSpan(verdict, float(leads.max().sigmoid()), None, None)])
        spans: list[AnswerSpan] = []
        accepted = 0
        for span in ranked:
            if span.score >= self.min_score or not (spans or self.allow_no_answer):
                accepted += 1
            elif len(spans) >= max(accepted - 1, 0) + self.top_k:
                break
            spans.append(span)
        return Decoded(spans, accepted)


def _verdict_leads(windows: Sequence[WindowLogits]) -> tuple[str, Tensor]:
    """The likelier of yes and no, and the logits by which each beats "no answer" in its best window."""
    yes = max(float(window.start[VERDICT_COLUMN] - window.start[0]) for window in windows)
    no = max(float(window.end[VERDICT_COLUMN] - window.end[0]) for window in windows)
    return "yes" if yes > no else "no", torch.tensor([yes, no])


def _log_probabilities(logits: WindowLogits) -> WindowLogits:
    """Logits whose sum, for a start and an end, is the log of that span's own probability.

    A token starts or ends a span by as much as it beats "no answer". A span needs its start, its end, and no other
    start or end between them. The product's root is taken, since a start and its end are one piece of evidence.
    """
    start = logits.start.float() - logits.start[0]
    end = logits.end.float() - logits.end[0]
    no_start = functional.logsigmoid(-start)
    no_end = functional.logsigmoid(-end)
    none_so_far = (no_start + no_end).cumsum(dim=0) - no_end
    start = functional.logsigmoid(start) - none_so_far
    end = functional.logsigmoid(end) + none_so_far
    return WindowLogits(logits.window, start / 2, end / 2)


def _distinct_spans(
    tokens: Tokens, windows: Sequence[WindowLogits], logits: SpanLogits, total: float
) -> Iterator[AnswerSpan]:
    """The best span, and then each that holds a word, and neither overlaps a better one nor repeats its words.

    `total` is the logit that has probability 1.
    """
    queue = list(zip((-logits.best).tolist(), itertools.count(), logits.last_token.tolist()))
    heapq.heapify(queue)
    is_taken = np.zeros(len(tokens.text), dtype=bool)  # By character, since several tokens may share one.
    taken_words: set[tuple[str, ...]] = set()
    while queue and queue[0][0] < math.inf:
        negated_logit, first, last = heapq.heappop(queue)
        start, end = tokens.span_of(first, last)
        if is_taken[start:end].any():
            free_tokens = int((tokens.ends[first:last] <= start + is_taken[start:end].argmax()).sum())
            if free_tokens:  # The span runs on into a better answer, so it has to end before that.
                logit, last = _best_end(tokens, windows[int(logits.window[first])], slice(first, first + free_tokens))
                heapq.heappush(queue, (-logit, first, last))
            continue
        text = tokens.text[start:end]
        words = tuple(word for word in re.findall(r"\w+", text.casefold()) if word not in ("a", "an", "the"))
        if words not in taken_words:
            yield AnswerSpan(text, math.exp(min(0, -negated_logit - total)), start, end)
            taken_words |= {words, ()}
            is_taken[start:end] = True


def _best_end(tokens: Tokens, logits: WindowLogits, within: slice) -> tuple[float, int]:
    """The logit and the last token of the best span that starts at the first of some tokens, and ends among them."""
    columns = columns_of(logits.window, within)
    ends = logits.end[columns].float().masked_fill(_is_blank(tokens, within), -torch.inf)
    return float(logits.start[columns.start] + ends.max()), within.start + int(ends.argmax())
