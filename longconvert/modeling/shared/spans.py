"""`positions=restart`: a causal model reads a long input in overlapping spans, each from position 0.

GPT-2 fails wherever a token sees an earlier one at a later position, so its positions cannot be repeated. A span is as
long as the source's inputs, and a new one starts every half of that. A token takes its output from the first span that
holds it. The first span therefore gives the source's outputs, and every later token sees nearly half a span or more.

The last positions of a published GPT-2 mislead. The very last was never trained, since no token followed it, and at
those before it distilgpt2 expects the text to end. So no later span gives an output from them.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers.cache_utils import Cache, DynamicCache, DynamicLayer

from ..attention.layout import real_span
from ..attention.patterns import largest

UNUSED_SHARE = 32  # One in so many positions, at a span's end.
# Runs the layers: (embeddings, signed mask of the cached and the new tokens, position ids, cache or None).
RunLayers = Callable[[Tensor, Tensor, Tensor, Cache | None], Any]


class EmbeddingLayer(DynamicLayer):
    """An extra layer of a cache. It holds the tokens' embeddings, from which a new span's keys and values are made."""

    span_starts: Tensor | None = None  # Of the spans for which the other layers hold the keys and values.

    def extend(self, embeddings: Tensor) -> Tensor:
        """Add (batch, tokens, hidden size), and return all so far."""
        return self.update(embeddings[:, None], embeddings[:, None, :, :1])[0][:, 0]


class Spans:
    """The spans of a batch.

    Args:
        mask: The signed mask, (batch, tokens), of the cached and the new tokens.
        size: The length of a span.
        avoid_last_positions: Whether the first span, too, leaves its last tokens to the next.
    """

    def __init__(self, mask: Tensor, size: int, avoid_last_positions: bool = False) -> None:
        self.mask = mask
        self.size = size
        self.stride = max(1, size // 2)
        first_column, length = real_span(mask >= 0)
        self.first_column = first_column[:, None]
        self.length = length[:, None]
        self.columns = torch.arange(mask.shape[1], device=mask.device)
        # Padding takes the place of the nearest real token.
        self.places = torch.minimum(self.columns - self.first_column, self.length - 1).clamp(min=0)
        # For each token, the place at which its span starts.
        usable = size - max(1, size // UNUSED_SHARE)
        self.starts = (self.places - usable + self.stride).clamp(min=0) // self.stride * self.stride
        if not avoid_last_positions:
            self.starts = torch.where(self.places < size, 0, self.starts)

    def read(self, run: RunLayers, embeddings: Tensor, past: int = 0) -> Any:
        """The output for the tokens after the first `past`, with all their spans run as one batch."""
        batch, width = self.mask.shape
        first_start = self.starts[:, past : past + 1]
        span_of_token = (self.starts[:, past:] - first_start) // self.stride  # (batch, new tokens)
        count = largest(span_of_token + 1)
        size = largest(self.length.clamp(max=self.size))

        offsets = torch.arange(size, device=self.mask.device)
        starts = first_start + self.stride * torch.arange(count, device=self.mask.device)
        columns = (self.first_column + starts)[..., None] + offsets  # (batch, spans, size)
        is_inside = (columns < width).flatten(0, 1)
        columns = columns.clamp(max=width - 1)
        rows = torch.arange(batch, device=self.mask.device)[:, None]
        mask = torch.where(is_inside, self.mask[rows[..., None], columns].flatten(0, 1), -1)
        output = run(embeddings[rows[..., None], columns].flatten(0, 1), mask, offsets[None], None)

        span = rows * count + span_of_token
        offset = (self.places - self.starts)[:, past:]
        output.last_hidden_state = output.last_hidden_state[span, offset]
        if output.hidden_states is not None:
            output.hidden_states = tuple(states[span, offset] for states in output.hidden_states)
        if output.attentions is not None:
            keys = columns.flatten(0, 1)[span]
            output.attentions = tuple(self._whole_map(maps[span, :, offset], keys) for maps in output.attentions)
        return output

    def _whole_map(self, weights: Tensor, keys: Tensor) -> Tensor:
        """From (batch, tokens, heads, size) and the keys' columns to (batch, heads, tokens, all tokens)."""
        whole = weights.new_zeros(*weights.shape[:3], self.mask.shape[1])
        whole = whole.scatter_add(3, keys[:, :, None].expand_as(weights), weights)
        is_real = self.mask[:, -weights.shape[1] :] >= 0
        return (whole * is_real[..., None, None]).transpose(1, 2)

    def read_with_cache(self, run: RunLayers, embeddings: Tensor, cache: Cache, layers: int) -> Any:
        """The output for new tokens. The cache is left with the keys and values of each sequence's last span."""
        past = self.mask.shape[1] - embeddings.shape[1]
        if not past:
            cache.layers[:] = [*(DynamicLayer() for _ in range(layers)), EmbeddingLayer()]
        store = cache.layers[-1]
        last_starts = self.starts[:, -1:]
        mask = torch.where(self.places >= last_starts, self.mask, -1)
        position_ids = (self.places - last_starts).clamp(min=0)
        if not isinstance(store, EmbeddingLayer):
            if last_starts.any():
                raise ValueError(f"Past {self.size} tokens, this model needs a cache that it has filled itself.")
            return run(embeddings, mask, position_ids[:, past:], cache)

        all_embeddings = store.extend(embeddings)
        cached_starts = last_starts if store.span_starts is None else store.span_starts
        store.span_starts = last_starts
        if torch.equal(cached_starts, last_starts) and (self.starts[:, past:] == last_starts).all():
            return run(embeddings, mask, position_ids[:, past:], cache)

        first = int((self.first_column + last_starts).min())
        last_spans = DynamicCache()
        from_last = run(all_embeddings[:, first:], mask[:, first:], position_ids[:, first:], last_spans)
        for layer, fresh in zip(cache.layers, last_spans.layers, strict=False):
            if not layer.is_initialized:
                layer.lazy_initialization(fresh.keys, fresh.values)
            layer.keys = functional.pad(fresh.keys, (0, 0, first, 0))
            layer.values = functional.pad(fresh.values, (0, 0, first, 0))
        cache_name = next(name for name, value in from_last.items() if value is last_spans)
        return replace(self.read(run, all_embeddings, past), **{cache_name: cache})
