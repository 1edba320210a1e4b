"""Plans all layers in the first, since planning reads from the device and later layers should not wait for that."""

from dataclasses import replace

import torch
from torch import Tensor

from ..modeling.attention.backend import AttentionInputs
from ..modeling.attention.layout import Layout
from ..modeling.attention.patterns import Pattern, RandomBlocks, Union, layer_patterns
from ..modeling.attention.plan import (
    QueryTiles,
    has_one_mask_a_tile,
    key_tiles,
    masked_tiles,
    query_tiles,
    short_sequence_tiles,
)


def patterns_to_plan(inputs: AttentionInputs) -> list[Pattern]:
    """The patterns of all layers, the first time that a layout is seen, and later none.

    Those that differ only in their random blocks are planned here, together, where their masks are small.
    """
    layout = inputs.layout
    if layout.exporting or ("planned", inputs.tile_size) in layout.cache:
        return []
    layout.cache["planned", inputs.tile_size] = True

    layer_of: dict[Pattern, int] = {}
    for layer in inputs.layers:
        layer_of |= dict.fromkeys(layer_patterns(layout.settings, layer, inputs.heads), layer)
    common, *others = {_in_layer(pattern, 0) for pattern in layer_of}
    if len(layer_of) > 1 and not others and has_one_mask_a_tile(layout, common, inputs.tile_size):
        _plan_together(layout, common, inputs.tile_size, layer_of)
    return list(layer_of)


def _plan_together(layout: Layout, common: Pattern, size: int, layer_of: dict[Pattern, int]) -> None:
    """Plan one set of tiles that holds each layer's in turn, and hand each layer its share."""
    one_layer = query_tiles(layout, size, common.stride)
    if one_layer is None:
        return
    count = one_layer.sequences.shape[0]
    queries = QueryTiles(*(torch.cat([part] * len(layer_of)) for part in one_layer))
    layers = torch.tensor(list(layer_of.values()), device=layout.mask.device)[:, None].expand(-1, count).reshape(-1, 1)
    keys = key_tiles(layout, _in_layer(common, layers), queries)
    tiles = masked_tiles(layout, _in_layer(common, layers[..., None]), size, queries, keys)
    for pattern, share in zip(layer_of, tiles.split(count), strict=True):
        layout.cache[pattern, size] = [*short_sequence_tiles(layout), share]


def _in_layer(pattern: Pattern, layer: int | Tensor) -> Pattern:
    """The same pattern with another layer's random blocks."""
    if isinstance(pattern, Union) and isinstance(pattern.second, RandomBlocks):
        return Union(pattern.first, replace(pattern.second, layer=layer))
    return pattern
