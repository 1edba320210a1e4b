"""Ways to spare the global key and value projections a pass over the whole text."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from .dropout import dropout
from .kernel import Kernel
from .plan import Tiles


def is_plain_linear(module: nn.Module) -> bool:
    """Whether a module is no more than its weight and bias. Adapters, quantisation, hooks and offloading add to it."""
    hooked = module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module)
    return type(module) is nn.Linear and type(module.weight) is nn.Parameter and not hooked


def are_clones(one: nn.Module, other: nn.Module) -> bool:
    plain = is_plain_linear(one) and is_plain_linear(other)
    return plain and all(map(torch.equal, one.parameters(), other.parameters()))


def attend_folded(
    query: Tensor, hidden: Tensor, key: nn.Linear, value: nn.Linear, tile: Tiles, kernel: Kernel
) -> Tensor:
    """Attend for a few queries without projecting every token.

    The key projection is folded into the queries, and the value projection is applied after the weighted sum.
    """
    _, heads, count, size = query.shape
    folded = torch.einsum("bhgd,hde->bhge", query, key.weight.view(heads, size, -1)).flatten(1, 2)
    if tile.allowed.shape[1] > 1:
        tile = replace(tile, allowed=tile.allowed.repeat(1, heads, 1))
    weights = dropout(kernel.probabilities(folded[:, None], hidden[:, None], tile), kernel.dropout)[:, 0]
    mixed = (weights @ hidden).unflatten(1, (heads, count))
    output = torch.einsum("bhge,hde->bhgd", mixed, value.weight.view(heads, size, -1))
    # The key's bias cancels in the softmax. It joins at zero weight so that it has a gradient.
    bias = (value.bias + 0 * key.bias).view(heads, 1, size)
    return output + weights.sum(-1).view(-1, heads, count, 1) * bias
