"""Kernel attention with the elu + 1 feature map. Tensors are (batch, heads, tokens, head size).

Features as wide as a head cannot single out a neighbour among hundreds of tokens. So a short window of exact weights
can share the softmax, in which the kernel's output then counts as one more key (as in Zhang et al. 2024, LoLCATs).
"""

import torch
from torch import Tensor
from torch.nn import functional


def _feature_maps(query: Tensor, key: Tensor, real: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Feature maps, scaled so that a query's weights sum to one and padding has none, and the kernel's score.

    That score is the logarithm of the mean product over keys and features, so it does not grow with the length.
    """
    query, key = ((functional.elu(states) + 1) * real[:, None, :, None] for states in (query, key))
    total = (query @ key.sum(2)[..., None]).clamp(min=1e-12)
    terms = real.sum(1).clamp(min=1)[:, None, None, None] * query.shape[3]
    return query / total, key, (total / terms).log()


def _widened(*tensors: Tensor) -> list[Tensor]:
    return [tensor.to(torch.promote_types(tensor.dtype, torch.float32)) for tensor in tensors]


def _window_and_kernel_weights(scores: Tensor, near: Tensor, kernel_score: Tensor) -> tuple[Tensor, Tensor]:
    """The weights of the near keys, and that of the kernel's output."""
    weights = torch.cat([scores.masked_fill(~near, -torch.inf), kernel_score], dim=-1).softmax(-1)
    return weights[..., :-1], weights[..., -1:]


def linear_attention(query: Tensor, key: Tensor, value: Tensor, real: Tensor, reach: int, scale: float) -> Tensor:
    """`reach` is how far the exact window goes to each side, or 0 for none."""
    dtype = value.dtype
    query, key, value = _widened(query, key, value)
    with torch.autocast(query.device.type, enabled=False):
        query_features, key_features, kernel_score = _feature_maps(query, key, real)
        output = query_features @ (key_features.mT @ value)
        if not reach:
            return output.to(dtype)
        # Each block of `reach` queries meets its own keys and those of the blocks beside it.
        width = query.shape[2]
        firsts = torch.arange((width + reach - 1) // reach, device=query.device)[:, None] * reach
        offsets = torch.arange(-reach, 2 * reach, device=query.device)
        places = firsts + offsets
        keys = places.clamp(0, width - 1)
        queries = keys[:, reach : 2 * reach]
        near = (real[:, keys] & (keys == places))[:, None, :, None]
        near = near & ((offsets - offsets[reach : 2 * reach, None]).abs() <= reach)
        scores = _states_at(query, queries) @ _states_at(key, keys).mT * scale
        weights, rest = _window_and_kernel_weights(scores, near, _states_at(kernel_score, queries))
        output = (weights @ _states_at(value, keys) + rest * _states_at(output, queries)).flatten(2, 3)
        return (_states_at(output, torch.arange(width, device=query.device)) * real[:, None, :, None]).to(dtype)


def _states_at(states: Tensor, places: Tensor) -> Tensor:
    return states.index_select(2, places.flatten()).unflatten(2, places.shape)


def linear_weights(query: Tensor, key: Tensor, real: Tensor, reach: int, scale: float, queries: slice) -> Tensor:
    """The weights that `linear_attention` implies for some queries: (batch, heads, queries, tokens)."""
    query, key = _widened(query, key)
    query_features, key_features, kernel_score = _feature_maps(query, key, real)
    kernel_weights = query_features[:, :, queries] @ key_features.mT
    if not reach:
        return kernel_weights
    places = torch.arange(key.shape[2], device=key.device)
    near = real[:, None, None] & ((places[queries, None] - places).abs() <= reach)
    weights, rest = _window_and_kernel_weights(query[:, :, queries] @ key.mT * scale, near, kernel_score[:, :, queries])
    return (weights + rest * kernel_weights) * real[:, None, queries, None]
