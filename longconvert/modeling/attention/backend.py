"""What a back end is given, and what it must do."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .kernel import Kernel
from .layout import Layout
from .patterns import Pattern, layer_patterns
from .projections import Projections


@dataclass(frozen=True)
class AttentionInputs:
    """One call of one layer. With a `PackedLayout`, the projections hold packed tokens."""

    projections: Projections
    layout: Layout
    kernel: Kernel
    layer: int
    layers: Sequence[int]  # All that may get this layout, so that the first of them can plan for the others.
    tile_size: int
    may_learn: bool  # Whether gradients may be taken, now or when gradient checkpointing repeats the call.

    @property
    def heads(self) -> int:
        return self.projections.head_shape[0]

    @property
    def needs_global_queries(self) -> bool:
        """Unused global projections still join the graph, since DistributedDataParallel waits for every gradient."""
        return self.layout.has_globals or (bool(self.projections.global_layers) and self.may_learn)


class Backend(ABC):
    takes_packed = False  # Whether it takes a `PackedLayout`. If not, it is called for each padded sub-batch.

    def serves(self, inputs: AttentionInputs) -> bool:
        """Whether it can make this call. SDPA makes the others."""
        return True

    @abstractmethod
    def attend(self, inputs: AttentionInputs) -> Tensor:
        """The output, shaped like the queries: (tokens, heads, head size). It is zero on padding."""


@dataclass(frozen=True)
class HeadGroup:
    """The heads of a layer that follow one pattern, and their local projections."""

    heads: list[int]
    pattern: Pattern
    query: Tensor
    key: Tensor
    value: Tensor
    kernel: Kernel


def head_groups(inputs: AttentionInputs) -> list[HeadGroup]:
    patterns = layer_patterns(inputs.layout.settings, inputs.layer, inputs.heads)
    groups = []
    for pattern, heads in patterns.items():
        kernel = inputs.kernel
        query, key, value = inputs.projections.local
        if len(patterns) > 1:
            kernel = kernel.with_tables([_select_heads(table, heads, dim=0) for table in kernel.tables])
            query, key, value = (_select_heads(states, heads, dim=1) for states in (query, key, value))
        groups.append(HeadGroup(heads, pattern, query, key, value, kernel))
    return groups


def join_groups(groups: list[HeadGroup], outputs: list[Tensor]) -> Tensor:
    """The groups' outputs as one tensor, with the heads in their order."""
    if len(outputs) == 1:
        return outputs[0]
    order = [head for group in groups for head in group.heads]
    return _select_heads(torch.cat(outputs, dim=1), [order.index(head) for head in range(len(order))], dim=1)


def _select_heads(tensor: Tensor, heads: list[int], dim: int) -> Tensor:
    """Indexing with the list would copy it to the device, and wait for that."""
    by_head = tensor.unbind(dim)
    return torch.stack([by_head[head] for head in heads], dim)
