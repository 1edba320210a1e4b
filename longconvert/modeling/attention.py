"""The one attention module, which every family uses. It projects, and leaves the rest to a back end."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig
from transformers.integrations import is_deepspeed_zero3_enabled

from .backend import AttentionInputs, Backend
from .flex import FlexBackend
from .kernel import Kernel, RelativeBias
from .layout import FirstTokens, Layout
from .oracle import OracleBackend
from .packing import PackedLayout, packed
from .plan import whole_sequence_tile
from .projections import Projections, are_clones
from .settings import Settings
from .tiled import TiledBackend
from .varlen import VarlenBackend

BACKENDS: dict[str, Backend] = {
    "sdpa": TiledBackend(),
    "flex_attention": FlexBackend(),
    "varlen": VarlenBackend(),
    "oracle": OracleBackend(),
}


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
        self.config, self.layer_idx, self.overrides = config, layer_idx, Settings.given(settings)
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
                self.add_module(
                    name + suffix, nn.Linear(config.hidden_size, self.num_heads * self.head_size, self.has_bias)
                )

    @property
    def settings(self) -> Settings:
        return Settings.from_saved((getattr(self.config, "longconvert", None) or {}) | self.overrides)

    def forward(
        self,
        hidden_states: Tensor,
        attention_mask: Tensor | Layout | None = None,
        output_attentions: bool = False,
        **_: Any,
    ) -> tuple[Tensor, Tensor | None]:
        """Attend.

        Args:
            hidden_states: (batch, tokens, hidden size).
            attention_mask: (batch, tokens) or (batch, 1, 1, tokens): negative for padding, 0 for local and
                positive for global tokens. By default every token is local. A model passes its `Layout` instead.
            output_attentions: Also return the weights before dropout, as dense (batch, heads, tokens, tokens) maps.

        Returns:
            The output, shaped like `hidden_states` and zero on padding, and the weights or None.
        """
        return self.attend(hidden_states, attention_mask, output_attentions)

    @torch.compiler.disable  # The plan depends on the mask's values, and the work is in fused kernels already.
    def attend(
        self,
        hidden: Tensor,
        layout: Tensor | Layout | FirstTokens | None,
        output_attentions: bool = False,
        relative: RelativeBias | None = None,
        layer: int | None = None,
        cache: Any = None,
    ) -> tuple[Tensor, Tensor | None]:
        """`forward`, with what some families add: a relative bias, the depth of a shared module, or a cache."""
        layer = self.layer_idx if layer is None else layer
        if isinstance(layout, FirstTokens):
            return self._attend_first_tokens(layout, layer), None
        if isinstance(layout, Layout):
            self.plan(layout)
        else:
            layout = Layout(_checked_mask(layout, hidden), self.settings)
        settings, local = layout.settings, self.project(hidden, cache)
        shape, sharpness = (self.num_heads, self.head_size), settings.sharpness_of(layer)
        inputs = AttentionInputs(
            Projections(hidden, local, self._layers(""), self.global_layers(settings), shape, sharpness),
            layout,
            Kernel(self.scaling, self.dropout.p if self.training else 0.0, settings.random_bias, relative),
            layer=layer,
            tile_size=self.tile_size,
            # Reentrant checkpointing runs first without gradients, and must draw the same dropout both times.
            # Under ZeRO-3 every process must call the same modules, whether or not it has global tokens.
            may_learn=self.training or torch.is_grad_enabled() or is_deepspeed_zero3_enabled(),
        )
        backend = self._backend()
        if isinstance(layout, PackedLayout):
            output = _attend_parts(backend, inputs, layout, hidden[0], *local)
        elif self.sequences_apart and isinstance(apart := packed(layout, apart=True), PackedLayout):
            tokens = (states[apart.index] for states in (hidden.flatten(0, 1), *local))
            output = apart.unpack(_attend_parts(backend, inputs, apart, *tokens)[None])
        else:
            output = backend.attend(inputs)
        return output.reshape(*hidden.shape[:2], -1), backend.weights(inputs) if output_attentions else None

    @torch.compiler.disable
    def plan(self, layout: Layout) -> None:
        """Plan for this layer and all others, unless that is done."""
        if not layout.planned:
            for own in [part.layout for part in layout.parts] if isinstance(layout, PackedLayout) else [layout]:
                self._backend().plan(own, self.config.num_hidden_layers, self.num_heads, self.tile_size)
            layout.planned = True

    def _backend(self) -> Backend:
        return self.backend or BACKENDS.get(getattr(self.config, "_attn_implementation", ""), BACKENDS["sdpa"])

    def _attend_first_tokens(self, given: FirstTokens, layer: int) -> Tensor:
        """(batch, 1, hidden size). Where the projections can be folded, no other token is projected."""
        layout, hidden = given
        layers, batches = self.global_layers(layout.settings) or self._layers(""), [(layout, hidden)]
        if self.sequences_apart and isinstance(apart := packed(layout, apart=True), PackedLayout):
            batches = [(part.layout, tokens[None]) for part, tokens in apart.split(apart.pack(hidden)[0])]
        shape, sharpness = (self.num_heads, self.head_size), layout.settings.sharpness_of(layer)
        outputs = [
            Projections(states, (), (), layers, shape, sharpness).attend_globally(
                own, whole_sequence_tile(own, own.first_columns[:, None]), Kernel(self.scaling)
            )
            for own, states in batches
        ]
        return torch.cat(outputs).reshape(layout.batch, 1, -1)

    def project(self, hidden: Tensor, cache: Any = None) -> tuple[Tensor, ...]:
        """The local query, key and value, each (batch * tokens, heads, head size)."""
        if self.joint_projection is not None:
            return tuple(map(self.by_head, self.joint_projection(hidden)))
        return tuple(self.by_head(layer(hidden)) for layer in self._layers(""))

    def by_head(self, states: Tensor) -> Tensor:
        return states.reshape(-1, self.num_heads, self.head_size)

    def _layers(self, suffix: str) -> tuple[nn.Module, ...]:
        return tuple(getattr(self, name + suffix) for name in self.projection_names)

    def global_layers(self, settings: Settings) -> tuple[nn.Module, ...]:
        if not settings.global_projections:
            return ()
        if not all(hasattr(self, f"{name}_global") for name in self.projection_names):
            raise ValueError("This model was made without global projections; convert it again to add them.")
        layers = self._layers("_global")
        return () if layers == self._layers("") else layers

    def merge_cloned_layers(self) -> None:
        """For inference: where the global projections still equal the local ones, let one module serve as both."""
        layers = self.global_layers(self.settings)
        if layers and all(map(are_clones, self._layers(""), layers)):
            for name in self.projection_names:
                setattr(self, f"{name}_global", getattr(self, name))


def _attend_parts(backend: Backend, inputs: AttentionInputs, layout: PackedLayout, *tokens: Tensor) -> Tensor:
    """Attention for packed hidden states, queries, keys and values."""
    outputs = []
    for part, hidden, *local in layout.split(*tokens):
        own = replace(inputs.projections, hidden=hidden.unflatten(0, part.layout.mask.shape), local=tuple(local))
        outputs.append(part.collect(backend.attend(replace(inputs, projections=own, layout=part.layout))))
    return torch.cat(outputs) if len(outputs) > 1 else outputs[0]


def _checked_mask(mask: Tensor | None, hidden: Tensor) -> Tensor:
    batch, width = hidden.shape[:2]
    if mask is None:
        return hidden.new_zeros(batch, width)
    shapes = (batch, width), (batch, 1, 1, width)
    if not torch.compiler.is_exporting() and (mask.shape not in shapes or mask.dtype == torch.bool):
        raise ValueError(
            f"The mask must be signed (negative = masked, 0 = local, positive = global) and shaped "
            f"{shapes[0]} or {shapes[1]}; got {mask.dtype} {tuple(mask.shape)}."
        )
    return mask.flatten(1)


def attention_modules(model: nn.Module) -> list[SparseSelfAttention]:
    return [module for module in model.modules() if isinstance(module, SparseSelfAttention)]


@contextmanager
def using_backend(model: nn.Module, backend: Backend) -> Iterator[None]:
    """Run this one model's attention on a back end."""
    before = {module: module.backend for module in attention_modules(model)}
    try:
        for module in before:
            module.backend = backend
        yield
    finally:
        for module, own in before.items():
            module.backend = own
