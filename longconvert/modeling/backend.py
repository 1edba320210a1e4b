"""What a back end is given, and what it must do. `attention.BACKENDS` is the table of them."""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from .kernel import Kernel
from .layout import Layout
from .projections import Projections


@dataclass(frozen=True)
class AttentionInputs:
    """One call of one layer."""

    projections: Projections
    layout: Layout
    kernel: Kernel
    layer: int
    tile_size: int
    may_learn: bool  # Whether gradients may be taken, now or when gradient checkpointing repeats the call.

    @property
    def heads(self) -> int:
        return self.projections.local[0].shape[1]


class Backend(Protocol):
    def plan(self, layout: Layout, layers: int, heads: int, tile_size: int) -> None:
        """Once for each forward pass: whatever has to read from the device, so that `attend` need not."""

    def attend(self, inputs: AttentionInputs) -> Tensor:
        """The output, (batch * tokens, heads, head size), which is zero on padding."""

    def weights(self, inputs: AttentionInputs) -> Tensor:
        """The attention weights before dropout, (batch, heads, tokens, tokens)."""
