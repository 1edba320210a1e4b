"""A plain sliding window in training on a CPU, with its gradients written out.

A tile's keys are a slice of the sequence, so nothing is gathered or scattered. A step takes so few heads that its
scores stay in the cache. The backward pass computes the weights again, with the same dropout.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from .dropout import RandomState, places_to_drop, zero_
from .kernel import Kernel
from .layout import Layout

TRAINING_TILE = 64
HEADS_PER_THREAD = 2


class BandTile(NamedTuple):
    queries: slice
    window: slice  # The keys in any of their windows.
    offsets: Tensor  # (queries, global tokens + window): 0 where a query sees a key, and otherwise -inf.


class Band(NamedTuple):
    """The plan of one sequence. Positions count from its first token."""

    tokens: slice  # In the flattened batch.
    global_positions: Tensor
    tiles: list[BandTile]


def train_band(query: Tensor, key: Tensor, value: Tensor, layout: Layout, reach: int, kernel: Kernel) -> Tensor:
    """As `attend_tiles`."""
    bands = layout.cached(("bands", reach, query.dtype), lambda: _plan_bands(layout, reach, query.dtype))
    return _RecomputedBand.apply(query, key, value, bands, kernel)


def _plan_bands(layout: Layout, reach: int, dtype: torch.dtype) -> list[Band]:
    bands = []
    for sequence, extent in enumerate(layout.extents):
        positions = torch.arange(extent.length, device=layout.mask.device)
        is_global = layout.is_global[sequence, extent.span]
        global_positions = positions[is_global]
        tiles = []
        offsets_by_shape = {}  # Most tiles have the same offsets, and share them.
        for first in range(0, extent.length, TRAINING_TILE):
            queries = slice(first, min(first + TRAINING_TILE, extent.length))
            window = slice(max(first - reach, 0), min(queries.stop + reach, extent.length))
            global_slots = tuple(is_global[window].nonzero()[:, 0].tolist())
            shape = (first - window.start, queries.stop - first, window.stop - first, global_slots)
            if shape not in offsets_by_shape:
                # A global key within the window is hidden there, since it is among the global keys too.
                hidden = ((positions[window] - positions[queries, None]).abs() > reach) | is_global[window]
                offsets = torch.where(hidden, -torch.inf, 0.0).to(dtype)
                offsets_by_shape[shape] = functional.pad(offsets, (extent.global_count, 0))
            tiles.append(BandTile(queries, window, offsets_by_shape[shape]))
        start = sequence * layout.width + extent.start
        bands.append(Band(slice(start, start + extent.length), global_positions, tiles))
    return bands


class _SlidingStates:
    """The keys or the values of a few heads, from which each tile takes the global ones and its window as one slice.

    Tiles must come in order: the global states are written over those that the window has just left behind.
    """

    def __init__(self, states: Tensor, band: Band) -> None:
        self.global_states = states[:, band.global_positions]
        self.states = torch.cat([self.global_states, states], dim=1)

    def of(self, tile: BandTile) -> Tensor:
        count = self.global_states.shape[1]
        states = self.states[:, tile.window.start : tile.window.stop + count]
        states[:, :count] = self.global_states
        return states


class _SlidingGradient:
    """Sums the tiles' gradients for `_SlidingStates`."""

    def __init__(self, states: Tensor, band: Band) -> None:
        heads, _, head_size = states.shape
        dtype = torch.promote_types(states.dtype, torch.float32)
        self.positions = band.global_positions
        self.local_sum = states.new_zeros(states.shape, dtype=dtype)
        self.global_sum = states.new_zeros(heads, len(self.positions), head_size, dtype=dtype)

    def add(self, tile: BandTile, gradient: Tensor) -> None:
        count = len(self.positions)
        self.global_sum.add_(gradient[:, :count])
        self.local_sum[:, tile.window].add_(gradient[:, count:])

    def total(self) -> Tensor:
        return self.local_sum.index_add_(1, self.positions, self.global_sum)


class _RecomputedBand(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, bands: list[Band], kernel: Kernel) -> Tensor:
        ctx.save_for_backward(query, key, value)
        ctx.bands = bands
        ctx.kernel = kernel
        ctx.random_state = RandomState(query.device)
        output = query.new_zeros(len(query) + 1, *query.shape[1:])
        with torch.autocast("cpu", enabled=False):
            for band, states in _few_heads_at_a_time(bands, query, key, value, output):
                _band_forward(band, kernel, *states)
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors
        gradients = [torch.zeros_like(states) for states in inputs]
        with ctx.random_state.replayed(), torch.autocast("cpu", enabled=False):
            for band, states in _few_heads_at_a_time(ctx.bands, *inputs, grad_output, *gradients):
                _band_backward(band, ctx.kernel, *states)
        return *gradients, None, None


def _few_heads_at_a_time(bands: list[Band], *tensors: Tensor) -> Iterator[tuple[Band, list[Tensor]]]:
    """Each sequence, with views of some (tokens, heads, head size) tensors as (a few heads, its tokens, head size)."""
    step = HEADS_PER_THREAD * torch.get_num_threads()
    for band in bands:
        for first in range(0, tensors[0].shape[1], step):
            yield band, [tensor[band.tokens, first : first + step].transpose(0, 1) for tensor in tensors]


def _band_weights(query: Tensor, key: Tensor, tile: BandTile, kernel: Kernel) -> Tensor:
    return torch.baddbmm(tile.offsets, query, key.mT, alpha=kernel.scale).softmax(-1)


def _band_forward(band: Band, kernel: Kernel, query: Tensor, key: Tensor, value: Tensor, output: Tensor) -> None:
    """Writes `output`."""
    keys = _SlidingStates(key, band)
    values = _SlidingStates(value / (1 - kernel.dropout), band)
    for tile in band.tiles:
        weights = _band_weights(query[:, tile.queries], keys.of(tile), tile, kernel)
        if kernel.dropout:
            zero_(weights, places_to_drop(weights, kernel.dropout))
        output[:, tile.queries] = torch.bmm(weights, values.of(tile))


def _band_backward(
    band: Band,
    kernel: Kernel,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    grad_output: Tensor,
    grad_query: Tensor,
    grad_key: Tensor,
    grad_value: Tensor,
) -> None:
    """Writes the last three. The random state must be the one that `_band_forward` began with."""
    keys = _SlidingStates(key, band)
    values = _SlidingStates(value, band)
    key_sums = _SlidingGradient(key, band)
    value_sums = _SlidingGradient(value, band)
    grad_output = grad_output / (1 - kernel.dropout)
    for tile in band.tiles:
        tile_query = query[:, tile.queries]
        tile_key = keys.of(tile)
        upstream = grad_output[:, tile.queries]
        weights = _band_weights(tile_query, tile_key, tile, kernel)
        kept = zero_(weights.clone(), places_to_drop(weights, kernel.dropout)) if kernel.dropout else weights
        value_sums.add(tile, torch.bmm(kept.mT, upstream))

        # Through the dropout and the softmax.
        grad_scores = torch.bmm(upstream, values.of(tile).mT).mul_(kept)
        grad_scores.addcmul_(weights, grad_scores.sum(-1, keepdim=True), value=-1)
        grad_query[:, tile.queries] = torch.bmm(grad_scores, tile_key)
        key_sums.add(tile, torch.bmm(grad_scores.mT, tile_query))
    grad_query.mul_(kernel.scale)
    grad_key.copy_(key_sums.total().mul_(kernel.scale))
    grad_value.copy_(value_sums.total())
