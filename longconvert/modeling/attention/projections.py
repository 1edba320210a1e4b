"""One layer's queries, keys and values: the local ones, and those that global tokens use."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .kernel import Kernel, gather
from .layout import Layout
from .packing import PackedLayout
from .plan import Tiles

QUERY, KEY, VALUE = range(3)
OUR_HOOKS = "longconvert.backends.products"  # They only choose the library that multiplies.


class Rotary(NamedTuple):
    """Rotary positions: the cosine and sine of each token's angles, shaped to broadcast over its heads."""

    cos: Tensor
    sin: Tensor

    def rotate(self, states: Tensor) -> Tensor:
        """Turn each pair of features, one from each half of a head, by its angle."""
        first, second = states.chunk(2, dim=-1)
        turned = torch.cat([-second, first], dim=-1)
        return torch.addcmul(states * self.cos, turned, self.sin).to(states.dtype)


@dataclass(frozen=True)
class Projections:
    """Every token's local projections, and the means to make the global ones where they are needed."""

    hidden: Tensor  # (batch, tokens, hidden size)
    local: tuple[Tensor, ...]  # Query, key and value, each (batch * tokens, heads, head size), and rotated already.
    local_layers: tuple[nn.Module, ...]
    global_layers: tuple[nn.Module, ...]  # Empty where global tokens share the local projections.
    head_shape: tuple[int, int]  # The heads and their size.
    sharpness: float  # Multiplies the global queries of long sequences.
    rotary: Rotary | None = None  # Each part is (batch * tokens, 1, head size).

    def pack(self, layout: Layout) -> "Projections":
        """Those of a padded batch, without its padding."""

        def pack(tokens: Tensor) -> Tensor:
            return layout.pack(tokens[None])[0]

        rotary = self.rotary and Rotary(*map(pack, self.rotary))
        return replace(self, hidden=layout.pack(self.hidden), local=tuple(map(pack, self.local)), rotary=rotary)

    def split(self, layout: PackedLayout) -> list["Projections"]:
        """Those of packed tokens, for each of the layout's sub-batches."""
        hidden = layout.split(self.hidden[0])
        local = [layout.split(states) for states in self.local]
        angles = [layout.split(part) for part in self.rotary or ()]
        shares = []
        for index, sub_batch in enumerate(layout.sub_batches):
            share = replace(
                self,
                hidden=hidden[index].unflatten(0, sub_batch.layout.mask.shape),
                local=tuple(states[index] for states in local),
                rotary=Rotary(*(part[index] for part in angles)) if angles else None,
            )
            shares.append(share)
        return shares

    def global_states(self, which: int) -> Tensor:
        """Every token's global query, key or value, shaped like the local ones."""
        if not self.global_layers:
            return self.local[which]
        states = split_heads(self.global_layers[which](self.hidden), *self.head_shape)
        return self.rotary.rotate(states) if self.rotary and which != VALUE else states

    def global_queries(self, layout: Layout, index: Tensor) -> Tensor:
        """The global queries of the tokens at `index`, (batch, slots), as (batch, heads, slots, head size)."""
        index = index.clamp(max=self.hidden.shape[0] * self.hidden.shape[1] - 1)
        if self.global_layers:
            states = gather(self.hidden.flatten(0, 1)[:, None], index)[:, 0]
            query = self.global_layers[QUERY](states).unflatten(-1, self.head_shape).transpose(1, 2)
            if self.rotary:
                query = Rotary(gather(self.rotary.cos, index), gather(self.rotary.sin, index)).rotate(query)
        else:
            query = gather(self.local[QUERY], index)
        if self.sharpness == 1:
            return query
        return torch.where(layout.is_long[:, None, None, None], query * self.sharpness, query)

    def attend_globally(self, layout: Layout, tiles: Tiles, kernel: Kernel) -> Tensor:
        """The outputs of each sequence's tile of global tokens: (batch, heads, global tokens, head size)."""
        query = self.global_queries(layout, tiles.queries)
        if self.can_fold(layout, tiles, kernel):
            return self._attend_folded(query, tiles, kernel)
        key = layout.by_sequence(self.global_states(KEY))
        return kernel(query, key, layout.by_sequence(self.global_states(VALUE)), tiles)

    def can_fold(self, layout: Layout, tiles: Tiles, kernel: Kernel) -> bool:
        """Folding costs less than projecting while there are fewer queries than a head has dimensions.

        It never forms the keys, so it cannot rotate them or score them against a table.
        """
        if not self.global_layers or layout.exporting or self.rotary or kernel.relative:
            return False
        return tiles.queries.shape[1] < self.head_shape[1] and all(map(is_plain_linear, self.global_layers[KEY:]))

    def _attend_folded(self, query: Tensor, tiles: Tiles, kernel: Kernel) -> Tensor:
        """Attend for a few global queries without projecting every token.

        The key projection is folded into the queries, and the value projection is applied after the weighted sum.
        """
        _, heads, count, size = query.shape
        key = dict(self.global_layers[KEY].named_parameters())
        value = dict(self.global_layers[VALUE].named_parameters())
        folded = torch.einsum("bhgd,hde->bhge", query, key["weight"].view(heads, size, -1)).flatten(1, 2)
        if tiles.allowed.shape[1] > 1:
            tiles = replace(tiles, allowed=tiles.allowed.repeat(1, heads, 1))
        weights = kernel.probabilities(folded[:, None], self.hidden[:, None], tiles)
        weights = nn.functional.dropout(weights, kernel.dropout)[:, 0]
        mixed = (weights @ self.hidden).unflatten(1, (heads, count))
        output = torch.einsum("bhge,hde->bhgd", mixed, value["weight"].view(heads, size, -1))
        if "bias" not in value:
            return output
        # The key's bias cancels in the softmax. It joins at zero weight so that it has a gradient.
        bias = (value["bias"] + 0 * key["bias"]).view(heads, 1, size)
        return output + weights.sum(-1).view(-1, heads, count, 1) * bias


def split_heads(states: Tensor, heads: int, head_size: int) -> Tensor:
    """A projection's output as (tokens, heads, head size). One with fewer heads serves a group of heads with each."""
    groups = states.shape[-1] // head_size
    states = states.reshape(-1, groups, head_size)
    return states if groups == heads else states.repeat_interleave(heads // groups, dim=1)


def is_plain_linear(module: nn.Module) -> bool:
    """Whether a module is no more than its weight and bias. Adapters, quantisation, hooks and offloading add to it."""
    hooks = [*module._forward_hooks.values(), *module._forward_pre_hooks.values()]
    hooked = "forward" in vars(module) or any(getattr(hook, "__module__", "") != OUR_HOOKS for hook in hooks)
    return type(module) is nn.Linear and type(module.weight) is nn.Parameter and not hooked
