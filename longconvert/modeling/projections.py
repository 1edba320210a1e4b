"""One layer's queries, keys and values: the local ones, and those that global tokens use."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from .dropout import dropout
from .kernel import Kernel, gather_queries
from .layout import Layout, Tiles

QUERY, KEY, VALUE = range(3)


@dataclass(frozen=True)
class Projections:
    """Every token's local projections, and the means to make the global ones where they are needed."""

    hidden: Tensor  # (batch, tokens, hidden size)
    local: tuple[Tensor, ...]  # Query, key and value, each (batch * tokens, heads, head size).
    local_layers: tuple[nn.Module, ...]
    global_layers: tuple[nn.Module, ...]  # Empty where global tokens share the local projections.
    head_shape: tuple[int, int]  # The heads and their size.
    sharpness: float  # Multiplies the global queries of long sequences.

    def global_states(self, which: int) -> Tensor:
        """Every token's global query, key or value, shaped like the local ones."""
        if not self.global_layers:
            return self.local[which]
        return self.global_layers[which](self.hidden).reshape(-1, *self.head_shape)

    def global_queries(self, layout: Layout, tile: Tiles) -> Tensor:
        """The queries of the global tokens alone: (batch, heads, global tokens, head size)."""
        if self.global_layers:
            states = gather_queries(self.hidden.flatten(0, 1)[:, None], tile)[:, 0]
            query = self.global_layers[QUERY](states).unflatten(-1, self.head_shape).transpose(1, 2)
        else:
            query = gather_queries(self.local[QUERY], tile)
        if self.sharpness == 1:
            return query
        is_long = (layout.count > layout.settings.dense_up_to)[:, None, None, None]
        return torch.where(is_long, query * self.sharpness, query)

    def global_layers_are_clones(self) -> bool:
        """Whether the global keys and values equal the local ones, as they do until training."""
        return all(are_clones(self.local_layers[which], self.global_layers[which]) for which in (KEY, VALUE))

    def attend_globally(self, layout: Layout, tile: Tiles, kernel: Kernel, as_local: bool = False) -> Tensor:
        """The outputs of a tile of global tokens: (batch, heads, global tokens, head size).

        `as_local` says that the global keys and values are known to be the local ones.
        """
        query = self.global_queries(layout, tile)
        if as_local:
            keys, values = self.local[KEY:]
        elif not (layout.exporting or kernel.relative) and self.can_fold(query):
            return self.attend_folded(query, tile, kernel)
        else:
            keys, values = self.global_states(KEY), self.global_states(VALUE)
        return kernel(query, layout.by_sequence(keys), layout.by_sequence(values), tile)

    def can_fold(self, query: Tensor) -> bool:
        """Folding costs less than projecting while there are fewer queries than a head has dimensions."""
        return query.shape[2] < query.shape[3] and all(map(is_plain_linear, self.global_layers[KEY:]))

    def attend_folded(self, query: Tensor, tile: Tiles, kernel: Kernel) -> Tensor:
        """Attend for a few global queries without projecting every token.

        The key projection is folded into the queries, and the value projection is applied after the weighted sum.
        """
        _, heads, count, size = query.shape
        key, value = (dict(layer.named_parameters()) for layer in self.global_layers[KEY:])
        folded = torch.einsum("bhgd,hde->bhge", query, key["weight"].view(heads, size, -1)).flatten(1, 2)
        if tile.allowed.shape[1] > 1:
            tile = replace(tile, allowed=tile.allowed.repeat(1, heads, 1))
        weights = dropout(kernel.probabilities(folded[:, None], self.hidden[:, None], tile), kernel.dropout)[:, 0]
        mixed = (weights @ self.hidden).unflatten(1, (heads, count))
        output = torch.einsum("bhge,hde->bhgd", mixed, value["weight"].view(heads, size, -1))
        if "bias" not in value:
            return output
        # The key's bias cancels in the softmax. It joins at zero weight so that it has a gradient.
        bias = (value["bias"] + 0 * key["bias"]).view(heads, 1, size)
        return output + weights.sum(-1).view(-1, heads, count, 1) * bias


def is_plain_linear(module: nn.Module) -> bool:
    """Whether a module is no more than its weight and bias. Adapters, quantisation, hooks and offloading add to it."""
    hooked = module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module)
    return type(module) is nn.Linear and type(module.weight) is nn.Parameter and not hooked


def are_clones(one: nn.Module, other: nn.Module) -> bool:
    plain = is_plain_linear(one) and is_plain_linear(other)
    return plain and all(map(torch.equal, one.parameters(), other.parameters()))
