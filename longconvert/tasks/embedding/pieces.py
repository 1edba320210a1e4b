"""Handing texts of any length to sentence-transformers, which applies its own prompts, pooling and activation."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from torch import Tensor

from ...modeling.windowing.batching import ACCELERATOR_BATCH_TOKENS, BATCHES_SORTED_TOGETHER, CPU_BATCH_TOKENS, buffered
from ...modeling.windowing.tokens import LONE_SURROGATE, Tokens, compose_accents
from ...modeling.windowing.windows import RepeatedText, Windower
from ..core.predicting import Model

Item = TypeVar("Item")


class Piece(NamedTuple):
    """As much of a document as the model reads at once."""

    text: str
    first: int  # Its first token in the document.
    size: int  # Its tokens.
    query: str | None = None


def pieces_of(windower: Windower, tokens: Tokens, repeated: RepeatedText, query: str | None = None) -> list[Piece]:
    """The text of each window. A document that takes one window is left as it is."""
    room = windower.room(repeated)
    starts = windower.window_starts(tokens, repeated)
    if len(starts) == 1 and not tokens.gaps:
        return [Piece(tokens.text, 0, min(len(tokens), room), query)]
    pieces = []
    for first in starts:
        stop = min(first + room, len(tokens))
        edges = [first, *(gap for gap in tokens.gaps if first < gap < stop), stop]
        spans = [tokens.span_of(start, end - 1) for start, end in itertools.pairwise(edges)]
        text = "\n".join(tokens.text[start:end] for start, end in spans)
        pieces.append(Piece(text, first, stop - first, query))
    return pieces


def run_pieces(
    model: Model, method: Callable[..., Tensor], length: int, items: Iterable[tuple[Item, list[Piece]]]
) -> Iterator[tuple[Item, list[Piece], list[Tensor]]]:
    """For each item in order, its pieces and what `method`, such as `model.encode_document`, gives for each."""
    budget = CPU_BATCH_TOKENS if model.device.type == "cpu" else ACCELERATOR_BATCH_TOKENS

    def tokens_in(item: tuple[Item, list[Piece]]) -> int:
        return sum(piece.size + 1 for piece in item[1])

    for buffer in buffered(items, tokens_in, BATCHES_SORTED_TOGETHER * budget):
        all_pieces = [piece for _, pieces in buffer for piece in pieces]
        results = iter(_by_size(method, all_pieces, length, budget))
        for item, pieces in buffer:
            yield item, pieces, [next(results) for _ in pieces]


def _by_size(method: Callable[..., Tensor], pieces: Sequence[Piece], length: int, budget: int) -> list[Tensor]:
    """Call `method` once for each class of sizes, so that a batch holds about `budget` tokens whatever their size."""
    indices_by_size = defaultdict(list)
    for index, piece in enumerate(pieces):
        indices_by_size[2 ** max(piece.size, 32).bit_length()].append(index)
    results: dict[int, Tensor] = {}
    for size, indices in indices_by_size.items():
        outputs = method(
            [_input_for(pieces[index]) for index in indices],
            batch_size=max(1, budget // size),
            processing_kwargs={"text": {"max_length": length}},
            convert_to_tensor=True,
            show_progress_bar=False,
        )
        results.update(zip(indices, outputs.float().cpu(), strict=True))
    return [results[index] for index in range(len(pieces))]


def _input_for(piece: Piece) -> str | tuple[str, str]:
    return _cleaned(piece.text) if piece.query is None else (_cleaned(piece.query), _cleaned(piece.text))


def _cleaned(text: str) -> str:
    composed, _ = compose_accents(text)
    return LONE_SURROGATE.sub("\ufffd", composed)
