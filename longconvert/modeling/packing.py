"""A batch without its padding: the tokens of all its sequences in one run, shaped (1, tokens, hidden size).

Everything in a layer but attention treats tokens one by one, and so runs on it unchanged.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers.integrations import is_deepspeed_zero3_enabled

from .layout import Layout


@dataclass(frozen=True)
class Part:
    """Consecutive sequences of a packed batch, which attend as a batch of their own."""

    layout: Layout
    size: int  # Its packed tokens.
    index: Tensor | None  # Their places in that batch when it is flattened; None if they fill it.

    def spread(self, tokens: Tensor) -> Tensor:
        """(packed tokens, ...) as (batch * tokens, ...)."""
        return tokens if self.index is None else _spread(tokens, self.index, self.layout)

    def collect(self, tokens: Tensor) -> Tensor:
        return tokens if self.index is None else tokens.index_select(0, self.index)


class PackedLayout(Layout):
    """The layout of packed states. Each sequence is kept from its first real token to its last.

    Args:
        apart: Make each sequence a part, so that not even its rounding depends on the others.
    """

    def __init__(self, layout: Layout, apart: bool = False) -> None:
        vars(self).update(vars(layout), kept={}, planned=False)
        self.apart, self.parts = apart, []
        places = []
        for sequences in self._groups():
            spans = [self.extents[sequence].span for sequence in sequences]
            masks = [self.mask[sequence, span] for sequence, span in zip(sequences, spans, strict=True)]
            own = Layout(torch.nn.utils.rnn.pad_sequence(masks, batch_first=True, padding_value=-1), self.settings)
            size = sum(map(len, masks))
            index = None
            if size < own.batch * own.width:
                index = _runs([(slot * own.width, len(mask)) for slot, mask in enumerate(masks)], self.mask.device)
            self.parts.append(Part(own, size, index))
            places += [
                (sequence * self.width + span.start, span.stop - span.start)
                for sequence, span in zip(sequences, spans, strict=True)
            ]
        self.index = _runs(places, self.mask.device)

    def _groups(self) -> list[list[int]]:
        """A CPU takes long sequences one by one, since they fill it. An accelerator wants few launches."""
        present = [sequence for sequence, extent in enumerate(self.extents) if extent.tokens]
        if self.apart:
            return [[sequence] for sequence in present]
        # Under ZeRO-3 every process must call the global projections equally often.
        if self.mask.device.type != "cpu" or is_deepspeed_zero3_enabled():
            return [present]
        short = [sequence for sequence in present if self.extents[sequence].tokens <= self.settings.dense_up_to]
        return [[sequence] for sequence in present if sequence not in short] + [short] * bool(short)

    def moved(self, mask: Tensor) -> Layout:
        return PackedLayout(super().moved(mask), self.apart)

    def pack(self, hidden: Tensor) -> Tensor:
        return hidden.flatten(0, 1).index_select(0, self.index.to(hidden.device))[None]

    def unpack(self, hidden: Tensor) -> Tensor:
        return _spread(hidden[0], self.index.to(hidden.device), self).unflatten(0, (self.batch, self.width))

    def as_output(self, hidden: Tensor) -> Tensor:
        """Unpacking has made the zeros, so only padding before or within a sequence leaves anything to do."""
        whole = all(extent.length == extent.tokens and not extent.start for extent in self.extents)
        return hidden if whole else super().as_output(hidden)

    def split(self, *tensors: Tensor) -> list[tuple[Any, ...]]:
        """Each part, with its share of some (packed tokens, ...) tensors, spread out."""
        shares = zip(*(tensor.split([part.size for part in self.parts]) for tensor in tensors), strict=True)
        return [(part, *map(part.spread, own)) for part, own in zip(self.parts, shares, strict=True)]


def packed(layout: Layout, apart: bool = False) -> Layout:
    """The layout for packed states where packing changes anything, and otherwise the given one."""
    if (
        isinstance(layout, PackedLayout)
        or layout.exporting
        or layout.past
        or not any(extent.tokens for extent in layout.extents)
    ):
        return layout
    if any(extent.length < layout.width for extent in layout.extents) or (apart and layout.batch > 1):
        return layout.keep(("packed", apart), lambda: PackedLayout(layout, apart))
    return layout


def _spread(tokens: Tensor, index: Tensor, layout: Layout) -> Tensor:
    return tokens.new_zeros(layout.batch * layout.width, *tokens.shape[1:]).index_copy_(0, index, tokens)


def _runs(runs: list[tuple[int, int]], device: torch.device) -> Tensor:
    """The indices in some runs, each given as its first index and its length."""
    return torch.cat([torch.arange(first, first + length, device=device) for first, length in runs])
