"""The default back end: tiles on torch's scaled dot-product attention, at a cost linear in the length."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from .backend import AttentionInputs
from .kernel import Kernel, attend_tiles, gather, gather_queries, groups, scatter
from .layout import Tiles
from .linear import linear_attention, linear_weights
from .patterns import Pattern, layer_patterns
from .plan import global_tile, local_tiles
from .projections import KEY, VALUE


@dataclass(frozen=True)
class HeadGroup:
    """The heads of a layer that follow one pattern."""

    heads: list[int]
    pattern: Pattern
    tile_sets: list[Tiles]
    projected: tuple[Tensor, ...]  # Their query, key and value.
    kernel: Kernel


class TiledBackend:
    def attend(self, inputs: AttentionInputs) -> Tensor:
        layout = inputs.layout
        if layout.settings.attention == "linear":
            query, key, value = map(layout.by_sequence, inputs.projections.local)
            return linear_attention(query, key, value, layout.real).transpose(1, 2).flatten(0, 1)
        output = self._local_queries(inputs)
        # Unused global projections still join the graph, since DistributedDataParallel waits for every gradient.
        if layout.has_globals or (inputs.projections.global_layers and inputs.may_learn):
            tile = global_tile(layout)
            scatter(output, tile, _global_queries(inputs, tile))
        return output[:-1]

    def attend_group(self, inputs: AttentionInputs, group: HeadGroup) -> Tensor:
        """The local queries of some heads, with a spare token at the end. Another back end may override just this."""
        query, key, value = group.projected
        return attend_tiles(query, key, value, group.tile_sets, group.kernel)

    def weights(self, inputs: AttentionInputs) -> Tensor:
        hidden, width = inputs.projections.hidden, inputs.layout.width
        weights = hidden.new_zeros(hidden.shape[0] * hidden.shape[1] + 1, width, inputs.heads)
        for heads, queries, keys, values in connections(inputs):
            index = (queries[:, None, :, None], keys[:, None, None, :] % width, heads[:, None, None])
            weights.index_put_(index, values.to(weights.dtype), accumulate=True)
        return weights[:-1].unflatten(0, hidden.shape[:2]).permute(0, 3, 1, 2)

    def _local_queries(self, inputs: AttentionInputs) -> Tensor:
        layout, settings = inputs.layout, inputs.layout.settings
        plain = not (layout.exporting or inputs.kernel.relative or settings.causal)
        plain = plain and inputs.kernel.is_fused(inputs.projections.hidden)
        if plain and (settings.attention == "full" or layout.width <= settings.dense_up_to):
            return _full_attention(inputs)
        outputs, order = [], []
        for group in _head_groups(inputs):
            order += group.heads
            outputs.append(self.attend_group(inputs, group))
        if len(outputs) == 1:
            return outputs[0]
        return torch.cat(outputs, dim=1)[:, [order.index(head) for head in range(inputs.heads)]]


def _full_attention(inputs: AttentionInputs) -> Tensor:
    """The shortcut for a batch in which every sequence gets full attention."""
    layout, kernel = inputs.layout, inputs.kernel
    query, key, value = map(layout.by_sequence, inputs.projections.local)
    allowed = (layout.real | (layout.count == 0)[:, None])[:, None, None] if layout.padded else None
    output = functional.scaled_dot_product_attention(query, key, value, allowed, kernel.dropout, scale=kernel.scale)
    output = output.transpose(1, 2) * layout.real[..., None, None] if layout.padded else output.transpose(1, 2)
    return functional.pad(output.flatten(0, 1), (0, 0, 0, 0, 0, 1))


def _head_groups(inputs: AttentionInputs) -> Iterator[HeadGroup]:
    kernel, projected = inputs.kernel, inputs.projections.local
    patterns = layer_patterns(inputs.layout.settings, inputs.layer, inputs.heads)
    tiles = local_tiles(inputs.layout, list(patterns), inputs.tile_size)
    for (pattern, heads), tile_sets in zip(patterns.items(), tiles, strict=True):
        if len(patterns) == 1:
            yield HeadGroup(heads, pattern, tile_sets, projected, kernel)
        else:
            own = kernel.with_tables([table[heads] for table in kernel.tables])
            yield HeadGroup(heads, pattern, tile_sets, tuple(tokens[:, heads] for tokens in projected), own)


def _global_queries(inputs: AttentionInputs, tile: Tiles) -> Tensor:
    """The outputs of the global tokens: (batch, heads, global tokens, head size)."""
    projections, layout, kernel = inputs.projections, inputs.layout, inputs.kernel
    query = projections.global_queries(tile)
    if _shares_local_states(inputs):
        keys, values = projections.local[KEY:]
    elif not (layout.exporting or kernel.relative) and projections.can_fold(query):
        return projections.attend_folded(query, tile, kernel)
    else:
        keys, values = projections.global_states(KEY), projections.global_states(VALUE)
    return kernel(query, layout.by_sequence(keys), layout.by_sequence(values), tile)


def _shares_local_states(inputs: AttentionInputs) -> bool:
    """Whether the global keys and values are the local ones. Until training they are, as a CPU can cheaply tell."""
    projections, layout = inputs.projections, inputs.layout
    if not projections.global_layers:
        return True
    if layout.exporting or inputs.may_learn or projections.hidden.device.type != "cpu":
        return False
    # On a short input, the weights to compare would be larger than the text.
    return layout.width > projections.hidden.shape[2] and projections.global_layers_are_clones()


def connections(inputs: AttentionInputs) -> Iterator[tuple[Tensor, Tensor, Tensor, Tensor]]:
    """The attention weights in pieces: heads, queries and keys as in `Tiles`, and (tiles, heads, Q, K) weights."""
    inputs = replace(inputs, kernel=replace(inputs.kernel, dropout=0.0))
    projections, layout = inputs.projections, inputs.layout
    every_head = torch.arange(inputs.heads, device=projections.hidden.device)
    if layout.settings.attention == "linear":
        query, key = map(layout.by_sequence, projections.local[:VALUE])
        index = torch.arange(layout.batch * layout.width, device=query.device).view(layout.batch, -1)
        for first in range(0, layout.width, 512):
            part = slice(first, first + 512)
            yield every_head, index[:, part], index, linear_weights(query, key, layout.real, part)
        return
    for group in _head_groups(inputs):
        query, key, _ = group.projected
        for tiles in groups(group.tile_sets, key):
            weights = group.kernel.probabilities(gather_queries(query, tiles), gather(key, tiles.keys), tiles)
            yield every_head[group.heads], tiles.queries, tiles.keys, weights
    tile = global_tile(layout)
    query, key = projections.global_queries(tile), layout.by_sequence(projections.global_states(KEY))
    yield every_head, tile.queries, tile.keys, inputs.kernel.probabilities(query, key, tile)
