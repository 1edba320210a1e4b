"""A second look at the likeliest answers.

One pass over a long document finds the few places that could answer a question. A head that was tuned on short inputs
is better at choosing among them when it reads each in a short passage, as in its training.
"""

from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ..windows import Window, columns_of
from .decoding import Scored

PASSAGE_WEIGHT = 0.7  # Of a passage's logits in their mean with the long pass's. docs/quality.md has the measurements.
SPAN_TOKENS = 30  # The longest span by which a place is ranked.


def likeliest_passages(scored: Sequence[Scored], tokens: int, size: int, count: int) -> Iterator[int]:
    """The first tokens of up to `count` passages of `size` tokens, each centred on the best span that is left."""
    peaks = torch.full((tokens,), -torch.inf)
    for window, starts, ends in scored:
        own = _text_of(window)
        columns = columns_of(window, own)
        later = functional.pad(ends[columns].float(), (0, SPAN_TOKENS - 1), value=-torch.inf)
        peaks[own] = peaks[own].maximum(starts[columns] + later.unfold(0, SPAN_TOKENS, 1).amax(1))
    for _ in range(count):
        if peaks.max() == -torch.inf:
            return
        first = max(0, min(int(peaks.argmax()) - size // 2, tokens - size))
        yield first
        # A span at a passage's edge lacks context there, and may still get a passage of its own.
        edge, stop = size // 8, first + size
        peaks[first + edge if first else 0 : stop - edge if stop < tokens else tokens] = -torch.inf


def blended(scored: Iterable[Scored], passages: Sequence[Scored]) -> Iterator[Scored]:
    """The long windows, with the passages' logits mixed into theirs. Where passages overlap, the earlier counts."""
    for window, *logits in scored:
        own, wanted, touching = _text_of(window), [side.float().clone() for side in logits], []
        for passage, *again in reversed(passages):
            theirs = _text_of(passage)
            if (shared := slice(max(own.start, theirs.start), min(own.stop, theirs.stop))).start < shared.stop:
                touching.append(again)
                for side, new in zip(wanted, again, strict=True):
                    side[columns_of(window, shared)] = new[columns_of(passage, shared)]
        if touching:  # "Not here" is as likely as in the passage that doubts it most.
            wanted[0][0], wanted[1][0] = (side[0] for side in min(touching, key=_null_logit))
        starts, ends = (side.float().lerp(new, PASSAGE_WEIGHT) for side, new in zip(logits, wanted, strict=True))
        yield window, starts, ends


def _text_of(window: Window) -> slice:
    return slice(window["first"], window["first"] + window["size"])


def _null_logit(logits: Sequence[Tensor]) -> float:
    return sum(float(side[0]) for side in logits)
