"""Attention the slow and obvious way, with a dense mask. It exists to check the fast path, and for nothing else."""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..modeling.attention import SparseSelfAttention
from ..modeling.kernel import RelativeBias
from ..modeling.patterns import head_pattern
from ..modeling.settings import Settings
from .layers import replaced_attention


def dense_offsets(settings: Settings, layer: int, head: int, mask: Tensor) -> Tensor:
    """For one row's signed mask, what is added to each score: (tokens, tokens), -inf where there is no connection."""
    real, is_global = mask >= 0, mask > 0
    columns = real.nonzero()[:, 0]
    place = torch.arange(len(mask), device=mask.device) - columns[0]
    query, key, length = place[:, None], place[None, :], columns[-1] - columns[0] + 1
    pattern = head_pattern(settings, layer, head)
    regardless = is_global[:, None] | is_global[None, :] | (len(columns) <= settings.dense_up_to)
    allowed = (pattern.allows(query, key, length) | regardless) & real
    if settings.causal:
        allowed &= key <= query
    offsets = torch.where(allowed | ~real[:, None], 0.0, -torch.inf)
    is_random = pattern.is_random(query, key, length)
    return offsets if is_random is None else offsets + settings.random_bias * (is_random & ~regardless)


def dense_attend(
    module: SparseSelfAttention,
    hidden: Tensor,
    mask: Tensor,
    output_attentions: bool = False,
    relative: RelativeBias | None = None,
    layer: int | None = None,
    cache: Any = None,
) -> tuple[Tensor, Tensor | None]:
    """Takes and returns what `SparseSelfAttention.attend` does, but knows neither dropout nor a cache."""
    settings, mask, shape = module.settings, mask.flatten(1), (*hidden.shape[:2], module.num_heads, -1)
    layer = module.layer_idx if layer is None else layer
    local = everywhere = [states.view(shape) for states in module.project(hidden)]
    if settings.global_projections:
        everywhere = [getattr(module, f"{name}_global")(hidden).view(shape) for name in module.projection_names]
    place = torch.arange(hidden.shape[1], device=hidden.device)

    def attend(projections: list[Tensor], row: int, head: int, offsets: Tensor) -> tuple[Tensor, Tensor]:
        query, key, value = (states[row, :, head] for states in projections)
        if settings.attention == "linear":
            scores = ((functional.elu(query) + 1) @ (functional.elu(key) + 1).T).log()
        else:
            scores = query @ key.T * module.scaling
        if relative is not None:
            tables = (table[head, None] for table in relative.tables)
            distance = (place[None, :] - place[:, None])[None]
            scores = scores + relative.function(query[None, None], key[None, None], distance, *tables)[0, 0]
        weights = (scores + offsets).softmax(-1).to(value.dtype) * (mask[row, :, None] >= 0)
        return weights @ value, weights

    output = torch.zeros_like(local[0])
    maps = hidden.new_zeros(len(hidden), module.num_heads, len(place), len(place)) if output_attentions else None
    for row in (mask >= 0).any(1).nonzero()[:, 0].tolist():
        is_global = mask[row, :, None] > 0
        for head in range(module.num_heads):
            offsets = dense_offsets(settings, layer, head, mask[row])
            near, far = attend(local, row, head, offsets), attend(everywhere, row, head, offsets)
            output[row, :, head] = torch.where(is_global, far[0], near[0])
            if maps is not None:
                maps[row, head] = torch.where(is_global, far[1], near[1])
    return output.flatten(2), maps


def dense_oracle(model: nn.Module) -> AbstractContextManager[None]:
    """Run a model's sparse attention through the oracle."""
    return replaced_attention(model, dense_attend)
