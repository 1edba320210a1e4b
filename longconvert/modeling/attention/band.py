"""A plain sliding window in inference on a CPU, without gathering keys.

Each tile's keys are a view of the sequence's own. The global keys join afterwards, through the log-sum-exp of the
window's scores. That has no gradient, so training takes `train_band`. So does a torch without the private
operator that returns it.
"""

from collections.abc import Iterator
from functools import cache

import torch
from torch import Tensor

from .band_training import train_band
from .dropout import HIGHEST_RATE
from .kernel import Kernel
from .layout import Layout
from .patterns import Pattern, SlidingWindow

# A tile scores as many needless keys for each query as it has queries. But small tiles make slow products.
SMALLEST_BAND_TILE = 32
LARGEST_BAND_TILE = 256
QUERIES_PER_THREAD = 512


def runs_band(layout: Layout, pattern: Pattern, kernel: Kernel) -> bool:
    """Whether this is a CPU, and every sequence is longer than its plain window and has no holes."""
    if layout.exporting or layout.mask.device.type != "cpu" or layout.settings.causal:
        return False
    if kernel.relative or kernel.dropout > HIGHEST_RATE:
        return False
    if not isinstance(pattern, SlidingWindow) or pattern.dilation > 1:
        return False
    shortest = max(layout.settings.dense_up_to, pattern.reach) + 1
    return all(extent.length == extent.tokens >= shortest for extent in layout.extents)


def attend_band(query: Tensor, key: Tensor, value: Tensor, layout: Layout, reach: int, kernel: Kernel) -> Tensor:
    """As `attend_tiles`."""
    if torch.is_grad_enabled() or kernel.dropout or not _torch_returns_logsumexp():
        return train_band(query, key, value, layout, reach, kernel)
    shape = (len(query) + 1, *query.shape[1:])
    output = query.new_zeros(shape) if layout.padded else query.new_empty(shape)
    for sequence, extent in enumerate(layout.extents):
        first = sequence * layout.width + extent.start
        # Each is (heads, tokens, head size).
        queries, keys, values, results = (
            states[first : first + extent.length].transpose(0, 1) for states in (query, key, value, output)
        )
        logsumexp = _attend_window(queries, keys, values, results, reach, kernel.scale)
        if extent.global_count:
            positions = layout.global_columns[sequence, : extent.global_count] - extent.start
            global_keys = keys[:, positions] * kernel.scale
            _add_global_keys(results, logsumexp, queries, global_keys, values[:, positions], positions, reach)
    return output


def _attend_window(query: Tensor, key: Tensor, value: Tensor, output: Tensor, reach: int, scale: float) -> Tensor:
    """Write one sequence's attention within the window into `output`, and return its log-sum-exp, (heads, tokens)."""
    tile = min(max(SMALLEST_BAND_TILE, reach // 8), LARGEST_BAND_TILE)
    in_window = query.new_ones(tile, tile + 2 * reach, dtype=torch.bool).triu().tril(2 * reach)
    offsets = torch.where(in_window, query.new_zeros(()), -torch.inf)
    logsumexp = query.new_empty(query.shape[:2], dtype=torch.promote_types(query.dtype, torch.float32))
    for span in _query_spans(query.shape[1], reach, tile):
        span_output, span_logsumexp = _attend_span(query, key, value, span, offsets, scale)
        output[:, span].view_as(span_output).copy_(span_output)
        logsumexp[:, span].view_as(span_logsumexp).copy_(span_logsumexp)
    return logsumexp


def _add_global_keys(
    output: Tensor, logsumexp: Tensor, query: Tensor, key: Tensor, value: Tensor, positions: Tensor, reach: int
) -> None:
    """Make `output` what it would be had the global keys beyond each window been in its softmax."""
    length = query.shape[1]
    size = QUERIES_PER_THREAD * torch.get_num_threads()
    for first in range(0, length, size):
        span = slice(first, min(first + size, length))
        distance = torch.arange(span.start, span.stop, device=query.device) - positions[:, None]
        offsets = torch.where(distance.abs() > reach, query.new_zeros(()), -torch.inf)
        scores = (key @ query[:, span].mT).add_(offsets)  # (heads, global tokens, queries)
        weights = torch.cat([logsumexp[:, None, span], scores], dim=1).softmax(1).to(output.dtype).mT
        window_weight = weights[..., :1].contiguous()
        torch.addcmul(weights[..., 1:] @ value, output[:, span], window_weight, out=output[:, span])


def _query_spans(length: int, reach: int, tile: int) -> Iterator[slice]:
    """Runs of whole tiles where the window is whole, and single tiles where an end of the sequence cuts it."""
    most_tiles = QUERIES_PER_THREAD * torch.get_num_threads() // tile
    first = 0
    while first < length:
        tiles = min(most_tiles, (length - reach - first) // tile) if first >= reach else 1
        stop = min(first + max(tiles, 1) * tile, length)
        yield slice(first, stop)
        first = stop


def _attend_span(
    query: Tensor, key: Tensor, value: Tensor, span: slice, offsets: Tensor, scale: float
) -> tuple[Tensor, Tensor]:
    """From (heads, tokens, head size): the output, (heads, tiles, Q, head size), and its log-sum-exp."""
    tile = len(offsets)
    reach = (offsets.shape[1] - tile) // 2
    count = span.stop - span.start
    seen = slice(max(span.start - reach, 0), min(span.stop + reach, key.shape[1]))
    if count > tile:
        # With the heads outermost, each head's keys stay in the cache from one tile to the next.
        key = key[:, seen].contiguous().unfold(1, tile + 2 * reach, tile).mT
        value = value[:, seen].contiguous().unfold(1, tile + 2 * reach, tile).mT
    else:
        key = key[:, None, seen]
        value = value[:, None, seen]
        offsets = offsets[:count].narrow(1, seen.start - span.start + reach, key.shape[2])
    query = query[:, span].unflatten(1, (key.shape[1], -1))
    return _attention_with_logsumexp(query, key, value, offsets[None, None], scale)


def _attention_with_logsumexp(
    query: Tensor, key: Tensor, value: Tensor, offsets: Tensor, scale: float
) -> tuple[Tensor, Tensor]:
    """What `scaled_dot_product_attention` runs on a CPU. Only this private name gives the log-sum-exp too."""
    return torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(query, key, value, attn_mask=offsets, scale=scale)


@cache
def _torch_returns_logsumexp() -> bool:
    """Whether the private operator is there, and still does what it did."""
    states = torch.linspace(-1, 1, 48, dtype=torch.float32, device="cpu").view(1, 2, 3, 8)
    offsets = states.new_zeros(1, 1, 3, 3)
    with torch.autocast("cpu", enabled=False):
        scores = states @ states.mT * 0.5
        try:
            output, logsumexp = _attention_with_logsumexp(states, states, states, offsets, 0.5)
            is_right = torch.allclose(output, scores.softmax(-1) @ states, atol=1e-4)
            return is_right and torch.allclose(logsumexp, scores.logsumexp(-1), atol=1e-4)
        except (AttributeError, RuntimeError, TypeError, ValueError):
            return False
