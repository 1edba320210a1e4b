"""The layout of a batch: what every layer needs to know about it, worked out once for each forward pass."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .patterns import NO_KEY, Pattern, largest
from .settings import Settings


@dataclass(frozen=True)
class Tiles:
    """Small dense attention problems: queries and the keys that they see, as indices into the flattened batch.

    A query slot that is not needed holds the index one past the last query. It sees some key, so that its softmax
    is finite, and its result is thrown away.
    """

    queries: Tensor  # (tiles, Q)
    keys: Tensor  # (tiles, K)
    allowed: Tensor  # (tiles, Q or 1, K)
    is_random: Tensor | None = None  # like `allowed`

    def split(self, size: int) -> list["Tiles"]:
        return [self._slice(slice(first, first + size)) for first in range(0, len(self.keys), size)]

    def _slice(self, part: slice) -> "Tiles":
        is_random = None if self.is_random is None else self.is_random[part]
        return Tiles(self.queries[part], self.keys[part], self.allowed[part], is_random)


class Layout:
    """The sequences of a batch, their global tokens, and the plan of their attention.

    Args:
        mask: The signed mask, (batch, tokens): negative for padding, 0 for local and positive for global tokens.
        settings: The model's, as they are when the forward pass begins.
        past: How many of the first tokens are in a cache. They are keys, but not queries.
    """

    def __init__(self, mask: Tensor, settings: Settings, past: int = 0) -> None:
        if torch.jit.is_tracing():
            raise RuntimeError("torch.jit.trace would freeze one input's mask into the graph; use torch.export.")
        self.mask, self.settings, self.past = mask, settings, past
        # An exported graph must serve every batch, so it cannot leave out the work that this one does not need.
        self.exporting = torch.compiler.is_exporting()
        self.batch, self.width = mask.shape
        self.real, self.is_global = mask >= 0, mask > 0
        self.count = self.real.sum(1)
        self.start, self.length = real_span(self.real)
        self.padded = self.exporting or not bool(self.real.all())
        self.has_globals = self.exporting or bool(self.is_global.any())
        self.global_columns = first_true(self.is_global, largest(self.is_global.sum(1)))
        self.plan: dict[Pattern, list[Tiles]] = {}  # Filled by the first layer that follows each pattern.

    def to(self, device: torch.device | str | int, **options: Any) -> "Layout":
        """Accelerate calls this to hand a layout to a layer on another device."""
        mask = self.mask.to(device, **options)
        return self if mask is self.mask else Layout(mask, self.settings, self.past)

    def by_sequence(self, tokens: Tensor) -> Tensor:
        """(batch * tokens, heads, head size) as (batch, heads, tokens, head size)."""
        return tokens.view(self.batch, self.width, *tokens.shape[1:]).transpose(1, 2)

    def with_first_token_in_front(self, hidden: Tensor) -> Tensor:
        """Poolers and classifiers read column 0, so where that is padding it gets the first real token's state."""
        if not self.padded:
            return hidden
        start = self.start.clamp(max=self.width - 1).to(hidden.device)
        first = hidden.gather(1, start[:, None, None].expand(-1, 1, hidden.shape[2]))
        return torch.where(torch.arange(hidden.shape[1], device=hidden.device)[:, None] == 0, first, hidden)


@torch.compiler.disable  # A layout depends on the mask's values.
def make_layout(mask: Tensor, config: Any, past: int = 0) -> Layout:
    """The layout for a model's (batch, 1, 1, tokens) signed mask."""
    return Layout(mask[:, 0, 0], config.current_settings(), past)


def real_span(real: Tensor) -> tuple[Tensor, Tensor]:
    """Each sequence's first real column, and the length from there to its last."""
    seen = real.long().cumsum(1)
    return (seen == 0).sum(1), ((seen > 0) & (real | (seen < seen[:, -1:]))).sum(1)


def first_true(flags: Tensor, count: int) -> Tensor:
    """The columns of each sequence's true flags, of which there are at most `count`; NO_KEY fills the rest."""
    slots = torch.where(flags, flags.long().cumsum(1) - 1, count)
    columns = torch.arange(flags.shape[1], device=flags.device).expand_as(slots)
    return slots.new_full((flags.shape[0], count + 1), NO_KEY).scatter(1, slots, columns)[:, :count]
