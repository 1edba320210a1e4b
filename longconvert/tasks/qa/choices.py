"""Answering a question that comes with choices, as WikiHop's do, with a head that points at spans."""

from collections.abc import Sequence

import torch

from ...modeling.answering.decoding import AnswerSpan, Decoded, WindowLogits
from ...modeling.windowing.tokens import Tokens
from ...modeling.windowing.windows import columns_of, tokens_in
from ..answers.locating import Span, occurrences

ABSENT_LOGIT = -1e30  # Of a choice that stands in no window.


def choose(choices: Sequence[str], tokens: Tokens, windows: Sequence[WindowLogits], top_k: int) -> Decoded:
    """Rank the choices by the summed probability of their occurrences. Each gets the offsets of its likeliest."""
    choices = list(dict.fromkeys(choices))
    by_choice = [_occurrence_logits(choice, tokens, windows) for choice in choices]
    totals = [torch.tensor([*logits.values(), ABSENT_LOGIT]).logsumexp(dim=0) for logits in by_choice]
    probabilities = torch.stack(totals).softmax(dim=0).tolist()

    spans = []
    for choice, logits, probability in zip(choices, by_choice, probabilities, strict=True):
        start, end = max(logits, key=logits.__getitem__) if logits else (None, None)
        spans.append(AnswerSpan(choice, probability, start, end))
    spans.sort(key=lambda span: span.score, reverse=True)
    return Decoded(spans[:top_k], accepted=1)


def _occurrence_logits(choice: str, tokens: Tokens, windows: Sequence[WindowLogits]) -> dict[Span, float]:
    """The logit of each place at which a choice stands, in the window that gives it the most."""
    logits: dict[Span, float] = {}
    for span in occurrences(choice, tokens.text, ignore_case=True):
        touched = tokens.tokens_of(span)
        if touched is None:
            continue
        first, last = touched
        for window in windows:
            inside = tokens_in(window.window)
            if inside.start <= first and last < inside.stop:
                columns = columns_of(window.window, slice(first, last))
                logit = float(window.start[columns.start]) + float(window.end[columns.stop])
                logits[span] = max(logit, logits.get(span, -torch.inf))
    return logits
