"""The oracle back end: attention the slow and obvious way, with a dense mask. It exists to check the others."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ..modeling.attention.backend import AttentionInputs, Backend
from ..modeling.attention.patterns import head_pattern
from ..modeling.attention.projections import KEY, QUERY, VALUE
from ..modeling.settings import Settings


class OracleBackend(Backend):
    """Knows neither dropout nor a cache."""

    def attend(self, inputs: AttentionInputs) -> Tensor:
        output = torch.zeros_like(inputs.projections.local[QUERY]).unflatten(0, inputs.layout.mask.shape)
        for sequence, head, head_output, _ in each_head(inputs):
            output[sequence, :, head] = head_output
        return output.flatten(0, 1)


def each_head(inputs: AttentionInputs) -> Iterator[tuple[int, int, Tensor, Tensor]]:
    """Each sequence and head, with its output and its (tokens, tokens) weights."""
    layout = inputs.layout
    local_states = [layout.by_sequence(states) for states in inputs.projections.local]
    global_states = [layout.by_sequence(inputs.projections.global_states(which)) for which in (QUERY, KEY, VALUE)]
    for sequence in layout.real.any(1).nonzero()[:, 0].tolist():
        real = layout.real[sequence, :, None]
        is_global = layout.is_global[sequence, :, None]
        is_long = real.sum() > layout.settings.dense_up_to
        sharpness = layout.settings.sharpness_of(inputs.layer) if is_long else 1
        for head in range(inputs.heads):
            offsets = _dense_offsets(layout.settings, inputs.layer, head, layout.mask[sequence])
            query, key, value = (states[sequence, head] for states in local_states)
            local_output, local_weights = _attend(inputs, [query, key, value], head, offsets, real)
            query, key, value = (states[sequence, head] for states in global_states)
            global_output, global_weights = _attend(inputs, [query * sharpness, key, value], head, offsets, real)
            output = torch.where(is_global, global_output, local_output)
            weights = torch.where(is_global, global_weights, local_weights)
            yield sequence, head, output, weights


def _dense_offsets(settings: Settings, layer: int, head: int, mask: Tensor) -> Tensor:
    """For one sequence's signed mask, what is added to each score: (tokens, tokens), -inf where none connects."""
    real = mask >= 0
    is_global = mask > 0
    columns = real.nonzero()[:, 0]
    length = columns[-1] - columns[0] + 1
    positions = torch.arange(len(mask), device=mask.device) - columns[0]
    query = positions[:, None]
    key = positions[None, :]
    pattern = head_pattern(settings, layer, head)
    always_allowed = is_global[:, None] | is_global[None, :] | (len(columns) <= settings.dense_up_to)
    allowed = (pattern.allows(query, key, length) | always_allowed) & real
    if settings.causal:
        allowed &= key <= query
    offsets = torch.where(allowed | ~real[:, None], 0.0, -torch.inf)
    is_random = pattern.is_random(query, key, length)
    return offsets if is_random is None else offsets + settings.random_bias * (is_random & ~always_allowed)


def _attend(
    inputs: AttentionInputs, projected: Sequence[Tensor], head: int, offsets: Tensor, real: Tensor
) -> tuple[Tensor, Tensor]:
    query, key, value = projected
    settings = inputs.layout.settings
    scores = query @ key.T * inputs.kernel.scale
    columns = torch.arange(len(query), device=query.device)
    distance = (columns[None, :] - columns[:, None])[None]
    if settings.attention == "linear":
        kernel = ((functional.elu(query) + 1) @ (functional.elu(key) + 1).T / (real.sum() * query.shape[1])).log()
        near = distance[0].abs() <= settings.linear_window // 2
        scores = torch.where(near, kernel.logaddexp(scores), kernel) if settings.linear_window else kernel
    relative = inputs.kernel.relative
    if relative is not None:
        tables = (table[head, None] for table in relative.tables)
        scores = scores + relative.function(query[None, None], key[None, None], distance, *tables)[0, 0]
    weights = (scores + offsets).softmax(-1).to(value.dtype) * real
    return weights @ value, weights
