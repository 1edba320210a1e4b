"""The `cpu` back end: the C kernel on packed sequences. The few global queries attend as they do on SDPA."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from ...modeling.attention.backend import AttentionInputs, Backend
from ...modeling.attention.kernel import Kernel
from ...modeling.attention.packing import PackedLayout
from ...modeling.attention.patterns import layer_patterns
from ...modeling.attention.plan import global_tiles
from ...modeling.attention.projections import KEY, QUERY, Projections
from ..dropout import DrawingKernel, draws_places, dropout
from ..products import is_plain, linear
from ..sdpa import without_cloned_layers
from . import library
from .launch import attend_ranges
from .ranges import has_own_query, has_ranges, make_ranges


class CpuBackend(Backend):
    """Local queries on the C kernel.

    Args:
        rounds: Multiply in 16-bit integers, as suits a model in int8. In bfloat16 it does so anyway.
        int8_layers: For one module of such a model: its global key and value projections, in int8.
    """

    takes_packed = True

    def __init__(self, rounds: bool = False, int8_layers: Sequence[nn.Module] = ()) -> None:
        self.rounds = rounds
        self.int8_layers = int8_layers

    def serves(self, inputs: AttentionInputs) -> bool:
        layout = inputs.layout
        states = inputs.projections.local
        if layout.exporting or layout.past or layout.settings.attention == "linear":
            return False
        if inputs.kernel.relative or inputs.kernel.dropout == 1 or library.library() is None:
            return False
        if not any(all(is_plain(part, dtype) for part in states) for dtype in (torch.float32, torch.bfloat16)):
            return False
        tokens = len(layout.index) if isinstance(layout, PackedLayout) else layout.mask.numel()
        if any(part.shape != (tokens, *inputs.projections.head_shape) for part in states):
            return False
        pattern, *others = layer_patterns(layout.settings, inputs.layer, inputs.heads)
        return not others and has_ranges(pattern)

    def attend(self, inputs: AttentionInputs) -> Tensor:
        layout = inputs.layout
        query, key, value = inputs.projections.local
        [pattern] = layer_patterns(layout.settings, inputs.layer, inputs.heads)
        projected = bool(inputs.projections.global_layers)
        ranges = layout.cached(("ranges", pattern, projected), lambda: make_ranges(layout, pattern, projected))
        if inputs.needs_global_queries and (projected or layout.has_long):
            global_outputs = _attend_globally(inputs, self.int8_layers)
        else:
            global_outputs = query.new_empty(0, *query.shape[1:])
        # The integers are finer than bfloat16. But neighbours share a unit, which a causal model must not depend on.
        rounds = (self.rounds or query.dtype == torch.bfloat16) and not layout.settings.causal
        return attend_ranges(query, key, value, global_outputs, ranges, inputs.kernel, rounds)


def _attend_globally(inputs: AttentionInputs, int8_layers: Sequence[nn.Module]) -> Tensor:
    """The outputs of the tokens with queries of their own, in their order: (such tokens, heads, head size)."""
    projections = inputs.projections
    projected = bool(projections.global_layers)
    batches = [(inputs.layout, projections)]
    if isinstance(inputs.layout, PackedLayout):
        if projected and inputs.may_learn:  # The local states are not needed, so they need not be padded.
            projections = replace(projections, local=())
        layouts = [sub_batch.layout for sub_batch in inputs.layout.sub_batches]
        batches = list(zip(layouts, projections.split(inputs.layout), strict=True))

    kernel = inputs.kernel
    if draws_places(projections.hidden, kernel.dropout):
        kernel = DrawingKernel(**vars(kernel))
    outputs = []
    for layout, share in batches:
        share = without_cloned_layers(replace(inputs, layout=layout, projections=share)).projections
        tiles = global_tiles(layout)
        if int8_layers and share.global_layers and 2 * tiles.queries.shape[1] >= share.head_shape[1]:
            # With so many queries, projecting every token in int8 costs less than folding in float32.
            share = replace(share, global_layers=(share.global_layers[QUERY], *int8_layers))
        counts = has_own_query(layout, projected).sum(1, keepdim=True)
        sees_all = layout.has_long and not layout.padded and not layout.settings.causal
        if sees_all and share.can_fold(layout, tiles, kernel):
            output = _attend_folded(share.global_queries(layout, tiles.queries), share, kernel)
        else:
            output = share.attend_globally(layout, tiles, kernel)
        outputs.append(output.transpose(1, 2)[torch.arange(output.shape[2], device="cpu") < counts])
    return torch.cat(outputs)


def _attend_folded(query: Tensor, projections: Projections, kernel: Kernel) -> Tensor:
    """The folded attention of `Projections` where no key is masked, with our products and our dropout."""
    _, heads, _, size = query.shape
    key, value = (dict(layer.named_parameters()) for layer in projections.global_layers[KEY:])
    outputs = []
    for queries, hidden in zip(query * kernel.scale, projections.hidden, strict=True):
        folded = queries @ key["weight"].view(heads, size, -1)  # (heads, global tokens, hidden size)
        weights = dropout(linear(folded, hidden).softmax(-1), kernel.dropout)  # (heads, global tokens, tokens)
        output = linear(weights, hidden.T) @ value["weight"].view(heads, size, -1).mT
        if "bias" in value:  # The key's cancels in the softmax. It joins at zero weight so that it has a gradient.
            output = output + weights.sum(-1, keepdim=True) * (value["bias"] + 0 * key["bias"]).view(heads, 1, size)
        outputs.append(output)
    return torch.stack(outputs)
