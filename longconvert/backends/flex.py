"""The FlexAttention back end. Its mask is a table filled from the tiles, so one kernel serves all patterns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention.flex_attention import BlockMask, flex_attention
from transformers.utils import logging

from ..modeling.attention.backend import AttentionInputs, HeadGroup
from ..modeling.attention.layout import Layout
from ..modeling.attention.packing import PackedLayout
from ..modeling.attention.patterns import Pattern, layer_patterns
from ..modeling.attention.plan import Tiles, local_tiles
from ..modeling.attention.sdpa import is_dense
from .sdpa import FastSdpaBackend

logger = logging.get_logger("transformers.longconvert")

FLEX_BLOCK = 128
SMALLEST_HEAD = 16
MOST_KEY_BLOCKS = 64  # For the average block of queries. Scattered keys would make the table tokens x tokens.
HIDDEN, SEEN, RANDOM = range(3)
# Sizes are rounded up to powers of two, so few of these are ever used.
MOST_COMPILATIONS = 256


@dataclass(frozen=True)
class FlexTable:
    """Which connections exist, for each pair of a query block and a key block that has any."""

    slots: Tensor  # (blocks, blocks): the pair's place in `entries`, or 0, which is empty.
    entries: Tensor  # (places, FLEX_BLOCK, FLEX_BLOCK) of HIDDEN, SEEN or RANDOM.
    key_counts: Tensor  # (1, 1, blocks)
    key_blocks: Tensor  # (1, 1, blocks, blocks), those in use first.
    has_random: bool


def _power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _flex_table(tile_sets: Sequence[Tiles], tokens: int, device: torch.device) -> FlexTable | None:
    """None where the connections are too scattered for blocks."""
    blocks = _power_of_two(-(-tokens // FLEX_BLOCK))
    parts = [part for tiles in tile_sets for part in tiles.split(256)]
    occupied = torch.zeros(blocks, blocks, dtype=torch.bool, device=device)
    for tiles in parts:
        query, key, _ = _connections(tiles, tokens)
        occupied[query // FLEX_BLOCK, key // FLEX_BLOCK] = True
    pairs = int(occupied.sum())
    if pairs > MOST_KEY_BLOCKS * blocks:
        return None
    slots = (occupied.flatten().cumsum(0).view_as(occupied) * occupied).int()
    entries = torch.zeros(
        _power_of_two(max(pairs + 1, 16 * blocks)), FLEX_BLOCK, FLEX_BLOCK, dtype=torch.int8, device=device
    )
    for tiles in parts:
        query, key, kind = _connections(tiles, tokens)
        entries[slots[query // FLEX_BLOCK, key // FLEX_BLOCK], query % FLEX_BLOCK, key % FLEX_BLOCK] = kind
    order = occupied.int().argsort(dim=-1, descending=True, stable=True)
    has_random = any(tiles.is_random is not None for tiles in tile_sets)
    return FlexTable(slots, entries, occupied.sum(-1).int()[None, None], order.int()[None, None], has_random)


def _connections(tiles: Tiles, tokens: int) -> tuple[Tensor, Tensor, Tensor]:
    """The query, the key and the kind of each connection."""
    allowed = tiles.allowed & (tiles.queries < tokens)[..., None]
    tile, query, key = allowed.nonzero(as_tuple=True)
    drawn = torch.zeros_like(tile) if tiles.is_random is None else tiles.is_random.expand_as(allowed)[tile, query, key]
    return tiles.queries[tile, query], tiles.keys[tile, key], (SEEN + drawn).to(torch.int8)


@cache
def _compiled_flex_attention() -> Callable[..., Tensor]:
    return torch.compile(flex_attention, dynamic=False, fullgraph=True)


class FlexBackend(FastSdpaBackend):
    def serves(self, inputs: AttentionInputs) -> bool:
        layout = inputs.layout
        if layout.past or layout.exporting or is_dense(layout) or layout.settings.attention == "linear":
            return False
        needs_cpu_gradients = torch.is_grad_enabled() and layout.mask.is_cpu
        if not (inputs.kernel.dropout or inputs.kernel.relative or needs_cpu_gradients):
            layouts = [part.layout for part in layout.sub_batches] if isinstance(layout, PackedLayout) else [layout]
            patterns = layer_patterns(layout.settings, inputs.layer, inputs.heads)
            if all(_table_of(part, pattern, inputs.tile_size) for part in layouts for pattern in patterns):
                return True
        logger.warning_once(
            "The FlexAttention back end has no attention dropout, no relative bias, no gradients on a CPU and no "
            "pattern of widely scattered keys; this call uses SDPA."
        )
        return False

    def attend_group(self, inputs: AttentionInputs, group: HeadGroup) -> Tensor:
        table = _table_of(inputs.layout, group.pattern, inputs.tile_size)
        assert table is not None
        return _attend_flex(table, group)


def _table_of(layout: Layout, pattern: Pattern, tile_size: int) -> FlexTable | None:
    def make() -> FlexTable | None:
        return _flex_table(local_tiles(layout, pattern, tile_size), layout.mask.numel(), layout.mask.device)

    return layout.cached(("flex", pattern), make)


def _attend_flex(table: FlexTable, group: HeadGroup) -> Tensor:
    tokens, _, head_size = group.query.shape
    slots = table.slots
    entries = table.entries
    bias = group.kernel.random_bias
    padding = (0, max(0, SMALLEST_HEAD - head_size), 0, len(slots) * FLEX_BLOCK - tokens)
    query, key, value = (
        functional.pad(states.transpose(0, 1), padding)[None].contiguous()
        for states in (group.query, group.key, group.value)
    )

    def kind(query: Tensor, key: Tensor) -> Tensor:
        return entries[slots[query // FLEX_BLOCK, key // FLEX_BLOCK], query % FLEX_BLOCK, key % FLEX_BLOCK]

    def allows(sequence: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return kind(query, key) != HIDDEN

    def weakened(score: Tensor, sequence: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return torch.where(kind(query, key) == RANDOM, score + bias, score)

    mask = BlockMask.from_kv_blocks(table.key_counts, table.key_blocks, BLOCK_SIZE=FLEX_BLOCK, mask_mod=allows)
    score_mod = weakened if table.has_random else None
    with torch._dynamo.config.patch(recompile_limit=MOST_COMPILATIONS):
        output = _compiled_flex_attention()(
            query, key, value, score_mod=score_mod, block_mask=mask, scale=group.kernel.scale
        )
    return functional.pad(output[0, :, :tokens, :head_size].transpose(0, 1), (0, 0, 0, 0, 0, 1))
