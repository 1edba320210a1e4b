"""A classifier reads only each sequence's first token, so in inference its last layer computes no other."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.modeling_outputs import BaseModelOutputWithPastAndCrossAttentions

from ..modeling.attention.kernel import Kernel
from ..modeling.attention.layout import Layout
from ..modeling.attention.packing import PackedLayout, packed
from ..modeling.attention.plan import whole_sequence_tiles
from ..modeling.attention.projections import Projections
from ..modeling.layers import PlainStack, is_watched
from ..modeling.training import is_sharded
from .registry import attention_modules

PERMITTED = "first tokens suffice"  # A key of a layout's cache.


def use_first_token_stack(head: nn.Module) -> None:
    for module in head.modules():
        if type(module) is PlainStack:
            module.__class__ = FirstTokenStack


def permit_first_tokens(head: PreTrainedModel, layout: Layout) -> None:
    """Mark a head's layout, where nobody could tell. In training all the last layer's weights need a gradient."""
    is_inference = not (head.training or torch.is_grad_enabled() or layout.exporting)
    settings = layout.settings
    see_all = not settings.causal and settings.attention != "linear"
    if is_inference and see_all and all(extent.first_is_global for extent in layout.extents):
        layout.cache[PERMITTED] = not is_sharded(head) and not is_watched(head.children())


class FirstTokenStack(PlainStack):
    """Where its layout permits that, it gives just each sequence's first token: (batch, 1, hidden size)."""

    def forward(
        self, hidden_states: Tensor, attention_mask: Tensor, **kwargs: Any
    ) -> BaseModelOutputWithPastAndCrossAttentions:
        *layers, last = self.layer
        is_permitted = "layout" in kwargs and kwargs["layout"].cache.get(PERMITTED)
        is_moved_on_call = "forward" in vars(last)  # By Accelerate, under a device map.
        if not is_permitted or is_moved_on_call or self.needs_usual_shapes(kwargs):
            return super().forward(hidden_states, attention_mask, **kwargs)
        layout = self.choose_layout(attention_mask, kwargs)
        hidden = layout.pack(hidden_states)
        for layer in layers:
            hidden = layer(hidden, layout)
        hidden = layout.unpack(hidden)
        first = last.finish(_attend_first_tokens(last, hidden, layout), layout.first_tokens(hidden))  # type: ignore[operator]
        return BaseModelOutputWithPastAndCrossAttentions(last_hidden_state=first)


def _attend_first_tokens(layer: nn.Module, hidden: Tensor, layout: Layout) -> Tensor:
    """Where the projections can be folded, no other token is projected."""
    [attention] = attention_modules(layer)
    projections = Projections(
        hidden,
        local=(),
        local_layers=(),
        global_layers=attention.global_layers(layout.settings) or attention.layers(""),
        head_shape=(attention.num_heads, attention.head_size),
        sharpness=layout.settings.sharpness_of(attention.layer_idx),
    )
    batches = [(layout, projections)]
    apart = packed(layout, apart=True) if attention.sequences_apart else None
    if isinstance(apart, PackedLayout):
        layouts = [sub_batch.layout for sub_batch in apart.sub_batches]
        batches = list(zip(layouts, projections.pack(apart).split(apart), strict=True))

    outputs = []
    for batch_layout, batch_projections in batches:
        tiles = whole_sequence_tiles(batch_layout, batch_layout.first_columns[:, None])
        outputs.append(batch_projections.attend_globally(batch_layout, tiles, Kernel(attention.scaling)))
    return torch.cat(outputs).reshape(layout.batch, 1, -1)
