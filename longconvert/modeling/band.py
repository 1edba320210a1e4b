"""A plain sliding window in inference on a CPU, without gathering keys.

Each tile's keys are a view of the sequence's own. The global keys join afterwards, through the log-sum-exp of the
window's scores. That has no gradient, so training takes the general tiles.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from .kernel import Kernel
from .layout import Layout
from .patterns import Pattern, Window

TILE = 32  # A tile scores this many keys too many for each query. Smaller ones make slower products.
QUERIES_PER_THREAD = 512


def is_band(layout: Layout, pattern: Pattern) -> bool:
    """Whether every sequence follows an undilated window that is narrower than itself, and has no holes."""
    if layout.exporting or layout.settings.causal or not isinstance(pattern, Window) or pattern.dilation > 1:
        return False
    least = max(layout.settings.dense_up_to, pattern.reach)
    return all(extent.length == extent.tokens > least for extent in layout.extents)


def runs_band(layout: Layout, pattern: Pattern) -> bool:
    return layout.mask.device.type == "cpu" and not torch.is_grad_enabled() and is_band(layout, pattern)


def attend_band(query: Tensor, key: Tensor, value: Tensor, layout: Layout, reach: int, kernel: Kernel) -> Tensor:
    """As `attend_tiles`."""
    output = (query.new_zeros if layout.padded else query.new_empty)(len(query) + 1, *query.shape[1:])
    distance = torch.arange(TILE + 2 * reach) - torch.arange(TILE)[:, None]
    offsets = torch.where((distance >= 0) & (distance <= 2 * reach), query.new_zeros(()), -torch.inf)
    for sequence, extent in enumerate(layout.extents):
        own = (
            tokens.narrow(0, sequence * layout.width + extent.start, extent.length)
            for tokens in (query, key, value, output)
        )
        queries, keys, values, results = (tokens.transpose(0, 1) for tokens in own)
        sums = torch.empty(queries.shape[:2], dtype=torch.promote_types(query.dtype, torch.float32))
        for span in _spans(extent.length, reach):
            result, total = _attend_span(queries, keys, values, span, offsets, kernel.scale)
            results[:, span].view_as(result).copy_(result)
            sums[:, span].view_as(total).copy_(total)
        if extent.global_count:
            places = layout.global_columns[sequence, : extent.global_count] - extent.start
            far_keys, far_values = keys[:, places] * kernel.scale, values[:, places]
            size = QUERIES_PER_THREAD * torch.get_num_threads()
            for first in range(0, extent.length, size):
                span = slice(first, min(first + size, extent.length))
                beyond = (torch.arange(span.start, span.stop) - places[:, None]).abs() > reach
                add_keys_(results[:, span], sums[:, span], far_keys @ queries[:, span].mT, beyond, far_values)
    return output


def add_keys_(output: Tensor, sums: Tensor, scores: Tensor, allowed: Tensor, values: Tensor) -> None:
    """Make an attention output what it would be had more keys been in its softmax.

    Args:
        output: (..., queries, head size).
        sums: The log-sum-exp of the scores behind it, (..., queries).
        scores: Those of the further keys, (..., keys, queries).
        allowed: Which of them count.
        values: (..., keys, head size).
    """
    scores = scores.add_(torch.where(allowed, scores.new_zeros(()), -torch.inf))
    weights = torch.cat([sums[..., None, :], scores], dim=-2).softmax(-2).to(output.dtype).mT
    torch.addcmul(weights[..., 1:] @ values, output, weights[..., :1].contiguous(), out=output)


def _spans(length: int, reach: int) -> Iterator[slice]:
    """Runs of whole tiles where the window is whole, and single tiles where an end of the sequence cuts it."""
    first, most = 0, QUERIES_PER_THREAD * torch.get_num_threads() // TILE
    while first < length:
        tiles = min(most, (length - reach - first) // TILE) if first >= reach else 1
        stop = min(first + max(tiles, 1) * TILE, length)
        yield slice(first, stop)
        first = stop


def _attend_span(
    query: Tensor, key: Tensor, value: Tensor, span: slice, offsets: Tensor, scale: float
) -> tuple[Tensor, Tensor]:
    """From (heads, tokens, head size): the output, (heads, tiles, Q, head size), and its log-sum-exp."""
    reach, count = (offsets.shape[1] - TILE) // 2, span.stop - span.start
    seen = slice(max(span.start - reach, 0), min(span.stop + reach, key.shape[1]))
    if count > TILE:
        # With the heads outermost, each head's keys stay in the cache from one tile to the next.
        key, value = (tokens[:, seen].contiguous().unfold(1, TILE + 2 * reach, TILE).mT for tokens in (key, value))
    else:
        key, value = key[:, None, seen], value[:, None, seen]
        offsets = offsets[:count].narrow(1, seen.start - span.start + reach, key.shape[2])
    query = query[:, span].unflatten(1, (key.shape[1], -1))
    # What `scaled_dot_product_attention` runs on a CPU. Only this name gives the log-sum-exp too.
    return torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
        query, key, value, attn_mask=offsets[None, None], scale=scale
    )
