"""Runs tiles on torch's fused attention, a cache-sized group at a time.

The backward pass computes each group again, with the same dropout, so no attention probabilities are stored.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from .plan import Tiles

# How many key elements are gathered at once. A CPU wants them in its caches; an accelerator wants few launches.
CPU_ELEMENTS_PER_THREAD = 2**19
ACCELERATOR_ELEMENTS = 2**26
DEVICES_WITHOUT_FUSED_DROPOUT = ("cpu", "mps")
# Not cuDNN's. It builds a plan for each new shape, and it takes a bias only while that needs no gradient, so the
# backward pass would repeat the forward pass on another kernel, with other dropout.
CUDA_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_kernel_choice = threading.Lock()  # `sdpa_kernel` changes the choice for all threads.


@dataclass(frozen=True)
class RelativeBias:
    """A term added to the scores: `function(query, key, key position - query position, *tables)`.

    Each table has the heads as its first dimension. The result is (tiles, heads, Q, K).
    """

    function: Callable[..., Tensor]
    tables: tuple[Tensor, ...]


@dataclass(frozen=True)
class Kernel:
    """The arithmetic of one tile. Query, key and value are (tiles, heads, Q or K, head size)."""

    scale: float
    dropout: float = 0.0
    random_bias: float = 0.0
    relative: RelativeBias | None = None

    @property
    def tables(self) -> tuple[Tensor, ...]:
        return self.relative.tables if self.relative else ()

    def with_tables(self, tables: Sequence[Tensor]) -> "Kernel":
        if self.relative is None:
            return self
        return replace(self, relative=replace(self.relative, tables=tuple(tables)))

    def is_fused(self, query: Tensor) -> bool:
        """Whether torch's attention serves. With dropout it is slow on a CPU, and refuses on MPS."""
        return not self.dropout or query.device.type not in DEVICES_WITHOUT_FUSED_DROPOUT

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, tiles: Tiles) -> Tensor:
        if torch.compiler.is_exporting() or not self.is_fused(query):
            return functional.dropout(self.probabilities(query, key, tiles), self.dropout) @ value
        return fused_attention(query, key, value, self._offsets(query, key, tiles), self)

    def probabilities(self, query: Tensor, key: Tensor, tiles: Tiles) -> Tensor:
        scores = (query * self.scale) @ key.mT
        return scores.add_(self._offsets(query, key, tiles)).softmax(-1).to(query.dtype)

    def gradients(self, query: Tensor, key: Tensor, value: Tensor, tiles: Tiles, upstream: Tensor) -> list[Tensor]:
        """Those of the query, key, value and tables. The random state must be the one that the call began with."""
        query, key, value, *tables = (tensor.detach().requires_grad_() for tensor in (query, key, value, *self.tables))
        with torch.enable_grad():
            result = self.with_tables(tables)(query, key, value, tiles)
        return list(torch.autograd.grad(result, (query, key, value, *tables), upstream))

    def _offsets(self, query: Tensor, key: Tensor, tiles: Tiles) -> Tensor:
        offsets = torch.where(tiles.allowed, query.new_zeros(()), -torch.inf)
        if tiles.is_random is not None:
            offsets = offsets + self.random_bias * tiles.is_random.to(query.dtype)
        if self.relative is None:
            return offsets[:, None]
        distance = tiles.keys[:, None, :] - tiles.queries[:, :, None]
        tables = (table.to(query.dtype) for table in self.tables)
        return offsets[:, None] + self.relative.function(query, key, distance, *tables)


def fused_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, kernel: Kernel) -> Tensor:
    """torch's scaled dot-product attention, with the kernel's dropout and scale."""
    if not query.is_cuda or torch.compiler.is_compiling():
        return functional.scaled_dot_product_attention(query, key, value, mask, kernel.dropout, scale=kernel.scale)
    with _kernel_choice, sdpa_kernel(CUDA_KERNELS):
        return functional.scaled_dot_product_attention(query, key, value, mask, kernel.dropout, scale=kernel.scale)


def gather(tokens: Tensor, index: Tensor) -> Tensor:
    """(tokens, heads, head size) at (tiles, slots), as (tiles, heads, slots, head size)."""
    if torch.compiler.is_exporting():
        return functional.embedding(index, tokens.flatten(1)).unflatten(-1, tokens.shape[1:]).transpose(1, 2)
    return tokens.index_select(0, index.flatten()).unflatten(0, index.shape).transpose(1, 2)


def gather_queries(tokens: Tensor, tiles: Tiles) -> Tensor:
    return gather(tokens, tiles.queries.clamp(max=tokens.shape[0] - 1))


def scatter(output: Tensor, tiles: Tiles, result: Tensor) -> None:
    """Write tiles' results into (tokens + 1, heads, head size). The spare last token takes the unneeded ones."""
    output[tiles.queries] = result.transpose(1, 2).to(output.dtype)


def tile_groups(tile_sets: Sequence[Tiles], key: Tensor) -> Iterator[Tiles]:
    """Tiles in groups that bound the memory in use."""
    if torch.compiler.is_exporting():
        yield from tile_sets
        return
    budget = CPU_ELEMENTS_PER_THREAD * torch.get_num_threads() if key.device.type == "cpu" else ACCELERATOR_ELEMENTS
    _, heads, head_size = key.shape
    for tiles in tile_sets:
        elements = tiles.keys.shape[1] * heads * max(head_size, tiles.queries.shape[1])
        yield from tiles.split(max(1, budget // elements))


def attend_tiles(query: Tensor, key: Tensor, value: Tensor, tile_sets: Sequence[Tiles], kernel: Kernel) -> Tensor:
    """Attention over (tokens, heads, head size), as (tokens + 1, heads, head size). Queries in no tile get zeros."""
    work = list(tile_groups(tile_sets, key))
    if torch.compiler.is_exporting() or not torch.is_grad_enabled():
        return _run_tiles(query, key, value, work, kernel)
    return _RecomputedTiles.apply(work, kernel, query, key, value, *kernel.tables)


def _run_tiles(query: Tensor, key: Tensor, value: Tensor, work: list[Tiles], kernel: Kernel) -> Tensor:
    output = query.new_zeros(query.shape[0] + 1, *query.shape[1:])
    for tiles in work:
        tile_query = gather_queries(query, tiles)
        result = kernel(tile_query, gather(key, tiles.keys), gather(value, tiles.keys), tiles)
        scatter(output, tiles, result)
    return output


def _random_state(device: torch.device) -> Tensor:
    return torch.get_rng_state() if device.type == "cpu" else torch.get_device_module(device).get_rng_state(device)


@contextmanager
def _replaying(state: Tensor, device: torch.device) -> Iterator[None]:
    """Draw from an earlier state of a device's generator, and then go on from the present one."""
    restore = torch.set_rng_state
    if device.type != "cpu":
        restore = partial(torch.get_device_module(device).set_rng_state, device=device)
    present = _random_state(device)
    restore(state)
    try:
        yield
    finally:
        restore(present)


class _RecomputedTiles(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, work: list[Tiles], kernel: Kernel, *inputs: Tensor) -> Tensor:
        ctx.save_for_backward(*inputs)
        ctx.work = work
        ctx.kernel = kernel
        ctx.random_state = _random_state(inputs[0].device)
        query, key, value = inputs[:3]
        with torch.autocast(query.device.type, enabled=False):
            return _run_tiles(query, key, value, work, kernel)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors
        sums = [torch.zeros_like(tensor, dtype=torch.promote_types(tensor.dtype, torch.float32)) for tensor in inputs]
        with _replaying(ctx.random_state, gradient.device), torch.autocast(gradient.device.type, enabled=False):
            for tiles in ctx.work:
                _add_gradients(sums, inputs, gradient, tiles, ctx.kernel.with_tables(inputs[3:]))
        return None, None, *(total.to(tensor.dtype) for total, tensor in zip(sums, inputs, strict=True))


def _add_gradients(
    sums: list[Tensor], inputs: Sequence[Tensor], gradient: Tensor, tiles: Tiles, kernel: Kernel
) -> None:
    """Add one group's gradients to the running `sums`: those of the query, the key, the value, then the tables."""
    count = inputs[0].shape[0]
    indices = (tiles.queries.clamp(max=count - 1), tiles.keys, tiles.keys)
    query, key, value = (gather(tensor, index) for tensor, index in zip(inputs, indices, strict=False))
    upstream = gather(gradient, tiles.queries) * (tiles.queries < count)[:, None, :, None]
    parts = kernel.gradients(query, key, value, tiles, upstream)
    for total, index, part in zip(sums, indices, parts, strict=False):
        total.index_add_(0, index.flatten(), part.transpose(1, 2).flatten(0, 1).to(total.dtype))
    for total, part in zip(sums[3:], parts[3:], strict=True):
        total.add_(part)
