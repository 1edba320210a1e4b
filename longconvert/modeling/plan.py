"""Plans attention: cuts a batch into tiles that together hold every connection of a pattern."""

from collections import defaultdict

import torch
from torch import Tensor

from .layout import Layout, Tiles, first_true
from .patterns import NO_KEY, Pattern, largest


def local_tiles(layout: Layout, pattern: Pattern, size: int) -> list[Tiles]:
    """The tiles of all local queries. Layers with equal patterns share them."""
    return short_tiles(layout) + layout.keep((pattern, size), lambda: _long_sequences(layout, pattern, size))


def plan_layers(layout: Layout, patterns: list[tuple[int, Pattern]], size: int) -> None:
    """Make the tiles of some layers' patterns ahead, since that reads from the device and a layer should not.

    Patterns that differ only in their random blocks are planned together, where their masks are small.
    """
    alike: dict[Pattern, dict[Pattern, int]] = defaultdict(dict)
    for layer, pattern in patterns:
        alike[pattern.in_layer(0)][pattern] = layer
    for common, layers in alike.items():
        if len(layers) > 1 and _has_one_mask_a_tile(layout, common, size):
            for tiles in _long_sequences(layout, common, size, list(layers.values())):
                for pattern, own in zip(layers, tiles.in_equal_parts(len(layers)), strict=True):
                    layout.kept[pattern, size] = [own]
        for pattern in layers:
            local_tiles(layout, pattern, size)


def short_tiles(layout: Layout) -> list[Tiles]:
    return layout.keep("short", lambda: _short_sequences(layout))


def global_tile(layout: Layout) -> Tiles:
    return layout.keep("global", lambda: whole_sequence_tile(layout, layout.global_columns))


def whole_sequence_tile(layout: Layout, columns: Tensor) -> Tiles:
    """One tile for each sequence, of the queries in some columns and all its tokens."""
    sequences, keys = _arange(layout, layout.batch)[:, None], _arange(layout, layout.width)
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
    if not (layout.exporting or any(0 < own.tokens <= layout.settings.dense_up_to for own in layout.extents)):
        return []
    sequences = _arange(layout, layout.batch)
    sequences = (sequences if layout.exporting else sequences[short])[:, None]
    columns = first_true(layout.real & short[:, None], largest(layout.count * short))[sequences[:, 0]]
    present, columns = columns >= 0, columns.clamp(min=0)
    wanted = present & ~layout.is_global[sequences, columns]
    allowed = (present | ~short[sequences])[:, None]
    return [Tiles(_query_index(layout, sequences, columns, wanted), sequences * layout.width + columns, allowed)]


def _has_one_mask_a_tile(layout: Layout, pattern: Pattern, size: int) -> bool:
    return pattern.block % size == 0 and not layout.settings.causal


def _long_sequences(layout: Layout, pattern: Pattern, size: int, layers: list[int] | None = None) -> list[Tiles]:
    """With `layers`, the tiles of each of them in turn, as one set."""
    settings = layout.settings
    if not (layout.exporting or any(extent.tokens > settings.dense_up_to for extent in layout.extents)):
        return []
    queries = _query_positions(layout, size, pattern.stride) + (layout.past - layout.start).clamp(min=0)[:, None, None]
    sequences = _arange(layout, layout.batch)[:, None].expand(-1, queries.shape[1]).flatten()
    queries, long = queries.flatten(0, 1), layout.count > settings.dense_up_to
    wanted = _at(layout, layout.real & ~layout.is_global & long[:, None], sequences, queries)
    if not layout.exporting:
        needed = wanted.any(1).nonzero()[:, 0]
        if not len(needed):
            return []
        sequences, queries, wanted = sequences[needed], queries[needed], wanted[needed]
    if layers:
        layer = torch.tensor(layers, device=queries.device)[:, None].expand(-1, queries.shape[0]).reshape(-1, 1)
        sequences, queries, wanted = (torch.cat([own] * len(layers)) for own in (sequences, queries, wanted))
        pattern = pattern.in_layer(layer)

    start, length = layout.start[sequences][:, None], layout.length[sequences][:, None]
    global_keys = layout.global_columns[sequences] - start
    keys = torch.cat([pattern.candidates(queries, length, pattern.stride), global_keys], dim=-1)
    usable = _at(layout, layout.real, sequences, keys)
    keys = _distinct(layout, keys, usable & (keys <= queries[:, -1:]) if settings.causal else usable)

    pattern = pattern.in_layer(layer[..., None]) if layers else pattern
    one_mask = _has_one_mask_a_tile(layout, pattern, size)
    query, key, length = queries[:, : 1 if one_mask else None, None], keys[:, None, :], length[..., None]
    is_global = _at(layout, layout.is_global, sequences, keys)[:, None]
    allowed = (pattern.allows(query, key, length) | is_global) & (key >= 0)
    if settings.causal:
        allowed = allowed & (key <= query)
    is_random = pattern.is_random(query, key, length) if settings.random_bias else None
    sequences = sequences[:, None]
    tiles = Tiles(
        queries=_query_index(layout, sequences, queries + start, wanted),
        keys=sequences * layout.width + (keys + start).clamp(0, layout.width - 1),
        allowed=allowed | ~(wanted.any(1, keepdim=True) if one_mask else wanted)[..., None],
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
