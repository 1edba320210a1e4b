"""The oracle back end: attention the slow and obvious way, with a dense mask. It exists to check the others."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from .backend import AttentionInputs
from .layout import Layout
from .patterns import head_pattern
from .projections import KEY, QUERY, VALUE
from .settings import Settings


def dense_offsets(settings: Settings, layer: int, head: int, mask: Tensor) -> Tensor:
    """For one sequence's signed mask, what is added to each score: (tokens, tokens), -inf where none connects."""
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


class OracleBackend:
    """Knows neither dropout nor a cache."""

    def plan(self, layout: Layout, layers: int, heads: int, tile_size: int) -> None:
        """It reads the mask wherever it needs to."""

    def attend(self, inputs: AttentionInputs) -> Tensor:
        output = torch.zeros_like(inputs.projections.local[QUERY]).unflatten(0, inputs.layout.mask.shape)
        for sequence, head, result, _ in _each_head(inputs):
            output[sequence, :, head] = result
        return output.flatten(0, 1)

    def weights(self, inputs: AttentionInputs) -> Tensor:
        layout = inputs.layout
        maps = inputs.projections.hidden.new_zeros(layout.batch, inputs.heads, layout.width, layout.width)
        for sequence, head, _, weights in _each_head(inputs):
            maps[sequence, head] = weights
        return maps


def _each_head(inputs: AttentionInputs) -> Iterator[tuple[int, int, Tensor, Tensor]]:
    """Each sequence and head, with its output and its weights."""
    layout, projections = inputs.layout, inputs.projections
    local = [layout.by_sequence(states) for states in projections.local]
    everywhere = [layout.by_sequence(projections.global_states(which)) for which in (QUERY, KEY, VALUE)]
    for sequence in layout.real.any(1).nonzero()[:, 0].tolist():
        real, is_global = layout.real[sequence, :, None], layout.is_global[sequence, :, None]
        sharpness = layout.settings.sharpness_of(inputs.layer) if real.sum() > layout.settings.dense_up_to else 1
        for head in range(inputs.heads):
            offsets = dense_offsets(layout.settings, inputs.layer, head, layout.mask[sequence])
            near = _attend(inputs, [states[sequence, head] for states in local], head, offsets, real)
            query, key, value = (states[sequence, head] for states in everywhere)
            far = _attend(inputs, [query * sharpness, key, value], head, offsets, real)
            yield sequence, head, torch.where(is_global, far[0], near[0]), torch.where(is_global, far[1], near[1])


def _attend(
    inputs: AttentionInputs, projected: Sequence[Tensor], head: int, offsets: Tensor, real: Tensor
) -> tuple[Tensor, Tensor]:
    query, key, value = projected
    scores, settings = query @ key.T * inputs.kernel.scale, inputs.layout.settings
    place = torch.arange(len(query), device=query.device)
    distance = (place[None, :] - place[:, None])[None]
    if settings.attention == "linear":
        kernel = ((functional.elu(query) + 1) @ (functional.elu(key) + 1).T / (real.sum() * query.shape[1])).log()
        near = distance[0].abs() <= settings.linear_window // 2
        scores = torch.where(near, kernel.logaddexp(scores), kernel) if settings.linear_window else kernel
    if (relative := inputs.kernel.relative) is not None:
        tables = (table[head, None] for table in relative.tables)
        scores = scores + relative.function(query[None, None], key[None, None], distance, *tables)[0, 0]
    weights = (scores + offsets).softmax(-1).to(value.dtype) * real
    return weights @ value, weights
