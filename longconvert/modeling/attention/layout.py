"""The layout of a batch: what every layer needs to know about it, worked out once for each forward pass."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from ..settings import Settings
from .patterns import NO_KEY, largest

Cached = TypeVar("Cached")


class Extent(NamedTuple):
    """One sequence's sizes, as plain numbers, so that using them never waits for the device."""

    start: int  # The column of its first real token.
    length: int  # From there to its last.
    tokens: int  # Its real tokens: fewer than `length` if padding lies within.
    global_count: int
    first_is_global: int

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.length)


class Layout:
    """The sequences of a batch, their global tokens, and the plan of their attention.

    Args:
        mask: The signed mask, (batch, tokens): negative for padding, 0 for local and positive for global tokens.
        settings: The model's, as they are when the forward pass begins.
        past: How many of the first tokens are in a cache. They are keys, but not queries.
    """

    exporting = False

    def __init__(self, mask: Tensor, settings: Settings, past: int = 0) -> None:
        if torch.jit.is_tracing():
            raise RuntimeError("torch.jit.trace would freeze one input's mask into the graph; use torch.export.")
        self.mask = mask
        self.signed_mask = mask[:, None, None]  # As Transformers' models take it, and pass it on untouched.
        self.settings = settings
        self.past = past
        self.batch, self.width = mask.shape
        self.real = mask >= 0
        self.is_global = mask > 0
        self.count = self.real.sum(1)
        self.is_long = self.count > settings.dense_up_to
        self.start, self.length = real_span(self.real)
        self.cache: dict[Hashable, Any] = {}
        self.read_sizes(self.is_global.sum(1))

    def read_sizes(self, global_counts: Tensor) -> None:
        """Read the sizes from the device at once, so that the work which this batch does not need can be left out."""
        first_is_global = self.is_global.gather(1, self.first_columns[:, None])[:, 0]
        sizes = torch.stack([self.start, self.length, self.count, global_counts, first_is_global], dim=1)
        self.extents = [Extent(*row) for row in sizes.tolist()]
        self.padded = any(extent.tokens < self.width for extent in self.extents)
        self.has_short = any(0 < extent.tokens <= self.settings.dense_up_to for extent in self.extents)
        self.has_long = any(extent.tokens > self.settings.dense_up_to for extent in self.extents)
        self.has_globals = any(extent.global_count for extent in self.extents)
        self.global_columns = first_true(self.is_global, max(1, *(extent.global_count for extent in self.extents)))

    def needed(self, flags: Tensor) -> Tensor:
        """The indices of the sequences or tiles to work on, given which have any work."""
        return flags.nonzero()[:, 0]

    def tile_size(self, size: int, stride: int) -> int:
        """`size`, or less if there are too few queries to fill such a tile."""
        return min(size, -(-(self.width - self.past) // stride))

    def compacted(self, keys: Tensor) -> Tensor:
        """Tiles' keys in order, without the slots that no tile needs."""
        return keys.sort().values[:, -largest((keys >= 0).sum(1)) :]

    @property
    def first_columns(self) -> Tensor:
        return self.start.clamp(max=self.width - 1)

    def cached(self, key: Hashable, make: Callable[[], Cached]) -> Cached:
        """What `make` returns, worked out once and shared by all layers."""
        if key not in self.cache:
            self.cache[key] = make()
        return self.cache[key]

    def to(self, device: torch.device | str | int, **options: Any) -> "Layout":
        """Accelerate calls this to hand a layout to a layer on another device."""
        mask = self.mask.to(device, **options)
        if mask is self.mask:
            return self
        return self.cached(mask.device, lambda: self.rebuilt(mask, self.settings))

    def rebuilt(self, mask: Tensor, settings: Settings) -> "Layout":
        """A layout of the same kind, for a mask with the same padding."""
        return make_layout(mask, settings, self.past)

    def pack(self, hidden: Tensor) -> Tensor:
        """(batch, tokens, hidden size) as the layers take it with this layout. See `PackedLayout`."""
        return hidden

    def unpack(self, hidden: Tensor) -> Tensor:
        return hidden

    def packed_index(self, index: Tensor) -> Tensor:
        """Indices into the flattened batch, as indices into the tokens that `pack` returns."""
        return index

    def by_sequence(self, tokens: Tensor) -> Tensor:
        """(batch * tokens, heads, head size) as (batch, heads, tokens, head size)."""
        return tokens.view(self.batch, self.width, *tokens.shape[1:]).transpose(1, 2)

    def first_tokens(self, hidden: Tensor) -> Tensor:
        """The state of each sequence's first real token: (batch, 1, hidden size)."""
        columns = self.first_columns.to(hidden.device)
        return hidden.gather(1, columns[:, None, None].expand(-1, 1, hidden.shape[2]))

    def as_output(self, hidden: Tensor) -> Tensor:
        """Zero on padding. But poolers read column 0, so where that is padding it gets the first real token's state."""
        if not self.padded:
            return hidden
        hidden = torch.where(self.real.to(hidden.device)[..., None], hidden, 0)
        is_front = torch.arange(hidden.shape[1], device=hidden.device)[:, None] == 0
        return torch.where(is_front, self.first_tokens(hidden), hidden)


class ExportedLayout(Layout):
    """An exported graph must serve every batch, so it cannot leave out the work that this one does not need."""

    exporting = True

    def read_sizes(self, global_counts: Tensor) -> None:
        self.extents = []
        self.padded = self.has_long = self.has_globals = True
        self.has_short = self.settings.dense_up_to > 0
        self.global_columns = first_true(self.is_global, largest(global_counts))

    def needed(self, flags: Tensor) -> Tensor:
        return torch.arange(flags.shape[0], device=flags.device)

    def tile_size(self, size: int, stride: int) -> int:
        return size

    def compacted(self, keys: Tensor) -> Tensor:
        return keys


@torch.compiler.disable  # A layout depends on the mask's values.
def make_layout(mask: Tensor, settings: Settings, past: int = 0) -> Layout:
    return (ExportedLayout if torch.compiler.is_exporting() else Layout)(mask, settings, past)


def real_span(real: Tensor) -> tuple[Tensor, Tensor]:
    """Each sequence's first real column, and the length from there to its last."""
    seen = real.long().cumsum(1)
    start = (seen == 0).sum(1)
    inside = (seen > 0) & (real | (seen < seen[:, -1:]))
    return start, inside.sum(1)


def first_true(flags: Tensor, count: int) -> Tensor:
    """The columns of each sequence's true flags, of which there are at most `count`; NO_KEY fills the rest."""
    slots = torch.where(flags, flags.long().cumsum(1) - 1, count)
    columns = torch.arange(flags.shape[1], device=flags.device).expand_as(slots)
    return slots.new_full((flags.shape[0], count + 1), NO_KEY).scatter(1, slots, columns)[:, :count]
