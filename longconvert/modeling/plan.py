"""Plans attention: cuts a batch into tiles that together hold every connection of a pattern."""

import torch
from torch import Tensor

from .layout import Layout, Tiles, first_true
from .patterns import NO_KEY, Pattern, largest


def local_tiles(layout: Layout, patterns: list[Pattern], size: int) -> list[list[Tiles]]:
    """For each pattern, the tiles of all local queries. Consecutive layers with equal patterns share them."""
    layout.plan = {
        pattern: layout.plan.get(pattern) or _short_sequences(layout) + _long_sequences(layout, pattern, size)
        for pattern in patterns
    }
    return list(layout.plan.values())


def global_tile(layout: Layout) -> Tiles:
    """One tile for each sequence, of its global queries and all its tokens."""
    sequences = _arange(layout, layout.batch)[:, None]
    columns, keys = layout.global_columns, _arange(layout, layout.width)
    wanted = columns >= layout.past
    allowed = (layout.real | (layout.count == 0)[:, None])[:, None]
    if layout.settings.causal:
        allowed = allowed & ((keys <= columns[..., None]) | ~wanted[..., None])
    return Tiles(_query_index(layout, sequences, columns, wanted), sequences * layout.width + keys, allowed)


def _short_sequences(layout: Layout) -> list[Tiles]:
    """One tile for each sequence that gets full attention."""
    if not layout.settings.dense_up_to:
        return []
    short = (layout.count > 0) & (layout.count <= layout.settings.dense_up_to)
    if not (layout.exporting or short.any()):
        return []
    sequences = _arange(layout, layout.batch)
    sequences = (sequences if layout.exporting else sequences[short])[:, None]
    columns = first_true(layout.real & short[:, None], largest(layout.count * short))[sequences[:, 0]]
    present, columns = columns >= 0, columns.clamp(min=0)
    wanted = present & ~layout.is_global[sequences, columns]
    allowed = (present | ~short[sequences])[:, None]
    return [Tiles(_query_index(layout, sequences, columns, wanted), sequences * layout.width + columns, allowed)]


def _long_sequences(layout: Layout, pattern: Pattern, size: int) -> list[Tiles]:
    settings = layout.settings
    long = layout.count > settings.dense_up_to
    if not (layout.exporting or long.any()):
        return []
    start, length = layout.start[:, None, None], layout.length[:, None, None]
    queries = _query_positions(layout, size, pattern.stride) + (layout.past - start).clamp(min=0)  # (batch, tiles, Q)
    global_keys = (layout.global_columns[:, None] - start).expand(-1, queries.shape[1], -1)
    keys = torch.cat([pattern.candidates(queries, length, pattern.stride), global_keys], dim=-1)

    sequences = _arange(layout, layout.batch)[:, None].expand(-1, queries.shape[1]).flatten()
    queries, keys = queries.flatten(0, 1), keys.flatten(0, 1)
    wanted = _at(layout, layout.real & ~layout.is_global & long[:, None], sequences, queries)
    if not layout.exporting:
        needed = wanted.any(1)
        if not needed.any():
            return []
        sequences, queries, keys, wanted = sequences[needed], queries[needed], keys[needed], wanted[needed]
    usable = _at(layout, layout.real, sequences, keys)
    keys = _distinct(layout, keys, usable & (keys <= queries[:, -1:]) if settings.causal else usable)

    query, key, length = queries[:, :, None], keys[:, None, :], layout.length[sequences][:, None, None]
    is_global = _at(layout, layout.is_global, sequences, keys)[:, None]
    allowed = (pattern.allows(query, key, length) | is_global) & (key >= 0)
    if settings.causal:
        allowed = allowed & (key <= query)
    is_random = pattern.is_random(query, key, length) if settings.random_bias else None
    sequences, start = sequences[:, None], layout.start[sequences][:, None]
    tiles = Tiles(
        queries=_query_index(layout, sequences, queries + start, wanted),
        keys=sequences * layout.width + (keys + start).clamp(0, layout.width - 1),
        allowed=allowed | ~wanted[..., None],
        is_random=None if is_random is None else is_random & ~is_global,
    )
    return [tiles]


def _query_positions(layout: Layout, size: int, stride: int) -> Tensor:
    """Positions from 0 in tiles of `size`, each holding queries that are `stride` apart: (tiles, size)."""
    count = layout.width - layout.past
    if not layout.exporting:
        size = min(size, -(-count // stride))
    longest = layout.length.clamp(max=count) if layout.past else layout.length
    runs = largest((longest + size * stride - 1) // (size * stride))
    tile = _arange(layout, runs * stride)[:, None]
    return tile // stride * (size * stride) + tile % stride + _arange(layout, size) * stride


def _distinct(layout: Layout, keys: Tensor, usable: Tensor) -> Tensor:
    """Each tile's usable keys, once each; NO_KEY fills the rest."""
    keys = torch.where(usable, keys, NO_KEY).sort(descending=True).values
    repeated = torch.cat([torch.zeros_like(usable[:, :1]), keys[:, 1:] == keys[:, :-1]], dim=1)
    keys = torch.where(repeated, NO_KEY, keys)
    if layout.exporting:
        return keys
    return keys.sort().values[:, -largest((keys >= 0).sum(1)) :]


def _at(layout: Layout, flags: Tensor, sequences: Tensor, positions: Tensor) -> Tensor:
    """A (batch, tokens) flag at each tile's positions; false outside the sequence."""
    columns = positions + layout.start[sequences][:, None]
    inside = (positions >= 0) & (columns < layout.width)
    return flags[sequences[:, None], torch.where(inside, columns, 0)] & inside


def _query_index(layout: Layout, sequences: Tensor, columns: Tensor, wanted: Tensor) -> Tensor:
    count = layout.width - layout.past
    return torch.where(wanted, sequences * count + columns - layout.past, layout.batch * count)


def _arange(layout: Layout, count: int) -> Tensor:
    return torch.arange(count, device=layout.real.device)
