"""The FlexAttention backend: the same patterns, compiled to one kernel."""

from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention.flex_attention import BlockMask, flex_attention

from .patterns import Pattern
from .plan import Plan, Tiles
from .settings import Settings

BLOCK = 128
# Each shape and each pattern is compiled once. Past torch's limit it would fall back to dense attention in silence.
MOST_COMPILATIONS = 256


@cache
def _compiled() -> Callable[..., Tensor]:
    return torch.compile(flex_attention, dynamic=False, fullgraph=True)


def block_mask(plan: Plan, pattern: Pattern, tile_sets: Sequence[Tiles], settings: Settings) -> BlockMask:
    """The mask of a batch's local queries, padded to whole blocks. The tiles say which blocks hold anything."""
    blocks = -(-plan.width // BLOCK)
    occupied = torch.zeros(plan.batch + 1, blocks, blocks, dtype=torch.int32, device=plan.real.device)
    for tiles in tile_sets:
        for group in tiles.split(256):
            query, key = group.queries[:, :, None], group.keys[:, None, :]
            occupied[query // plan.width, query % plan.width // BLOCK, key % plan.width // BLOCK] = 1
    occupied = occupied[:-1, None]
    order = occupied.argsort(dim=-1, descending=True, stable=True)

    real, is_global = (functional.pad(flags, (0, -plan.width % BLOCK)) for flags in (plan.real, plan.is_global))
    start, length, short = plan.start, plan.length, plan.count <= settings.dense_up_to

    def allows(row: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        near = pattern.allows(query - start[row], key - start[row], length[row])
        seen = (near | is_global[row, key] | short[row]) & real[row, key] & real[row, query]
        return seen & (key <= query) if settings.causal else seen

    return BlockMask.from_kv_blocks(occupied.sum(-1).int(), order.int(), BLOCK_SIZE=BLOCK, mask_mod=allows)


def attend_flex(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    plan: Plan,
    pattern: Pattern,
    tile_sets: Sequence[Tiles],
    settings: Settings,
    scale: float,
) -> Tensor:
    """Takes and returns what `attend_tiles` does."""
    padding = (0, 0, 0, -plan.width % BLOCK)
    query, key, value = (
        functional.pad(tokens.unflatten(0, (plan.batch, -1)).transpose(1, 2), padding).contiguous()
        for tokens in (query, key, value)
    )
    score_mod = None
    if settings.attention == "bigbird" and settings.random_blocks and settings.random_bias:
        is_global = functional.pad(plan.is_global, padding[2:])
        start, length, long = plan.start, plan.length, plan.count > settings.dense_up_to

        def score_mod(score: Tensor, row: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            drawn = pattern.is_random(query - start[row], key - start[row], length[row])
            assert drawn is not None
            return torch.where(drawn & long[row] & ~is_global[row, key], score + settings.random_bias, score)

    mask = block_mask(plan, pattern, tile_sets, settings)
    with torch._dynamo.config.patch(recompile_limit=MOST_COMPILATIONS):
        output = _compiled()(query, key, value, score_mod=score_mod, block_mask=mask, scale=scale)
    return functional.pad(output[:, :, : plan.width].transpose(1, 2).flatten(0, 1), (0, 0, 0, 0, 0, 1))
