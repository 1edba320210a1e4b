"""The plan's tiles, rearranged for a fused kernel: pairs of a block of queries and a block of keys.

Tiles repeat a key wherever it is seen. Here each key belongs to one block, so that one program can sum its gradient,
without atomic additions. A block is a list of token indices: the kernel reads the tokens where they lie.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from ...modeling.attention.layout import Layout
from ...modeling.attention.plan import Tiles, tile_positions

WORD_BITS = 32
MASK_ELEMENTS_AT_ONCE = 2**25  # Each takes a dozen bytes on its way to becoming a bit.


@dataclass(frozen=True)
class Pairs:
    """The pairs of blocks, sorted by the blocks of one side, queries or keys. An index past the last token is a gap."""

    blocks: Tensor  # (blocks, size): the tokens of this side.
    starts: Tensor  # (blocks + 1,): each block's first pair.
    partners: Tensor  # (pairs, size): the tokens of the other side.
    allowed: Tensor  # (pairs, size, words): for each query of the pair, one bit for each key.
    is_random: Tensor | None  # Like `allowed`.


@dataclass(frozen=True)
class BlockTable:
    by_query: Pairs
    by_key: Pairs


def key_blocks(layout: Layout, size: int, stride: int) -> Tensor:
    """Every real token in one block, as an index into the flattened batch: (blocks, size).

    Local tokens are grouped as the plan groups queries. Global tokens have blocks of their own, since all see them.
    """
    columns = tile_positions(layout, size, stride).flatten() + layout.start[:, None]
    is_local = functional.pad(layout.real & ~layout.is_global, (0, 1))
    local_columns = torch.where(is_local.gather(1, columns.clamp(max=layout.width)), columns, -1)
    global_columns = functional.pad(layout.global_columns, (0, -layout.global_columns.shape[1] % size), value=-1)
    columns = torch.cat([global_columns, local_columns], dim=1)
    first_tokens = torch.arange(layout.batch, device=columns.device)[:, None] * layout.width
    return torch.where(columns >= 0, first_tokens + columns, layout.batch * layout.width).view(-1, size)


def block_table(layout: Layout, tile_sets: Sequence[Tiles], keys: Tensor, query_gap: int | None = None) -> BlockTable:
    """The connections of some tiles, in the layout's packed tokens.

    Args:
        layout: The tiles' layout.
        tile_sets: At least one.
        keys: From `key_blocks`.
        query_gap: If the tiles' queries are indices into a tensor of their own, and not into the batch: its length.
    """
    key_block_count, size = keys.shape
    token_count = layout.batch * layout.width
    slots = torch.arange(keys.numel(), device=keys.device)
    slot_of_token = keys.new_zeros(token_count + 1).scatter_(0, keys.flatten(), slots)

    gap = token_count if query_gap is None else query_gap
    tile_sets = [_with_query_blocks(tiles, size, gap) for tiles in tile_sets]
    queries = torch.cat([tiles.queries for tiles in tile_sets])

    # A pair is numbered query block * key blocks + key block. Keys that no query sees go to a last, spare pair.
    spare_pair = len(queries) * key_block_count
    pair_numbers = []
    first_block = 0
    for tiles in tile_sets:
        query_block = torch.arange(first_block, first_block + len(tiles.keys), device=keys.device)[:, None]
        numbers = query_block * key_block_count + slot_of_token[tiles.keys] // size
        pair_numbers.append(torch.where(tiles.allowed.any(1), numbers, spare_pair))
        first_block += len(tiles.keys)
    every_number = [numbers.flatten() for numbers in pair_numbers]
    pairs = torch.cat([*every_number, keys.new_full((1,), spare_pair)]).unique()

    shape = (len(pairs), size, math.ceil(size / WORD_BITS))
    allowed = keys.new_zeros(shape, dtype=torch.int32)
    has_random = any(tiles.is_random is not None for tiles in tile_sets)
    is_random = torch.zeros_like(allowed) if has_random else None
    for tiles, numbers in zip(tile_sets, pair_numbers, strict=True):
        pair = torch.searchsorted(pairs, numbers)
        bit = slot_of_token[tiles.keys] % size
        allowed |= _as_bits(tiles.allowed, pair, bit, shape)
        if is_random is not None and tiles.is_random is not None:
            is_random |= _as_bits(tiles.is_random & tiles.allowed, pair, bit, shape)

    if query_gap is None:
        queries = layout.packed_index(queries)
    keys = layout.packed_index(keys)
    query_block = pairs[:-1] // key_block_count
    key_block = pairs[:-1] % key_block_count
    return BlockTable(
        by_query=_sorted_pairs(queries, query_block, keys, key_block, allowed, is_random),
        by_key=_sorted_pairs(keys, key_block, queries, query_block, allowed, is_random),
    )


def _with_query_blocks(tiles: Tiles, size: int, gap: int) -> Tiles:
    """The same connections in tiles of exactly `size` queries, in which a gap sees nothing unless it shares a mask."""
    spare_rows = -tiles.queries.shape[1] % size
    queries = functional.pad(tiles.queries, (0, spare_rows), value=gap)
    count = queries.shape[1] // size
    queries = queries.view(-1, size)
    is_query = queries < gap

    def repeated(tensor: Tensor) -> Tensor:
        return tensor[:, None].expand(-1, count, *tensor.shape[1:]).flatten(0, 1)

    def by_block(mask: Tensor) -> Tensor:
        if mask.shape[1] == 1:
            return repeated(mask) & is_query.any(1)[:, None, None]
        return functional.pad(mask, (0, 0, 0, spare_rows)).view(len(queries), size, -1) & is_query[..., None]

    is_random = None if tiles.is_random is None else by_block(tiles.is_random)
    return Tiles(queries, repeated(tiles.keys), by_block(tiles.allowed), is_random)


def _as_bits(mask: Tensor, pair: Tensor, bit: Tensor, shape: tuple[int, int, int]) -> Tensor:
    """A (tiles, Q or 1, K) mask as (pairs, Q or 1, words). `pair` and `bit` say where each key goes: (tiles, K)."""
    pair_count, _, words = shape
    rows = mask.shape[1]
    bits = pair.new_zeros(pair_count * words, rows, dtype=torch.int32)
    word = pair * words + bit // WORD_BITS
    shift = (bit % WORD_BITS).int()
    step = max(1, MASK_ELEMENTS_AT_ONCE // mask[0].numel())
    for first in range(0, len(mask), step):
        tiles = slice(first, first + step)
        values = mask[tiles].transpose(1, 2).int() << shift[tiles, :, None]
        bits.index_add_(0, word[tiles].flatten(), values.reshape(-1, rows))
    return bits.view(pair_count, words, rows).transpose(1, 2)


def _sorted_pairs(
    blocks: Tensor, block: Tensor, partners: Tensor, partner: Tensor, allowed: Tensor, is_random: Tensor | None
) -> Pairs:
    """`block` and `partner` hold, for each pair, an index into `blocks` and one into `partners`."""
    block, order = block.sort(stable=True)
    starts = torch.searchsorted(block, torch.arange(len(blocks) + 1, device=block.device), out_int32=True)
    is_random = None if is_random is None else is_random[order]
    return Pairs(blocks.int(), starts, partners.int()[partner[order]], allowed[order], is_random)
