"""The FlexAttention back end: the same patterns, compiled to one kernel."""

from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention.flex_attention import BlockMask, flex_attention
from transformers.utils import logging

from .backend import AttentionInputs
from .layout import Layout, Tiles
from .patterns import Pattern
from .tiled import HeadGroup, TiledBackend

logger = logging.get_logger("transformers.longconvert")

BLOCK = 128
# Each shape and each pattern is compiled once. Past torch's limit it would fall back to dense attention in silence.
MOST_COMPILATIONS = 256


@cache
def _compiled() -> Callable[..., Tensor]:
    return torch.compile(flex_attention, dynamic=False, fullgraph=True)


def block_mask(layout: Layout, pattern: Pattern, tile_sets: Sequence[Tiles]) -> BlockMask:
    """The mask of a batch's local queries, padded to whole blocks. The tiles say which blocks hold anything."""
    settings, blocks = layout.settings, -(-layout.width // BLOCK)
    occupied = torch.zeros(layout.batch + 1, blocks, blocks, dtype=torch.int32, device=layout.real.device)
    for tiles in tile_sets:
        for group in tiles.split(256):
            query, key = group.queries[:, :, None], group.keys[:, None, :]
            occupied[query // layout.width, query % layout.width // BLOCK, key % layout.width // BLOCK] = 1
    occupied = occupied[:-1, None]
    order = occupied.argsort(dim=-1, descending=True, stable=True)

    real, is_global = (functional.pad(flags, (0, -layout.width % BLOCK)) for flags in (layout.real, layout.is_global))
    start, length, short = layout.start, layout.length, layout.count <= settings.dense_up_to

    def allows(sequence: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        near = pattern.allows(query - start[sequence], key - start[sequence], length[sequence])
        seen = (near | is_global[sequence, key] | short[sequence]) & real[sequence, key] & real[sequence, query]
        return seen & (key <= query) if settings.causal else seen

    return BlockMask.from_kv_blocks(occupied.sum(-1).int(), order.int(), BLOCK_SIZE=BLOCK, mask_mod=allows)


class FlexBackend(TiledBackend):
    def attend_group(self, inputs: AttentionInputs, group: HeadGroup) -> Tensor:
        layout, kernel = inputs.layout, inputs.kernel
        if layout.past or layout.exporting:
            return super().attend_group(inputs, group)
        if kernel.dropout or kernel.relative or (torch.is_grad_enabled() and layout.real.device.type == "cpu"):
            logger.warning_once(
                "The FlexAttention back end has no attention dropout, no relative bias and no gradients on a CPU; "
                "this call uses SDPA."
            )
            return super().attend_group(inputs, group)
        return _attend(layout, group)


def _attend(layout: Layout, group: HeadGroup) -> Tensor:
    settings, pattern, scale = layout.settings, group.pattern, group.kernel.scale
    padding = (0, 0, 0, -layout.width % BLOCK)
    query, key, value = (
        functional.pad(tokens.unflatten(0, (layout.batch, -1)).transpose(1, 2), padding).contiguous()
        for tokens in group.projected
    )
    score_mod = None
    if settings.attention == "bigbird" and settings.random_blocks and settings.random_bias:
        is_global = functional.pad(layout.is_global, padding[2:])
        start, length, long = layout.start, layout.length, layout.count > settings.dense_up_to

        def score_mod(score: Tensor, sequence: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            drawn = pattern.is_random(query - start[sequence], key - start[sequence], length[sequence])
            assert drawn is not None
            return torch.where(drawn & long[sequence] & ~is_global[sequence, key], score + settings.random_bias, score)

    mask = block_mask(layout, pattern, group.tile_sets)
    with torch._dynamo.config.patch(recompile_limit=MOST_COMPILATIONS):
        output = _compiled()(query, key, value, score_mod=score_mod, block_mask=mask, scale=scale)
    return functional.pad(output[:, :, : layout.width].transpose(1, 2).flatten(0, 1), (0, 0, 0, 0, 0, 1))
