"""What a back end is given, and what it must do. `attention.BACKENDS` is the table of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .kernel import Kernel
from .layout import Layout
from .packing import PackedLayout
from .patterns import Pattern, layer_patterns
from .projections import Projections


@dataclass(frozen=True)
class AttentionInputs:
    """One call of one layer. With a `PackedLayout`, the projections hold packed tokens."""

    projections: Projections
    layout: Layout
    kernel: Kernel
    layer: int
    layers: Sequence[int]  # All that share the layout. The first of them to run plans for the others too.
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
    @abstractmethod
    def attend(self, inputs: AttentionInputs) -> Tensor:
        """The output, shaped like the queries: (tokens, heads, head size). It is zero on padding."""


class PaddedBackend(Backend):
    """A back end that works on a rectangle of tokens, and so takes packed sequences as padded sub-batches."""

    def attend(self, inputs: AttentionInputs) -> Tensor:
        layout = inputs.layout
        if not isinstance(layout, PackedLayout):
            return self.attend_padded(inputs)
        outputs = []
        for sub_batch, projections in zip(layout.sub_batches, inputs.projections.split(layout), strict=True):
            output = self.attend_padded(replace(inputs, projections=projections, layout=sub_batch.layout))
            outputs.append(sub_batch.unpad(output))
        return torch.cat(outputs) if len(outputs) > 1 else outputs[0]

    @abstractmethod
    def attend_padded(self, inputs: AttentionInputs) -> Tensor:
        """As `attend`, for a layout that is not packed."""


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


def attend_by_group(inputs: AttentionInputs, attend: Callable[[AttentionInputs, HeadGroup], Tensor]) -> Tensor:
    """Call `attend` for each group of heads, and put the outputs back in the order of the heads."""
    groups = head_groups(inputs)
    outputs = [attend(inputs, group) for group in groups]
    if len(outputs) == 1:
        return outputs[0]
    order = [head for group in groups for head in group.heads]
    return _select_heads(torch.cat(outputs, dim=1), [order.index(head) for head in range(inputs.heads)], dim=1)


def _select_heads(tensor: Tensor, heads: list[int], dim: int) -> Tensor:
    """Indexing with the list would copy it to the device, and wait for that."""
    by_head = tensor.unbind(dim)
    return torch.stack([by_head[head] for head in heads], dim)
