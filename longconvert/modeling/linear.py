"""Kernel attention with the elu + 1 feature map. Tensors are (batch, heads, tokens, head size)."""

import torch
from torch import Tensor
from torch.nn import functional


def _features(query: Tensor, key: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
    """Feature maps in at least fp32, scaled so that a query's weights sum to one and padding has none."""
    dtype = torch.promote_types(query.dtype, torch.float32)
    query, key = ((functional.elu(states.to(dtype)) + 1) * real[:, None, :, None] for states in (query, key))
    total = query @ key.sum(2)[..., None]
    return query / total.clamp(min=1e-12), key


def linear_attention(query: Tensor, key: Tensor, value: Tensor, real: Tensor) -> Tensor:
    with torch.autocast(query.device.type, enabled=False):
        query, key = _features(query, key, real)
        return (query @ (key.mT @ value.to(key.dtype))).to(value.dtype)


def linear_weights(query: Tensor, key: Tensor, real: Tensor, queries: slice) -> Tensor:
    """The weights that `linear_attention` implies for some queries: (batch, heads, queries, tokens)."""
    query, key = _features(query, key, real)
    return query[:, :, queries] @ key.mT
