"""Plans attention: cuts a batch into tiles that together hold every connection of a pattern."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .layout import Layout, first_true
from .patterns import NO_KEY, Pattern, largest, layer_patterns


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


def local_tiles(layout: Layout, pattern: Pattern, size: int) -> list[Tiles]:
    """The tiles of all local queries, `size` to a tile in long sequences. Layers with equal patterns share them."""
    short = layout.cached("short tiles", lambda: _short_sequence_tiles(layout))
    long = layout.cached((pattern, size), lambda: _long_sequence_tiles(layout, pattern, size))
    return short + long


def plan_layers(
    layout: Layout, layers: Sequence[int], heads: int, size: int, needs_tiles: Callable[[Pattern], bool]
) -> None:
    """Make the tiles of all layers at once, since that reads from the device and later layers should not wait for it.

    Patterns that differ only in their random blocks are planned together, where their masks are small.
    """
    similar: dict[Pattern, dict[Pattern, int]] = defaultdict(dict)
    for layer in layers:
        for pattern in layer_patterns(layout.settings, layer, heads):
            if needs_tiles(pattern):
                similar[pattern.in_layer(0)][pattern] = layer

    for common, layer_of in similar.items():
        if len(layer_of) > 1 and _has_one_mask_a_tile(layout, common, size):
            for tiles in _long_sequence_tiles(layout, common, size, list(layer_of.values())):
                by_layer = tiles.split(len(tiles.keys) // len(layer_of))
                for pattern, layer_tiles in zip(layer_of, by_layer, strict=True):
                    layout.store((pattern, size), [layer_tiles])
        for pattern in layer_of:
            local_tiles(layout, pattern, size)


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


def tile_positions(layout: Layout, size: int, stride: int) -> Tensor:
    """Positions from 0 in tiles of `size`, each holding positions that are `stride` apart: (tiles, size)."""
    longest = layout.length.clamp(max=layout.width - layout.past) if layout.past else layout.length
    span = size * stride
    runs = largest((longest + span - 1) // span)
    tile = _arange(layout, runs * stride)[:, None]
    return tile // stride * span + tile % stride + _arange(layout, size) * stride


def _short_sequence_tiles(layout: Layout) -> list[Tiles]:
    """One tile for each sequence that gets full attention."""
    limit = layout.settings.dense_up_to
    if not limit:
        return []
    if not layout.exporting and not any(0 < extent.tokens <= limit for extent in layout.extents):
        return []
    is_short = (layout.count > 0) & (layout.count <= limit)
    sequences = _arange(layout, layout.batch)
    if not layout.exporting:
        sequences = sequences[is_short]
    columns = first_true(layout.real & is_short[:, None], largest(layout.count * is_short))[sequences]
    present = columns >= 0
    columns = columns.clamp(min=0)
    sequences = sequences[:, None]
    wanted = present & ~layout.is_global[sequences, columns]
    allowed = (present | ~is_short[sequences])[:, None]
    return [Tiles(_query_index(layout, sequences, columns, wanted), sequences * layout.width + columns, allowed)]


def _has_one_mask_a_tile(layout: Layout, pattern: Pattern, size: int) -> bool:
    return pattern.block % size == 0 and not layout.settings.causal


def _long_sequence_tiles(layout: Layout, pattern: Pattern, size: int, layers: list[int] | None = None) -> list[Tiles]:
    """The tiles of the sequences that follow the pattern. With `layers`, those of each layer in turn, as one set."""
    settings = layout.settings
    if not layout.exporting and not any(extent.tokens > settings.dense_up_to for extent in layout.extents):
        return []
    sequences, queries, wanted = _query_tiles(layout, size, pattern.stride)
    if not layout.exporting and not len(queries):
        return []
    if layers:
        layer = torch.tensor(layers, device=queries.device)[:, None].expand(-1, len(queries)).reshape(-1, 1)
        sequences = sequences.repeat(len(layers))
        queries = queries.repeat(len(layers), 1)
        wanted = wanted.repeat(len(layers), 1)
        pattern = pattern.in_layer(layer)
    keys = _key_tiles(layout, pattern, sequences, queries)

    # The masks are (tiles, Q or 1, K).
    if layers:
        pattern = pattern.in_layer(layer[..., None])
    one_mask = _has_one_mask_a_tile(layout, pattern, size)
    query = queries[:, :1, None] if one_mask else queries[:, :, None]
    key = keys[:, None, :]
    length = layout.length[sequences][:, None, None]
    is_global = _flags_at(layout, layout.is_global, sequences, keys)[:, None]
    allowed = (pattern.allows(query, key, length) | is_global) & (key >= 0)
    if settings.causal:
        allowed = allowed & (key <= query)
    is_random = pattern.is_random(query, key, length) if settings.random_bias else None
    row_is_wanted = wanted.any(1, keepdim=True) if one_mask else wanted

    start = layout.start[sequences][:, None]
    tiles = Tiles(
        queries=_query_index(layout, sequences[:, None], queries + start, wanted),
        keys=sequences[:, None] * layout.width + (keys + start).clamp(0, layout.width - 1),
        allowed=allowed | ~row_is_wanted[..., None],
        is_random=None if is_random is None else is_random & ~is_global,
    )
    return [tiles]


def _query_tiles(layout: Layout, size: int, stride: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each tile's sequence, its queries' positions, and which of those are local queries of a long sequence."""
    if not layout.exporting:
        size = min(size, -(-(layout.width - layout.past) // stride))
    first_query = (layout.past - layout.start).clamp(min=0)
    queries = tile_positions(layout, size, stride) + first_query[:, None, None]
    sequences = _arange(layout, layout.batch)[:, None].expand(-1, queries.shape[1]).flatten()
    queries = queries.flatten(0, 1)
    is_long = layout.count > layout.settings.dense_up_to
    wanted = _flags_at(layout, layout.real & ~layout.is_global & is_long[:, None], sequences, queries)
    if layout.exporting:
        return sequences, queries, wanted
    needed = wanted.any(1).nonzero()[:, 0]
    return sequences[needed], queries[needed], wanted[needed]


def _key_tiles(layout: Layout, pattern: Pattern, sequences: Tensor, queries: Tensor) -> Tensor:
    """The positions of the keys that each tile may see, once each; NO_KEY fills the rest."""
    length = layout.length[sequences][:, None]
    global_keys = layout.global_columns[sequences] - layout.start[sequences][:, None]
    keys = torch.cat([pattern.candidates(queries, length, pattern.stride), global_keys], dim=-1)
    usable = _flags_at(layout, layout.real, sequences, keys)
    if layout.settings.causal:
        usable = usable & (keys <= queries[:, -1:])

    keys = torch.where(usable, keys, NO_KEY).sort(descending=True).values
    repeated = torch.cat([torch.zeros_like(usable[:, :1]), keys[:, 1:] == keys[:, :-1]], dim=1)
    keys = torch.where(repeated, NO_KEY, keys)
    if layout.exporting:
        return keys
    most_keys = largest((keys >= 0).sum(1))
    return keys.sort().values[:, -most_keys:]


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
