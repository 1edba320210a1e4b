"""From start and end logits to an answer."""

import heapq
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..windowing.tokens import Tokens
from ..windowing.windows import Window, columns_of, tokens_in

MAX_ANSWER_TOKENS = 256
STARTS_FOR_EACH_ANSWER = 1000  # Runners-up are looked for among the likeliest starts.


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
    """The best spans of a document, the best first, and whether that one is taken as the answer."""

    spans: list[AnswerSpan]
    found: bool
    no_answer_probability: float | None = None  # Only where the model may abstain.

    @property
    def best(self) -> AnswerSpan:
        """The answer. If none was found it is empty, and has the score of the best span that was rejected."""
        if self.found:
            return self.spans[0]
        return AnswerSpan("", self.spans[0].score if self.spans else 0.0, None, None)

    @property
    def candidates(self) -> list[AnswerSpan]:
        """The runners-up or, if no answer was found, the best spans that were rejected."""
        return self.spans[1:] if self.found else self.spans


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
    """Finds a document's best spans. A score is a probability among all its valid spans, and "no answer" if allowed."""

    max_answer_tokens: int = MAX_ANSWER_TOKENS
    allow_no_answer: bool = False
    top_k: int = 1
    min_score: float = 0.0

    def __post_init__(self) -> None:
        if self.max_answer_tokens < 1 or self.top_k < 1:
            raise ValueError("max_answer_tokens and top_k must be at least 1.")

    def __call__(self, tokens: Tokens, windows: Sequence[WindowLogits]) -> Decoded:
        logits = span_logits(tokens, windows, self.max_answer_tokens)
        # A document has no answer only if none of its windows has one.
        no_answer = torch.tensor(min(window.no_answer_logit() for window in windows))
        total = logits.total.logsumexp(dim=0)
        if self.allow_no_answer:
            total = total.logaddexp(no_answer)

        spans = _distinct_spans(tokens, windows, logits, float(total), self.top_k)
        if not spans:
            return Decoded([], found=False)

        found = spans[0].score >= self.min_score
        if not self.allow_no_answer:
            return Decoded(spans, found)
        # Against the best span alone, so that it is above a half exactly when the model abstains.
        no_answer_probability = float(torch.sigmoid((no_answer - logits.best.max()).double()))
        return Decoded(spans, found and no_answer_probability <= 0.5, no_answer_probability)


def _distinct_spans(
    tokens: Tokens, windows: Sequence[WindowLogits], logits: SpanLogits, total: float, count: int
) -> list[AnswerSpan]:
    """The best span, and then the best that are other answers. `total` is the logit that has probability 1."""
    best, firsts = logits.best.topk(min(len(tokens), count * STARTS_FOR_EACH_ANSWER))
    queue = list(zip((-best).tolist(), firsts.tolist(), logits.last_token[firsts].tolist(), strict=True))
    heapq.heapify(queue)

    spans: list[AnswerSpan] = []
    taken_firsts: list[int] = []
    while queue and len(spans) < count:
        negated_logit, first, last = heapq.heappop(queue)
        if negated_logit == math.inf:
            break
        in_the_way = [taken for taken in taken_firsts if first < taken <= last]
        if in_the_way:  # The span runs on into a better answer, so it has to end before that.
            window = windows[int(logits.window[first])]
            logit, last = _best_end(tokens, window, slice(first, min(in_the_way)))
            heapq.heappush(queue, (-logit, first, last))
            continue
        start, end = tokens.span_of(first, last)
        probability = math.exp(min(0, -negated_logit - total))
        span = AnswerSpan(tokens.text[start:end], probability, start, end)
        if not spans or _is_another_answer(span, spans):
            spans.append(span)
            taken_firsts.append(first)
    return spans


def _best_end(tokens: Tokens, logits: WindowLogits, within: slice) -> tuple[float, int]:
    """The logit and the last token of the best span that starts at the first of some tokens, and ends among them."""
    columns = columns_of(logits.window, within)
    ends = logits.end[columns].float().masked_fill(_is_blank(tokens, within), -torch.inf)
    return float(logits.start[columns.start] + ends.max()), within.start + int(ends.argmax())


def _is_another_answer(span: AnswerSpan, better: Sequence[AnswerSpan]) -> bool:
    """Whether a span holds a word, and neither overlaps a better one nor repeats its words from another place."""
    words = _answer_words(span.answer)
    if not words:
        return False
    for other in better:
        overlaps = span.start < other.end and other.start < span.end  # type: ignore[operator]
        if overlaps or words == _answer_words(other.answer):
            return False
    return True


def _answer_words(text: str) -> list[str]:
    return [word for word in re.findall(r"\w+", text.casefold()) if word not in ("a", "an", "the")]
