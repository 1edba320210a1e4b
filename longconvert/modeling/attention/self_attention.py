"""The one attention module, which every family uses. It projects, and leaves the rest to a back end."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from transformers import Cache, PreTrainedConfig
from transformers.integrations import is_deepspeed_zero3_enabled

from ..settings import Settings
from .backend import AttentionInputs, Backend
from .kernel import Kernel, RelativeBias
from .layout import Layout, make_layout
from .maps import attention_map
from .packing import PackedLayout, packed
from .projections import Projections, Rotary, split_heads
from .sdpa import SdpaBackend

BACKENDS: dict[str, Backend] = {"sdpa": SdpaBackend()}  # By `attn_implementation`. Importing longconvert adds others.


class SparseSelfAttention(nn.Module):
    """Longformer, BigBird, full or linear self-attention, at a cost linear in the length.

    Args:
        config: Gives `hidden_size`, `num_attention_heads`, the attention dropout and, if the model is converted,
            the settings.
        layer_idx: The layer, for settings that differ by layer and for BigBird's random blocks.
        **settings: Override the config's, such as `attention="bigbird"` or `window=128`.
    """

    # What a family changes in a subclass.
    projection_names: tuple[str, ...] = ("query", "key", "value")
    dropout_field = "attention_probs_dropout_prob"
    head_size_field: str | None = None  # Where the heads together need not be as wide as the hidden states.
    has_bias = True
    tile_size = 64

    def __init__(self, config: PreTrainedConfig, layer_idx: int = 0, **settings: Any) -> None:
        super().__init__()
        self.config = config
        self.layer_idx = layer_idx
        self.overrides = Settings.given(settings)
        self.backend: Backend | None = None  # By default the one that `attn_implementation` names.
        # Rounding to int8 or bf16 magnifies the last bits of attention, so there they must not depend on the batch.
        self.sequences_apart = False
        self.joint_projection: Callable[[Tensor], list[Tensor]] | None = None  # A faster way to all three.
        self.num_heads = config.num_attention_heads
        if not self.head_size_field and config.hidden_size % self.num_heads:
            raise ValueError(f"The hidden size {config.hidden_size} is not a multiple of the {self.num_heads} heads.")
        self.head_size = getattr(config, self.head_size_field or "", config.hidden_size // self.num_heads)
        self.scaling = self.head_size**-0.5
        self.dropout = nn.Dropout(getattr(config, self.dropout_field, 0.0))
        suffixes = ("", "_global") if self.settings.global_projections else ("",)
        for name in self.projection_names:
            for suffix in suffixes:
                self.add_module(name + suffix, self.make_projection(name))

    def make_projection(self, name: str) -> nn.Linear:
        return nn.Linear(self.config.hidden_size, self.num_heads * self.head_size, self.has_bias)

    @property
    def settings(self) -> Settings:
        return Settings.from_saved((getattr(self.config, "longconvert", None) or {}) | self.overrides)

    @torch.compiler.disable  # The plan depends on the mask's values, and the work is in fused kernels already.
    def attend(
        self,
        hidden_states: Tensor,
        attention_mask: Tensor | Layout | None = None,
        output_attentions: bool = False,
        relative: RelativeBias | None = None,
        layer: int | None = None,
        cache: Cache | None = None,
        rotary: Rotary | None = None,
        **_: Any,
    ) -> tuple[Tensor, Tensor | None]:
        """The output, shaped like `hidden_states` and zero on padding, and the weights or None.

        Args:
            hidden_states: (batch, tokens, hidden size).
            attention_mask: (batch, tokens) or (batch, 1, 1, tokens): negative for padding, 0 for local and
                positive for global tokens. By default every token is local. A model passes its `Layout` instead.
            output_attentions: Also return the weights before dropout, as dense (batch, heads, tokens, tokens) maps.
            relative: A bias by the distance between a query and a key.
            layer: The depth of this call, for a module that several layers share.
            cache: The keys and values of earlier tokens.
            rotary: The angles of the tokens, each (batch * tokens, 1, head size).
        """
        if layer is None:
            layer = self.layer_idx
        inputs = self._inputs(hidden_states, attention_mask, relative, layer, cache, rotary)
        weights = attention_map(inputs) if output_attentions else None

        given = inputs.layout
        layout = packed(given, apart=True) if self.sequences_apart else given
        if layout is not given:
            inputs = replace(inputs, projections=inputs.projections.pack(layout), layout=layout)
        backend = self.backend_for(inputs)
        if backend.takes_packed or not isinstance(layout, PackedLayout):
            output = backend.attend(inputs)
        else:
            parts = []
            for sub_batch, projections in zip(layout.sub_batches, inputs.projections.split(layout), strict=True):
                part = backend.attend(replace(inputs, projections=projections, layout=sub_batch.layout))
                parts.append(sub_batch.unpad(part))
            output = torch.cat(parts) if len(parts) > 1 else parts[0]
        if layout is not given:
            output = layout.unpack(output[None])
        return output.reshape(*hidden_states.shape[:2], -1), weights

    forward = attend  # A family whose layers call their attention otherwise has its own `forward`.

    def backend_for(self, inputs: AttentionInputs) -> Backend:
        backend = self.backend or BACKENDS.get(getattr(self.config, "_attn_implementation", "sdpa"))
        return backend if backend and backend.serves(inputs) else BACKENDS["sdpa"]

    def _inputs(
        self,
        hidden: Tensor,
        mask: Tensor | Layout | None,
        relative: RelativeBias | None,
        layer: int,
        cache: Cache | None,
        rotary: Rotary | None,
    ) -> AttentionInputs:
        """Project the tokens, and gather all else that a back end needs."""
        if isinstance(mask, Layout):
            layout, layers = mask, range(self.config.num_hidden_layers)
        else:
            layout, layers = make_layout(_checked_mask(mask, hidden), self.settings), range(layer, layer + 1)
        settings = layout.settings

        hidden = _autocast_input(hidden)
        query, key, value = self.project(hidden, cache)
        if rotary:
            query = rotary.rotate(query)
            key = rotary.rotate(key)
        projections = Projections(
            hidden,
            local=(query, key, value),
            local_layers=self.layers(""),
            global_layers=self.global_layers(settings),
            head_shape=(self.num_heads, self.head_size),
            sharpness=settings.sharpness_of(layer),
            rotary=rotary,
        )
        kernel = Kernel(self.scaling, self.dropout.p if self.training else 0.0, settings.random_bias, relative)
        # Reentrant checkpointing runs first without gradients, and must draw the same dropout both times.
        # Under ZeRO-3 every process must call the same modules, whether or not it has global tokens.
        may_learn = self.training or torch.is_grad_enabled() or is_deepspeed_zero3_enabled()
        tile_size = self.tile_size
        if not (hidden.is_cpu or layout.exporting or relative or settings.attention == "bigbird"):
            tile_size = max(tile_size, settings.window_of(layer) // 2)  # Then each key is copied about three times.
        return AttentionInputs(projections, layout, kernel, layer, layers, tile_size, may_learn)

    def project(self, hidden: Tensor, cache: Cache | None = None) -> tuple[Tensor, ...]:
        """The local query, key and value, each (batch * tokens, heads, head size)."""
        if self.joint_projection is not None:
            return tuple(map(self.by_head, self.joint_projection(hidden)))
        return tuple(split_heads(layer(hidden), self.num_heads, self.head_size) for layer in self.layers(""))

    def by_head(self, states: Tensor) -> Tensor:
        return states.reshape(-1, self.num_heads, self.head_size)

    def layers(self, suffix: str) -> tuple[nn.Module, ...]:
        return tuple(getattr(self, name + suffix) for name in self.projection_names)

    def global_layers(self, settings: Settings) -> tuple[nn.Module, ...]:
        if not settings.global_projections:
            return ()
        if not all(hasattr(self, f"{name}_global") for name in self.projection_names):
            raise ValueError("This model was made without global projections; convert it again to add them.")
        layers = self.layers("_global")
        return () if layers == self.layers("") else layers


def _autocast_input(hidden: Tensor) -> Tensor:
    """Under autocast each projection would make, and keep for the backward pass, a copy of its own."""
    device_type = hidden.device.type
    is_autocast = torch.amp.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type)
    return hidden.to(torch.get_autocast_dtype(device_type)) if is_autocast and hidden.dtype == torch.float32 else hidden


def _checked_mask(mask: Tensor | None, hidden: Tensor) -> Tensor:
    batch, width = hidden.shape[:2]
    if mask is None:
        return hidden.new_zeros(batch, width)
    shapes = (batch, width), (batch, 1, 1, width)
    if not torch.compiler.is_exporting() and (mask.shape not in shapes or mask.dtype == torch.bool):
        raise ValueError(
            f"The mask must be signed (negative = masked, 0 = local, positive = global) and shaped "
            f"{shapes[0]} or {shapes[1]}; got {mask.dtype} {tuple(mask.shape)}. In a stock model, pass "
            "(attention_mask - 1)[:, None, None, :] as the model's mask; see docs/own-head.md."
        )
    return mask.flatten(1)
