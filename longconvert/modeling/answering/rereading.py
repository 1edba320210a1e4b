"""A second look at the likeliest answers.

One pass over a long document finds the few places that could answer a question. A head that was tuned on short inputs
is better at choosing among them when it reads them side by side, in an input as short as those of its training.
"""

from collections.abc import Sequence

import numpy as np
import torch

from ..windowing.tokens import Tokens
from ..windowing.windows import tokens_in
from .decoding import MAX_ANSWER_TOKENS, WindowLogits, span_logits

REREAD_TOKENS = 256  # Rereading needs a model that reads an input of this length as its source does.
LONGEST_REREAD = 384  # Most QA heads were tuned on inputs of this length, and overlook what stands later.
REREAD_PASSAGE_TOKENS = 80
LEAST_CONTEXT = 8  # A passage grows to have this many tokens on either side of a long span.
MATCH_BONUS = 5  # When passages are chosen after skimming, a span in the best-matching sentence gains this many logits.
PASSAGE_WEIGHT = 0.8  # Of the second reading's logits in their mean with the long pass's.


def likeliest_passages(tokens: Tokens, windows: Sequence[WindowLogits], count: int, room: int) -> np.ndarray:
    """The numbers of the tokens in up to `count` passages, each around the best span that starts outside the others.

    They are at most `room` tokens, and none if the best span's passage is longer than that.
    """
    spans = span_logits(tokens, windows, MAX_ANSWER_TOKENS)
    ranking = spans.best
    if tokens.matches is not None:
        ranking = ranking + MATCH_BONUS * torch.from_numpy(tokens.matches)

    chosen = torch.zeros(len(tokens), dtype=torch.bool)
    for _ in range(count):
        logits = ranking.masked_fill(chosen, -torch.inf)
        if logits.max() == -torch.inf:
            break
        first = int(logits.argmax())
        span_length = int(spans.last_token[first]) + 1 - first
        size = max(REREAD_PASSAGE_TOKENS, span_length + 2 * LEAST_CONTEXT)
        start = first - (size - span_length) // 2
        start = max(0, min(start, len(tokens) - size))
        passage = slice(start, start + size)
        if chosen.sum() + (~chosen[passage]).sum() > room:
            break
        chosen[passage] = True
    return np.flatnonzero(chosen.numpy())


def blend_logits(long: WindowLogits, short: WindowLogits, reread_tokens: np.ndarray) -> WindowLogits:
    """A long window, with the logits of the short input mixed into its own. That input holds `reread_tokens`."""
    in_window = tokens_in(long.window)
    is_shared = (in_window.start <= reread_tokens) & (reread_tokens < in_window.stop)
    if not is_shared.any():
        return long
    # The first column, which stands for "no answer", is mixed too.
    long_columns = np.append(0, reread_tokens[is_shared] - in_window.start + long.window["column"])
    short_columns = np.append(0, np.flatnonzero(is_shared) + short.window["column"])
    start = long.start.float().clone()
    end = long.end.float().clone()
    start[long_columns] = start[long_columns].lerp(short.start[short_columns], PASSAGE_WEIGHT)
    end[long_columns] = end[long_columns].lerp(short.end[short_columns], PASSAGE_WEIGHT)
    return WindowLogits(long.window, start, end)
