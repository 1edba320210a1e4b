"""The attention weights before dropout, for callers who ask for them. They are the same on every back end."""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import PreTrainedModel

from .backend import AttentionInputs, head_groups
from .kernel import gather, gather_queries, tile_groups
from .linear import linear_weights
from .patterns import SlidingWindow, layer_patterns
from .plan import global_tiles, local_tiles
from .projections import KEY, VALUE

LINEAR_QUERIES_AT_ONCE = 512

# Set while a model runs with `banded_attentions=True`. Several stock encoders pass no keywords on to their layers.
_global_attentions: ContextVar[list[Tensor] | None] = ContextVar("global_attentions", default=None)


class TileWeights(NamedTuple):
    heads: Tensor  # (heads,)
    queries: Tensor  # (tiles, Q), as in `Tiles`.
    keys: Tensor  # (tiles, K)
    weights: Tensor  # (tiles, heads, Q, K)


def with_banded_attentions(forward: Callable[..., Any], model: PreTrainedModel, inputs: dict[str, Any]) -> Any:
    """Call a model's `forward` for stock Longformer's `attentions` and `global_attentions`."""
    if model.config.is_encoder_decoder or model.config.longconvert["causal"]:
        raise ValueError("banded_attentions is for encoders. Use output_attentions=True alone.")
    global_attentions: list[Tensor] = []
    token = _global_attentions.set(global_attentions)
    try:
        output = forward(model, **inputs | {"output_attentions": True})
    finally:
        _global_attentions.reset(token)
    if isinstance(output, tuple):
        return (*output, tuple(global_attentions))
    output["global_attentions"] = tuple(global_attentions)
    return output


def attention_map(inputs: AttentionInputs) -> Tensor:
    """One layer's entry in `attentions`: dense, unless the model was called with `banded_attentions=True`."""
    global_attentions = _global_attentions.get()
    # The layout remembers the choice for gradient checkpointing, which repeats the layer after the call has ended.
    if not inputs.layout.cached("banded", lambda: global_attentions is not None):
        return _dense_map(inputs)
    local_map = _banded_map(inputs)
    global_map = _global_map(inputs)
    if global_attentions is not None:
        global_attentions.append(global_map)
    return local_map


def tile_weights(inputs: AttentionInputs) -> Iterator[TileWeights]:
    """All the weights of a layer, in pieces of bounded size."""
    if inputs.layout.settings.attention == "linear":
        yield from _linear_tile_weights(inputs)
    else:
        yield from _local_tile_weights(inputs)
        yield _global_tile_weights(inputs)


def _dense_map(inputs: AttentionInputs) -> Tensor:
    """(batch, heads, queries, tokens)."""
    hidden = inputs.projections.hidden
    batch, query_count = hidden.shape[:2]
    width = inputs.layout.width
    dense = hidden.new_zeros(batch * query_count + 1, width, inputs.heads)
    for heads, queries, keys, weights in tile_weights(inputs):
        index = (queries[:, None, :, None], keys[:, None, None, :] % width, heads[:, None, None])
        dense.index_put_(index, weights.to(dense.dtype), accumulate=True)
    return dense[:-1].unflatten(0, (batch, query_count)).permute(0, 3, 1, 2)


def _banded_map(inputs: AttentionInputs) -> Tensor:
    """(batch, heads, tokens, global tokens + window + 1): each local token's weights on the global tokens, then on
    its neighbours, with itself in the middle."""
    layout = inputs.layout
    reach = _band_reach(inputs)
    global_count = max(extent.global_count for extent in layout.extents)
    is_global = layout.is_global.flatten()
    global_rank = (layout.is_global.long().cumsum(1) - 1).flatten()
    slot_count = global_count + 2 * reach + 1
    banded = inputs.projections.hidden.new_zeros(layout.batch * layout.width + 1, slot_count, inputs.heads)
    for heads, queries, keys, weights in _local_tile_weights(inputs):
        keys = keys[:, None, :]
        queries = queries[:, :, None]
        # A key beyond the window has no weight, so it may be added to any slot.
        window_slots = global_count + reach + (keys - queries).clamp(-reach, reach)
        slots = torch.where(is_global[keys], global_rank[keys], window_slots)
        index = (queries[:, None], slots[:, None], heads[:, None, None])
        banded.index_put_(index, weights.to(banded.dtype), accumulate=True)
    return banded[:-1].unflatten(0, (layout.batch, layout.width)).permute(0, 3, 1, 2)


def _band_reach(inputs: AttentionInputs) -> int:
    """Half the window, or more where a short sequence's full attention would not fit in that."""
    settings = inputs.layout.settings
    pattern, *others = layer_patterns(settings, inputs.layer, inputs.heads)
    if others or not isinstance(pattern, SlidingWindow) or pattern.dilation > 1:
        raise ValueError(
            "banded_attentions needs Longformer's plain sliding window, without dilation or sink tokens. "
            "Use output_attentions=True alone, or `longconvert plot`."
        )
    short_lengths = [extent.length for extent in inputs.layout.extents if extent.tokens <= settings.dense_up_to]
    return max(pattern.reach, max(short_lengths, default=0) - 1)


def _global_map(inputs: AttentionInputs) -> Tensor:
    """(batch, heads, tokens, global tokens): each global token's weights on all tokens."""
    layout = inputs.layout
    global_count = max(extent.global_count for extent in layout.extents)
    weights = _global_tile_weights(inputs).weights * (layout.global_columns >= 0)[:, None, :, None]
    return weights[:, :, :global_count].transpose(2, 3)


def _local_tile_weights(inputs: AttentionInputs) -> Iterator[TileWeights]:
    for group in head_groups(inputs):
        heads = torch.tensor(group.heads, device=group.query.device)
        tile_sets = local_tiles(inputs.layout, group.pattern, inputs.tile_size)
        for tiles in tile_groups(tile_sets, group.key):
            query = gather_queries(group.query, tiles)
            key = gather(group.key, tiles.keys)
            yield TileWeights(heads, tiles.queries, tiles.keys, group.kernel.probabilities(query, key, tiles))


def _global_tile_weights(inputs: AttentionInputs) -> TileWeights:
    layout = inputs.layout
    tiles = global_tiles(layout)
    query = inputs.projections.global_queries(layout, tiles.queries)
    key = layout.by_sequence(inputs.projections.global_states(KEY))
    heads = torch.arange(inputs.heads, device=query.device)
    return TileWeights(heads, tiles.queries, tiles.keys, inputs.kernel.probabilities(query, key, tiles))


def _linear_tile_weights(inputs: AttentionInputs) -> Iterator[TileWeights]:
    layout = inputs.layout
    query, key = map(layout.by_sequence, inputs.projections.local[:VALUE])
    heads = torch.arange(inputs.heads, device=query.device)
    tokens = torch.arange(layout.batch * layout.width, device=query.device).view(layout.batch, -1)
    reach = layout.settings.linear_window // 2
    for first in range(0, layout.width, LINEAR_QUERIES_AT_ONCE):
        columns = slice(first, first + LINEAR_QUERIES_AT_ONCE)
        weights = linear_weights(query, key, layout.real, reach, inputs.kernel.scale, columns)
        yield TileWeights(heads, tokens[:, columns], tokens, weights)
