"""Plans attention: cuts a batch into tiles that together hold every connection of a pattern."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from .layout import Layout, first_true
from .patterns import NO_KEY, Pattern, largest


@dataclass(frozen=True)
class Tiles:
    """Small dense attention problems: queries and the keys that they see, as indices into the flattened batch.

    A query slot that is not needed holds the index one past the last query. It sees some key, so that its softmax
    is finite, and its result is thrown away.
    """

    queries: Tensor  # (tiles, Q)
    keys: Tensor  # (tiles, K)
    allowed: Tensor  # (tiles, Q or 1, K)
    is_random: Tensor | None = None  # Like `allowed`.

    def select(self, index: slice | Tensor) -> "Tiles":
        is_random = None if self.is_random is None else self.is_random[index]
        return Tiles(self.queries[index], self.keys[index], self.allowed[index], is_random)

    def split(self, size: int) -> list["Tiles"]:
        return [self.select(slice(first, first + size)) for first in range(0, len(self.keys), size)]


class QueryTiles(NamedTuple):
    """The queries of long sequences, by their positions in the sequence."""

    sequences: Tensor  # (tiles,)
    positions: Tensor  # (tiles, Q)
    wanted: Tensor  # (tiles, Q): whether the slot holds a local query.


def local_tiles(layout: Layout, pattern: Pattern, size: int) -> list[Tiles]:
    """The tiles of all local queries, `size` to a tile in long sequences. Layers with equal patterns share them."""
    if (pattern, size) not in layout.cache:
        tile_sets = list(short_sequence_tiles(layout))
        queries = query_tiles(layout, size, pattern.stride)
        if queries is not None:
            tile_sets.append(masked_tiles(layout, pattern, size, queries, key_tiles(layout, pattern, queries)))
        layout.cache[pattern, size] = tile_sets
    return layout.cache[pattern, size]


def global_tiles(layout: Layout) -> Tiles:
    """One tile for each sequence, of its global tokens and all its tokens."""
    return layout.cached("global tiles", lambda: whole_sequence_tiles(layout, layout.global_columns))


def whole_sequence_tiles(layout: Layout, columns: Tensor) -> Tiles:
    """One tile for each sequence, of the queries in some columns and all its tokens."""
    sequences = _arange(layout, layout.batch)[:, None]
    keys = _arange(layout, layout.width)
    wanted = columns >= layout.past
    allowed = (layout.real | (layout.count == 0)[:, None])[:, None]
    if layout.settings.causal:
        allowed = allowed & ((keys <= columns[..., None]) | ~wanted[..., None])
    return Tiles(_query_index(layout, sequences, columns, wanted), sequences * layout.width + keys, allowed)


def short_sequence_tiles(layout: Layout) -> list[Tiles]:
    """One tile for each sequence that gets full attention."""
    if not layout.has_short:
        return []
    if "short tiles" not in layout.cache:
        is_short = (layout.count > 0) & ~layout.is_long
        sequences = layout.needed(is_short)
        columns = first_true(layout.real & is_short[:, None], largest(layout.count * is_short))[sequences]
        present = columns >= 0
        columns = columns.clamp(min=0)
        sequences = sequences[:, None]
        queries = _query_index(layout, sequences, columns, present & ~layout.is_global[sequences, columns])
        allowed = (present | ~is_short[sequences])[:, None]
        layout.cache["short tiles"] = [Tiles(queries, sequences * layout.width + columns, allowed)]
    return layout.cache["short tiles"]


def tile_positions(layout: Layout, size: int, stride: int) -> Tensor:
    """Positions from 0 in tiles of `size`, each holding positions that are `stride` apart: (tiles, size)."""
    longest = layout.length.clamp(max=layout.width - layout.past) if layout.past else layout.length
    span = size * stride
    runs = largest((longest + span - 1) // span)
    tile = _arange(layout, runs * stride)[:, None]
    return tile // stride * span + tile % stride + _arange(layout, size) * stride


def query_tiles(layout: Layout, size: int, stride: int) -> QueryTiles | None:
    """None if no long sequence has a local query."""
    if not layout.has_long:
        return None
    first_query = (layout.past - layout.start).clamp(min=0)
    positions = tile_positions(layout, layout.tile_size(size, stride), stride) + first_query[:, None, None]
    sequences = _arange(layout, layout.batch)[:, None].expand(-1, positions.shape[1]).flatten()
    positions = positions.flatten(0, 1)
    wanted = _flags_at(layout, layout.real & ~layout.is_global & layout.is_long[:, None], sequences, positions)
    needed = layout.needed(wanted.any(1))
    queries = QueryTiles(sequences[needed], positions[needed], wanted[needed])
    return queries if needed.numel() > 0 else None


def key_tiles(layout: Layout, pattern: Pattern, queries: QueryTiles) -> Tensor:
    """The positions of the keys that each tile may see, once each; NO_KEY fills the rest."""
    sequences, positions, _ = queries
    global_keys = layout.global_columns[sequences] - layout.start[sequences][:, None]
    keys = pattern.candidates(positions, layout.length[sequences][:, None], pattern.stride)
    keys = torch.cat([keys, global_keys], dim=-1)
    usable = _flags_at(layout, layout.real, sequences, keys)
    if layout.settings.causal:
        usable = usable & (keys <= positions[:, -1:])

    keys = torch.where(usable, keys, NO_KEY).sort(descending=True).values
    repeated = torch.cat([torch.zeros_like(usable[:, :1]), keys[:, 1:] == keys[:, :-1]], dim=1)
    return layout.compacted(torch.where(repeated, NO_KEY, keys))


def has_one_mask_a_tile(layout: Layout, pattern: Pattern, size: int) -> bool:
    return pattern.block % size == 0 and not layout.settings.causal


def masked_tiles(layout: Layout, pattern: Pattern, size: int, queries: QueryTiles, keys: Tensor) -> Tiles:
    """Say which of its tile's keys each query sees. The masks are (tiles, Q or 1, K)."""
    sequences, positions, wanted = queries
    one_mask = has_one_mask_a_tile(layout, pattern, size)
    query = positions[:, :1, None] if one_mask else positions[:, :, None]
    key = keys[:, None, :]
    length = layout.length[sequences][:, None, None]
    is_global = _flags_at(layout, layout.is_global, sequences, keys)[:, None]
    allowed = (pattern.allows(query, key, length) | is_global) & (key >= 0)
    if layout.settings.causal:
        allowed = allowed & (key <= query)
    is_random = pattern.is_random(query, key, length) if layout.settings.random_bias else None
    row_is_wanted = wanted.any(1, keepdim=True) if one_mask else wanted

    start = layout.start[sequences][:, None]
    return Tiles(
        queries=_query_index(layout, sequences[:, None], positions + start, wanted),
        keys=sequences[:, None] * layout.width + (keys + start).clamp(0, layout.width - 1),
        allowed=allowed | ~row_is_wanted[..., None],
        is_random=None if is_random is None else is_random & ~is_global,
    )


def _flags_at(layout: Layout, flags: Tensor, sequences: Tensor, positions: Tensor) -> Tensor:
    """A (batch, tokens) flag at each tile's positions; false outside the sequence."""
    columns = positions + layout.start[sequences][:, None]
    inside = (positions >= 0) & (columns < layout.width)
    return flags[sequences[:, None], torch.where(inside, columns, 0)] & inside


def _query_index(layout: Layout, sequences: Tensor, columns: Tensor, wanted: Tensor) -> Tensor:
    count = layout.width - layout.past
    return torch.where(wanted, sequences * count + columns - layout.past, layout.batch * count)


def _arange(layout: Layout, count: int) -> Tensor:
    return torch.arange(count, device=layout.real.device)
