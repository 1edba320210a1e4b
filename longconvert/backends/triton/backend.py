"""The `triton` back end: the fused kernel on packed sequences. What the kernel does not serve runs on SDPA.

Triton itself is imported only when the kernel first runs.
"""

import logging
import os
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from ...modeling.attention.backend import AttentionInputs, Backend, HeadGroup, head_groups, join_groups
from ...modeling.attention.kernel import Kernel, gather, gather_queries, scatter
from ...modeling.attention.layout import Layout
from ...modeling.attention.patterns import Pattern, head_pattern
from ...modeling.attention.plan import Tiles, global_tiles, local_tiles
from ...modeling.attention.projections import KEY, VALUE
from ...modeling.attention.sdpa import is_dense
from ...modeling.settings import Settings
from ..planning import patterns_to_plan
from .blocks import BlockTable, block_table, key_blocks

logger = logging.getLogger("longconvert")

LARGEST_HEAD = 128
# The dtypes that the kernel takes, each with the relative error from SDPA in float32 that its first check allows.
TOLERANCES = {torch.float32: 1e-3, torch.float16: 1e-2, torch.bfloat16: 3e-2}
CHECK_TOKENS = 100
CHECK_DROPOUT = 0.25


class Variant(NamedTuple):
    """What Triton compiles a kernel of its own for."""

    device: torch.device
    dtype: torch.dtype
    head_size: int
    has_dropout: bool
    has_random_bias: bool


class TritonBackend(Backend):
    takes_packed = True

    def serves(self, inputs: AttentionInputs) -> bool:
        query = inputs.projections.local[0]
        settings = inputs.layout.settings
        has_random_bias = settings.attention == "bigbird" and bool(settings.random_blocks and settings.random_bias)
        variant = Variant(query.device, query.dtype, query.shape[2], bool(inputs.kernel.dropout), has_random_bias)
        return _is_served(inputs) and _agrees_with_sdpa(variant)

    def attend(self, inputs: AttentionInputs) -> Tensor:
        return _attend(inputs)


def _is_served(inputs: AttentionInputs) -> bool:
    layout = inputs.layout
    query = inputs.projections.local[0]
    is_interpreted = query.device.type == "cpu" and os.environ.get("TRITON_INTERPRET") == "1"
    is_nvidia = query.is_cuda and not torch.version.hip
    if not (is_nvidia or is_interpreted):
        return False
    if layout.exporting or layout.past or layout.settings.attention in ("full", "linear"):
        return False
    if inputs.kernel.relative or inputs.kernel.dropout == 1:
        return False
    if is_dense(layout) and not layout.padded:  # SDPA runs FlashAttention on this.
        return False
    return query.dtype in TOLERANCES and query.shape[2] <= LARGEST_HEAD


def _attend(inputs: AttentionInputs) -> Tensor:
    from .launch import options_for

    size = options_for(inputs.projections.local[0]).block
    inputs = replace(inputs, tile_size=size)
    for pattern in patterns_to_plan(inputs):
        _local_table(inputs.layout, pattern, size)
    groups = head_groups(inputs)
    output = join_groups(groups, [_attend_locally(inputs, group) for group in groups])
    if inputs.needs_global_queries:
        output = _with_global_outputs(output, inputs)
    return output


def _key_blocks(layout: Layout, size: int, stride: int) -> Tensor:
    return layout.cached(("key blocks", size, stride), lambda: key_blocks(layout, size, stride))


def _local_table(layout: Layout, pattern: Pattern, size: int) -> BlockTable:
    def make() -> BlockTable:
        tile_sets = local_tiles(layout, pattern, size)
        if not tile_sets:  # Every token is padding or global.
            tiles = global_tiles(layout)
            tile_sets = [replace(tiles, queries=torch.full_like(tiles.queries, layout.batch * layout.width))]
        return block_table(layout, tile_sets, _key_blocks(layout, size, pattern.stride))

    return layout.cached(("blocks", pattern, size), make)


def _attend_locally(inputs: AttentionInputs, group: HeadGroup) -> Tensor:
    from .launch import attend_blocks

    table = _local_table(inputs.layout, group.pattern, inputs.tile_size)
    return attend_blocks(group.query, group.key, group.value, table, group.kernel)


def _global_table(layout: Layout, size: int) -> tuple[Tensor, BlockTable]:
    """The global tokens' indices, (batch, slots), and a table whose queries are those slots."""
    tiles = global_tiles(layout)
    slot_count = tiles.queries.numel()
    slots = torch.arange(slot_count, device=tiles.queries.device).view_as(tiles.queries)
    slots = torch.where(layout.global_columns >= 0, slots, slot_count)
    table = block_table(layout, [replace(tiles, queries=slots)], _key_blocks(layout, size, 1), query_gap=slot_count)
    return layout.packed_index(tiles.queries), table


def _with_global_outputs(output: Tensor, inputs: AttentionInputs) -> Tensor:
    """Add the global tokens' outputs to the local ones, which are zero in their places."""
    from .launch import attend_blocks

    layout = inputs.layout
    projections = inputs.projections
    index, table = layout.cached(("global blocks", inputs.tile_size), lambda: _global_table(layout, inputs.tile_size))
    query = projections.global_queries(layout, index).transpose(1, 2).flatten(0, 1)
    key = projections.global_states(KEY)
    value = projections.global_states(VALUE)
    global_output = attend_blocks(query, key, value, table, inputs.kernel)
    # A slot that is not needed has an output of zero, which may be added anywhere.
    return output.index_add(0, index.flatten().clamp(max=len(output) - 1), global_output)


@cache
def _agrees_with_sdpa(variant: Variant) -> bool:
    """Check each variant of the kernel once, since a driver or a compiler may be at fault."""
    device, dtype = variant.device, variant.dtype
    # This may run inside a checkpointed layer, whose hooks must not see these tensors and whose dropout must repeat.
    keep_tensors = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda tensor: tensor)
    keep_draws = torch.random.fork_rng([device] if device.type == "cuda" else [])
    no_autocast = torch.autocast(device.type, enabled=False)
    try:
        with torch.inference_mode(False), torch.enable_grad(), no_autocast, keep_tensors, keep_draws:
            error = _error_from_sdpa(variant)
    except Exception as failure:  # Triton fails in many ways, such as without a C compiler.
        logger.warning("The Triton kernel does not run on %s, so attention uses SDPA: %s", device, failure)
        return False
    if not error <= TOLERANCES[dtype]:
        logger.warning("The Triton kernel is off by %.1e on %s in %s, so attention uses SDPA.", error, device, dtype)
        return False
    return True


def _error_from_sdpa(variant: Variant) -> float:
    """The largest relative error of the output and the gradients, on a small ragged batch with global tokens."""
    from .launch import attend_blocks, dropout_seeds, is_kept, options_for

    device, dtype, head_size, has_dropout, has_random_bias = variant
    mask = torch.zeros(2, CHECK_TOKENS, device=device)
    mask[:, 0] = 1
    mask[1, 30:] = -1
    bigbird = Settings(window=16, attention="bigbird", block_size=8, random_bias=-2.0)
    layout = Layout(mask, bigbird if has_random_bias else Settings(window=16))
    pattern = head_pattern(layout.settings, layer=0, head=0)
    kernel = Kernel(head_size**-0.5, CHECK_DROPOUT * has_dropout, layout.settings.random_bias)
    generator = torch.Generator(device).manual_seed(0)
    *states, upstream = torch.randn(4, mask.numel(), 1, head_size, generator=generator, device=device).to(dtype)
    seeds = (dropout_seeds(upstream), dropout_seeds(upstream))
    size = options_for(upstream).block

    def by_kernel(query: Tensor, key: Tensor, value: Tensor, tiles: Tiles) -> Tensor:
        table = block_table(layout, [tiles], _key_blocks(layout, size, 1))
        return attend_blocks(query, key, value, table, kernel, seeds)

    def by_sdpa(query: Tensor, key: Tensor, value: Tensor, tiles: Tiles) -> Tensor:
        """Its arithmetic, with the connections that the kernel should drop."""
        weights = kernel.probabilities(gather_queries(query, tiles), gather(key, tiles.keys), tiles)
        query_seeds = gather_queries(seeds[0].T[..., None], tiles)
        kept = is_kept(query_seeds, gather(seeds[1].T[..., None], tiles.keys).mT, kernel.dropout)
        output = query.new_zeros(len(query) + 1, *query.shape[1:])
        scatter(output, tiles, weights * kept / (1 - kernel.dropout) @ gather(value, tiles.keys))
        return output[:-1]

    errors = []
    # The global queries have no random blocks, so beside those they take a second variant.
    for tiles in (*local_tiles(layout, pattern, size), global_tiles(layout)):
        results = []
        for attend, precision in ((by_kernel, dtype), (by_sdpa, torch.float32)):
            inputs = [tensor.to(precision, copy=True).requires_grad_() for tensor in states]
            output = attend(inputs[0], inputs[1], inputs[2], tiles)
            gradients = torch.autograd.grad(output, inputs, upstream.to(precision))
            results.append(torch.stack([output.detach(), *gradients]).flatten(1).float())
        got, expected = results
        errors.append((got - expected).norm(dim=1) / expected.norm(dim=1))
    return float(torch.cat(errors).max())
