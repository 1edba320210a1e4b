"""Dropout for a CPU, where torch's draws a number for every element on one thread.

Only the places to drop are drawn. A Poisson number of uniform draws hits each place independently of the others.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional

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


class RandomState:
    """The state of a device's random generator, kept so that the backward pass can draw the same dropout."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        if device.type == "cpu":
            self.state = torch.get_rng_state()
        else:
            self.state = torch.get_device_module(device).get_rng_state(device)

    def restore(self) -> None:
        if self.device.type == "cpu":
            torch.set_rng_state(self.state)
        else:
            torch.get_device_module(self.device).set_rng_state(self.state, self.device)

    @contextmanager
    def replayed(self) -> Iterator[None]:
        present = RandomState(self.device)
        self.restore()
        try:
            yield
        finally:
            present.restore()
