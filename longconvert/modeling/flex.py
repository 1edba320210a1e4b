"""The FlexAttention back end. Its mask is a table filled from the tiles, so one compiled kernel serves all patterns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention.flex_attention import BlockMask, flex_attention
from transformers.utils import logging

from .backend import AttentionInputs
from .layout import Tiles
from .tiled import HeadGroup, TiledBackend

logger = logging.get_logger("transformers.longconvert")

BLOCK = 128
SMALLEST_HEAD = 16
MOST_KEY_BLOCKS = 64  # For the average block of queries. Scattered keys would make the table tokens x tokens.
HIDDEN, SEEN, RANDOM = range(3)
# Sizes are rounded up to powers of two, so few of these are ever used.
MOST_COMPILATIONS = 256


@dataclass(frozen=True)
class BlockTable:
    """Which connections exist, for each pair of a query block and a key block that has any."""

    slots: Tensor  # (blocks, blocks): the pair's place in `entries`, or 0, which is empty.
    entries: Tensor  # (places, BLOCK, BLOCK) of HIDDEN, SEEN or RANDOM.
    key_counts: Tensor  # (1, 1, blocks)
    key_blocks: Tensor  # (1, 1, blocks, blocks), those in use first.


def _power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


def block_table(tile_sets: Sequence[Tiles], tokens: int, device: torch.device) -> BlockTable | None:
    """None where the connections are too scattered for blocks."""
    blocks = _power_of_two(-(-tokens // BLOCK))
    parts = [part for tiles in tile_sets for part in tiles.split(256)]
    occupied = torch.zeros(blocks, blocks, dtype=torch.bool, device=device)
    for tiles in parts:
        query, key, _ = _connections(tiles, tokens)
        occupied[query // BLOCK, key // BLOCK] = True
    pairs = int(occupied.sum())
    if pairs > MOST_KEY_BLOCKS * blocks:
        return None
    slots = (occupied.flatten().cumsum(0).view_as(occupied) * occupied).int()
    entries = torch.zeros(_power_of_two(max(pairs + 1, 16 * blocks)), BLOCK, BLOCK, dtype=torch.int8, device=device)
    for tiles in parts:
        query, key, kind = _connections(tiles, tokens)
        entries[slots[query // BLOCK, key // BLOCK], query % BLOCK, key % BLOCK] = kind
    order = occupied.int().argsort(dim=-1, descending=True, stable=True)
    return BlockTable(slots, entries, occupied.sum(-1).int()[None, None], order.int()[None, None])


def _connections(tiles: Tiles, tokens: int) -> tuple[Tensor, Tensor, Tensor]:
    """The query, the key and the kind of each connection."""
    allowed = tiles.allowed & (tiles.queries < tokens)[..., None]
    tile, query, key = allowed.nonzero(as_tuple=True)
    drawn = torch.zeros_like(tile) if tiles.is_random is None else tiles.is_random.expand_as(allowed)[tile, query, key]
    return tiles.queries[tile, query], tiles.keys[tile, key], (SEEN + drawn).to(torch.int8)


@cache
def _compiled() -> Callable[..., Tensor]:
    return torch.compile(flex_attention, dynamic=False, fullgraph=True)


class FlexBackend(TiledBackend):
    def attend_group(self, inputs: AttentionInputs, group: HeadGroup) -> Tensor:
        layout, kernel, query = inputs.layout, inputs.kernel, group.projected[0]
        if layout.past or layout.exporting:
            return super().attend_group(inputs, group)
        table = None
        if not (kernel.dropout or kernel.relative or (torch.is_grad_enabled() and query.device.type == "cpu")):
            table = block_table(group.tile_sets, len(query), query.device)
        if table is None:
            logger.warning_once(
                "The FlexAttention back end has no attention dropout, no relative bias, no gradients on a CPU and no "
                "pattern of widely scattered keys; this call uses SDPA."
            )
            return super().attend_group(inputs, group)
        return _attend(table, group)


def _attend(table: BlockTable, group: HeadGroup) -> Tensor:
    tokens, _, head_size = group.projected[0].shape
    slots, entries, bias = table.slots, table.entries, group.kernel.random_bias
    padding = (0, max(0, SMALLEST_HEAD - head_size), 0, len(slots) * BLOCK - tokens)
    query, key, value = (functional.pad(part.transpose(0, 1), padding)[None].contiguous() for part in group.projected)

    def kind(query: Tensor, key: Tensor) -> Tensor:
        return entries[slots[query // BLOCK, key // BLOCK], query % BLOCK, key % BLOCK]

    def allows(sequence: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return kind(query, key) != HIDDEN

    def weakened(score: Tensor, sequence: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return torch.where(kind(query, key) == RANDOM, score + bias, score)

    mask = BlockMask.from_kv_blocks(table.key_counts, table.key_blocks, BLOCK_SIZE=BLOCK, mask_mod=allows)
    score_mod = weakened if any(tiles.is_random is not None for tiles in group.tile_sets) else None
    with torch._dynamo.config.patch(recompile_limit=MOST_COMPILATIONS):
        output = _compiled()(query, key, value, score_mod=score_mod, block_mask=mask, scale=group.kernel.scale)
    return functional.pad(output[0, :, :tokens, :head_size].transpose(0, 1), (0, 0, 0, 0, 0, 1))
