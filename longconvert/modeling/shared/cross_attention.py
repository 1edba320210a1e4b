"""The decoder's attention to the encoder, in which the beams of an example share its keys and values."""

from typing import Any, ClassVar

import torch
from torch import Tensor
from transformers import EncoderDecoderCache

from ..attention.kernel import Kernel, fused_attention
from ..base import with_attention_flag
from .caches import given_cache


class LongCrossAttention:
    """Listed before a stock attention class, whose projections it uses.

    The decoder's batch may be a multiple of the encoder's. Its consecutive sequences are then the beams of one
    example, and attend together to one copy of the keys and values.
    """

    projection_names: ClassVar[tuple[str, str, str, str]]  # Query, key, value and output.
    config: Any
    dropout: float
    head_dim: int
    layer_idx: int
    scaling: float
    training: bool

    def attend(
        self, hidden: Tensor, states: Tensor, mask: Tensor | None, kwargs: dict[str, Any]
    ) -> tuple[Tensor, Tensor | None]:
        """The output for `hidden`, (examples * beams, tokens, size), and the weights if `kwargs` ask for them.

        `mask` is (examples * beams, 1, 1 or tokens, encoder tokens): boolean, or added to the scores.
        """
        to_query, _, _, to_output = (getattr(self, name) for name in self.projection_names)
        examples = len(states)
        beams = len(hidden) // examples
        query = self._by_head(to_query(hidden).reshape(examples, beams * hidden.shape[1], -1))
        key, value = self._keys_and_values(states, given_cache(kwargs))
        mask = None if mask is None else mask[:: len(mask) // examples, :, :1]
        kernel = Kernel(self.scaling, self.dropout if self.training else 0.0)
        output = fused_attention(query, key, value, mask, kernel)
        output = to_output(output.transpose(1, 2).reshape(*hidden.shape[:2], -1))
        if not with_attention_flag(self.config, kwargs).get("output_attentions"):
            return output, None
        scores = query @ key.mT * self.scaling
        if mask is not None:
            scores = scores.masked_fill(~mask, -torch.inf) if mask.dtype == torch.bool else scores + mask
        return output, scores.softmax(-1).unflatten(2, (beams, -1)).transpose(1, 2).flatten(0, 1)

    def _keys_and_values(self, states: Tensor, cache: Any) -> tuple[Tensor, Tensor]:
        """Projected at the first step of generation, and read from the cache at the others."""
        if isinstance(cache, EncoderDecoderCache) and cache.is_updated.get(self.layer_idx):
            cached = cache.cross_attention_cache.layers[self.layer_idx]
            return cached.keys, cached.values
        key, value = (self._by_head(getattr(self, name)(states)) for name in self.projection_names[1:3])
        if isinstance(cache, EncoderDecoderCache):
            key, value = cache.cross_attention_cache.update(key, value, self.layer_idx)
            cache.is_updated[self.layer_idx] = True
        return key, value

    def _by_head(self, states: Tensor) -> Tensor:
        return states.unflatten(-1, (-1, self.head_dim)).transpose(1, 2)
