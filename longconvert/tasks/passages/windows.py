"""What tasks need to know of windows, beyond what a checkpoint's pipeline does."""

import itertools
from collections.abc import Sequence

from ...modeling.windowing.tokens import tokenize
from ...modeling.windowing.windows import Window, Windower, tokens_in


def fits(windower: Windower, text: str) -> bool:
    """Whether a text is short enough to be repeated in every window."""
    return len(tokenize(windower.tokenizer, text)) <= windower.repeated_limit


def best_placed(windows: Sequence[Window], count: int) -> list[slice]:
    """For each window, the tokens that have more context in it than in any other. Overlaps part at their middles."""
    edges = [0]
    for window, following in itertools.pairwise(windows):
        edges.append((tokens_in(window).stop + following["first"]) // 2)
    edges.append(min(count, tokens_in(windows[-1]).stop))
    return [slice(start, stop) for start, stop in itertools.pairwise(edges)]
