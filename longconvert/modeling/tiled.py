"""The default back end: tiles on torch's scaled dot-product attention, at a cost linear in the length."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from .backend import AttentionInputs
from .band import attend_band, runs_band
from .kernel import Kernel, attend_tiles, gather, gather_queries, groups, scatter
from .layout import Layout, Tiles
from .linear import linear_attention, linear_weights
from .patterns import Pattern, Window, layer_patterns
from .plan import global_tile, local_tiles, plan_layers
from .projections import KEY, VALUE


@dataclass(frozen=True)
class HeadGroup:
    """The heads of a layer that follow one pattern."""

    heads: list[int]
    pattern: Pattern
    projected: tuple[Tensor, ...]  # Their query, key and value.
    kernel: Kernel
    layout: Layout
    tile_size: int

    @property
    def tile_sets(self) -> list[Tiles]:
        return local_tiles(self.layout, self.pattern, self.tile_size)


class TiledBackend:
    def plan(self, layout: Layout, layers: int, heads: int, tile_size: int) -> None:
        if layout.settings.attention == "linear" or _is_dense(layout):
            return
        patterns = [(layer, own) for layer in range(layers) for own in layer_patterns(layout.settings, layer, heads)]
        plan_layers(layout, [(layer, own) for layer, own in patterns if not runs_band(layout, own)], tile_size)

    def attend(self, inputs: AttentionInputs) -> Tensor:
        layout = inputs.layout
        if layout.settings.attention == "linear":
            query, key, value = map(layout.by_sequence, inputs.projections.local)
            window = layout.settings.linear_window // 2, inputs.kernel.scale
            return linear_attention(query, key, value, layout.real, *window).transpose(1, 2).flatten(0, 1)
        if _is_dense(layout) and not inputs.kernel.relative and inputs.kernel.is_fused(inputs.projections.hidden):
            output = _full_attention(inputs)
            if not inputs.projections.global_layers and not _is_sharpened(inputs):
                return output  # Global tokens have attended as all others did.
            output = functional.pad(output, (0, 0, 0, 0, 0, 1))
        else:
            output = self._local_queries(inputs)
        # Unused global projections still join the graph, since DistributedDataParallel waits for every gradient.
        if layout.has_globals or (inputs.projections.global_layers and inputs.may_learn):
            tile = global_tile(layout)
            as_local = _shares_local_states(inputs)
            scatter(output, tile, inputs.projections.attend_globally(layout, tile, inputs.kernel, as_local))
        return output[:-1]

    def attend_group(self, inputs: AttentionInputs, group: HeadGroup) -> Tensor:
        """The local queries of some heads, with a spare token at the end. Another back end may override just this."""
        query, key, value = group.projected
        pattern, kernel = group.pattern, group.kernel
        if (
            isinstance(pattern, Window)
            and runs_band(inputs.layout, pattern)
            and not (kernel.relative or kernel.dropout)
        ):
            return attend_band(query, key, value, inputs.layout, pattern.reach, kernel)
        return attend_tiles(query, key, value, group.tile_sets, kernel)

    def weights(self, inputs: AttentionInputs) -> Tensor:
        hidden, width = inputs.projections.hidden, inputs.layout.width
        weights = hidden.new_zeros(hidden.shape[0] * hidden.shape[1] + 1, width, inputs.heads)
        for heads, queries, keys, values in connections(inputs):
            index = (queries[:, None, :, None], keys[:, None, None, :] % width, heads[:, None, None])
            weights.index_put_(index, values.to(weights.dtype), accumulate=True)
        return weights[:-1].unflatten(0, hidden.shape[:2]).permute(0, 3, 1, 2)

    def _local_queries(self, inputs: AttentionInputs) -> Tensor:
        outputs, order = [], []
        for group in _head_groups(inputs):
            order += group.heads
            outputs.append(self.attend_group(inputs, group))
        if len(outputs) == 1:
            return outputs[0]
        return _pick(torch.cat(outputs, dim=1), [order.index(head) for head in range(inputs.heads)], dim=1)


def _pick(tensor: Tensor, heads: list[int], dim: int) -> Tensor:
    """Some heads. Indexing with the list would copy it to the device, and wait for that."""
    each = tensor.unbind(dim)
    return torch.stack([each[head] for head in heads], dim)


def _is_dense(layout: Layout) -> bool:
    """Whether every token of every sequence sees all of that sequence."""
    settings = layout.settings
    if layout.exporting or settings.causal:
        return False
    return settings.attention == "full" or layout.width <= settings.dense_up_to


def _is_sharpened(inputs: AttentionInputs) -> bool:
    return inputs.projections.sharpness != 1 and inputs.layout.width > inputs.layout.settings.dense_up_to


def _full_attention(inputs: AttentionInputs) -> Tensor:
    """The shortcut for a batch in which every sequence gets full attention."""
    layout, kernel = inputs.layout, inputs.kernel
    query, key, value = map(layout.by_sequence, inputs.projections.local)
    allowed = (layout.real | (layout.count == 0)[:, None])[:, None, None] if layout.padded else None
    output = functional.scaled_dot_product_attention(query, key, value, allowed, kernel.dropout, scale=kernel.scale)
    output = output.transpose(1, 2) * layout.real[..., None, None] if layout.padded else output.transpose(1, 2)
    return output.flatten(0, 1)


def _head_groups(inputs: AttentionInputs) -> Iterator[HeadGroup]:
    kernel, projected = inputs.kernel, inputs.projections.local
    patterns = layer_patterns(inputs.layout.settings, inputs.layer, inputs.heads)
    for pattern, heads in patterns.items():
        if len(patterns) > 1:
            kernel = inputs.kernel.with_tables([_pick(table, heads, dim=0) for table in inputs.kernel.tables])
            projected = tuple(_pick(tokens, heads, dim=1) for tokens in inputs.projections.local)
        yield HeadGroup(heads, pattern, projected, kernel, inputs.layout, inputs.tile_size)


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
        window = layout.settings.linear_window // 2, inputs.kernel.scale
        for first in range(0, layout.width, 512):
            part = slice(first, first + 512)
            yield every_head, index[:, part], index, linear_weights(query, key, layout.real, *window, part)
        return
    for group in _head_groups(inputs):
        query, key, _ = group.projected
        for tiles in groups(group.tile_sets, key):
            weights = group.kernel.probabilities(gather_queries(query, tiles), gather(key, tiles.keys), tiles)
            yield every_head[group.heads], tiles.queries, tiles.keys, weights
    tile = global_tile(layout)
    query, key = projections.global_queries(layout, tile), layout.by_sequence(projections.global_states(KEY))
    yield every_head, tile.queries, tile.keys, inputs.kernel.probabilities(query, key, tile)
