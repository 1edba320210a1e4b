"""Dropout for a CPU, where torch's draws a number for every element on one thread.

Only the places to drop are drawn. A Poisson number of uniform draws hits each place independently of the others.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..modeling.attention.kernel import Kernel
from ..modeling.attention.plan import Tiles

HIGHEST_RATE = 0.5  # Above it, the places would take longer to draw and more memory than a mask.


def draws_places(tensor: Tensor, rate: float) -> bool:
    """Whether `dropout` draws places for such a tensor, and does not leave the work to torch."""
    return 0 < rate <= HIGHEST_RATE and tensor.device.type == "cpu" and not torch.compiler.is_compiling()


def places_to_drop(tensor: Tensor, rate: float) -> Tensor:
    """Indices into the flattened tensor, some of them repeated."""
    mean_count = -math.log1p(-rate) * tensor.numel()
    count = torch.poisson(torch.tensor(mean_count, dtype=torch.float64, device=tensor.device))
    return torch.randint(tensor.numel(), (int(count),), device=tensor.device)


def zero_(tensor: Tensor, places: Tensor) -> Tensor:
    tensor.view(-1).index_fill_(0, places, 0)
    return tensor


def dropout(tensor: Tensor, rate: float) -> Tensor:
    if not draws_places(tensor, rate):
        return functional.dropout(tensor, rate)
    return zero_(tensor.reshape(-1) / (1 - rate), places_to_drop(tensor, rate)).view(tensor.shape)


class Dropout(nn.Dropout):
    def forward(self, hidden: Tensor) -> Tensor:
        return dropout(hidden, self.p) if self.training else hidden


def use_cpu_dropout(model: nn.Module) -> None:
    for module in model.modules():
        if type(module) is nn.Dropout:
            module.__class__ = Dropout


class DrawingKernel(Kernel):
    """For dropout that `draws_places`. Each method draws once, so that all see the same dropout."""

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, tiles: Tiles) -> Tensor:
        weights = self.probabilities(query, key, tiles)
        if torch.is_grad_enabled():
            return dropout(weights, self.dropout) @ value
        return (zero_(weights, places_to_drop(weights, self.dropout)) @ value).div_(1 - self.dropout)

    def gradients(self, query: Tensor, key: Tensor, value: Tensor, tiles: Tiles, upstream: Tensor) -> list[Tensor]:
        """The last product is differentiated by hand, so that it need not be computed again."""
        query, key, *tables = (tensor.detach().requires_grad_() for tensor in (query, key, *self.tables))
        with torch.enable_grad():
            weights = self.with_tables(tables).probabilities(query, key, tiles)
        places = places_to_drop(weights, self.dropout)
        upstream = upstream / (1 - self.dropout)
        grad_weights = zero_(upstream @ value.mT, places)
        grad_query, grad_key, *grad_tables = torch.autograd.grad(weights, (query, key, *tables), grad_weights)
        grad_value = zero_(weights.detach(), places).mT @ upstream
        return [grad_query, grad_key, grad_value, *grad_tables]
