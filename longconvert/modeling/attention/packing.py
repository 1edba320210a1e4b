"""A batch without its padding: the tokens of all its sequences in one run, shaped (1, tokens, hidden size).

Everything in a layer but attention treats tokens one by one, and so runs on it unchanged.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers.integrations import is_deepspeed_zero3_enabled

from ..settings import Settings
from .layout import Layout

LONGEST_GROUPED = 512  # On a CPU, padding the others to a longer sequence would cost more than taking it alone.


@dataclass(frozen=True)
class SubBatch:
    """Consecutive sequences of a packed batch, padded again for a back end that needs a rectangle."""

    layout: Layout
    size: int  # Its packed tokens.
    index: Tensor | None  # Their places in the sub-batch when it is flattened; None if they fill it.

    def pad(self, tokens: Tensor) -> Tensor:
        """(packed tokens, ...) as (batch * tokens, ...)."""
        return tokens if self.index is None else _padded(tokens, self.index, self.layout)

    def unpad(self, tokens: Tensor) -> Tensor:
        return tokens if self.index is None else tokens.index_select(0, self.index)


class PackedLayout(Layout):
    """The layout of packed states. Each sequence is kept from its first real token to its last.

    Args:
        layout: That of the padded batch.
        apart: Make each sequence a sub-batch, so that not even its rounding depends on the others.
    """

    def __init__(self, layout: Layout, apart: bool = False) -> None:
        vars(self).update(vars(layout), cache={})
        self.apart = apart
        self.groups = self._group_sequences()
        order = [sequence for group in self.groups for sequence in group]
        self.index = _token_index(self, order)

    def _group_sequences(self) -> list[list[int]]:
        """A CPU takes long sequences one by one, since they fill it. An accelerator wants few launches."""
        present = [sequence for sequence, extent in enumerate(self.extents) if extent.tokens]
        if self.apart:
            return [[sequence] for sequence in present]
        # Under ZeRO-3 every process must call the global projections equally often.
        if self.mask.device.type != "cpu" or is_deepspeed_zero3_enabled():
            return [present]
        limit = min(self.settings.dense_up_to, LONGEST_GROUPED)
        short = [sequence for sequence in present if self.extents[sequence].tokens <= limit]
        groups = [[sequence] for sequence in present if sequence not in short]
        if short:
            groups.append(short)
        return groups

    @cached_property
    def sub_batches(self) -> list[SubBatch]:
        sub_batches = []
        for group in self.groups:
            masks = [self.mask[sequence, self.extents[sequence].span] for sequence in group]
            layout = Layout(pad_sequence(masks, batch_first=True, padding_value=-1), self.settings)
            size = sum(len(mask) for mask in masks)
            is_full = size == layout.batch * layout.width
            index = None if is_full else _token_index(layout, list(range(layout.batch)))
            sub_batches.append(SubBatch(layout, size, index))
        return sub_batches

    def split(self, tokens: Tensor) -> list[Tensor]:
        """(packed tokens, ...) as one (batch * tokens, ...) tensor for each sub-batch."""
        shares = tokens.split([sub_batch.size for sub_batch in self.sub_batches])
        return [sub_batch.pad(share) for sub_batch, share in zip(self.sub_batches, shares, strict=True)]

    def rebuilt(self, mask: Tensor, settings: Settings) -> Layout:
        layout = PackedLayout(super().rebuilt(mask, settings), self.apart)
        # The states are packed already, so their order must not follow the new device or settings.
        layout.groups = self.groups
        layout.index = self.index.to(mask.device)
        return layout

    def pack(self, hidden: Tensor) -> Tensor:
        return hidden.flatten(0, 1).index_select(0, self.index.to(hidden.device))[None]

    def unpack(self, hidden: Tensor) -> Tensor:
        return _padded(hidden[0], self.index.to(hidden.device), self).unflatten(0, (self.batch, self.width))

    def packed_index(self, index: Tensor) -> Tensor:
        """Padding, and the index one past the batch, become the index one past the packed tokens."""
        return self.cached("packed index", self._inverse_index)[index]

    def _inverse_index(self) -> Tensor:
        count = len(self.index)
        inverse = self.index.new_full((self.batch * self.width + 1,), count)
        return inverse.index_copy_(0, self.index, torch.arange(count, device=self.index.device))

    def as_output(self, hidden: Tensor) -> Tensor:
        """Unpacking has made the zeros, so only padding before or within a sequence leaves anything to do."""
        right_padded = all(extent.length == extent.tokens and not extent.start for extent in self.extents)
        return hidden if right_padded else super().as_output(hidden)


def packed(layout: Layout, apart: bool = False) -> Layout:
    """The layout for packed states where packing changes anything, and otherwise the given one."""
    if isinstance(layout, PackedLayout) or layout.exporting or layout.past:
        return layout
    if not any(extent.tokens for extent in layout.extents):
        return layout
    has_padding = any(extent.length < layout.width for extent in layout.extents)
    if has_padding or (apart and layout.batch > 1):
        return layout.cached(("packed", apart), lambda: PackedLayout(layout, apart))
    return layout


def _padded(tokens: Tensor, index: Tensor, layout: Layout) -> Tensor:
    return tokens.new_zeros(layout.batch * layout.width, *tokens.shape[1:]).index_copy_(0, index, tokens)


def _token_index(layout: Layout, sequences: list[int]) -> Tensor:
    """Where the tokens of some sequences lie in the flattened batch, in the order of those sequences."""
    runs = []
    for sequence in sequences:
        extent = layout.extents[sequence]
        first = sequence * layout.width + extent.start
        runs.append(torch.arange(first, first + extent.length, device=layout.mask.device))
    return torch.cat(runs)
