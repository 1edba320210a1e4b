"""The `sdpa` back end after `import longconvert`: the shipped one, with what only makes it faster."""

from dataclasses import replace

import torch
from torch import nn

from ..modeling.attention.backend import AttentionInputs
from ..modeling.attention.plan import local_tiles
from ..modeling.attention.projections import is_plain_linear
from ..modeling.attention.sdpa import SdpaBackend, is_dense
from ..modeling.attention.self_attention import SparseSelfAttention
from .dropout import DrawingKernel, draws_places
from .planning import patterns_to_plan


class FastSdpaBackend(SdpaBackend):
    def prepare(self, inputs: AttentionInputs) -> AttentionInputs:
        if not is_dense(inputs.layout) and inputs.layout.settings.attention != "linear":
            for pattern in patterns_to_plan(inputs):
                local_tiles(inputs.layout, pattern, inputs.tile_size)
        if draws_places(inputs.projections.hidden, inputs.kernel.dropout):
            inputs = replace(inputs, kernel=DrawingKernel(**vars(inputs.kernel)))
        return without_cloned_layers(inputs)


def without_cloned_layers(inputs: AttentionInputs) -> AttentionInputs:
    """Until training, the global projections equal the local ones. A CPU can cheaply tell, and then skip them."""
    projections = inputs.projections
    if not projections.global_layers or inputs.layout.exporting or inputs.may_learn:
        return inputs
    # On a short input, the weights to compare would be larger than the text.
    is_worth_comparing = projections.hidden.device.type == "cpu" and inputs.layout.width > projections.hidden.shape[2]
    if is_worth_comparing and all(map(_are_clones, projections.local_layers, projections.global_layers)):
        return replace(inputs, projections=replace(projections, global_layers=()))
    return inputs


def merge_cloned_layers(attention: SparseSelfAttention) -> None:
    """For inference: where the global projections still equal the local ones, let one module serve as both."""
    layers = attention.global_layers(attention.settings)
    if layers and all(map(_are_clones, attention.layers(""), layers)):
        for name in attention.projection_names:
            setattr(attention, f"{name}_global", getattr(attention, name))


def _are_clones(one: nn.Module, other: nn.Module) -> bool:
    is_plain = is_plain_linear(one) and is_plain_linear(other)
    return is_plain and all(map(torch.equal, one.parameters(), other.parameters()))
