"""The one attention module, which every family uses. It projects, and leaves the rest to a back end."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig
from transformers.integrations import is_deepspeed_zero3_enabled

from .backend import AttentionInputs, Backend
from .flex import FlexBackend
from .kernel import Kernel, RelativeBias
from .layout import Layout
from .oracle import OracleBackend
from .projections import Projections, are_clones
from .settings import Settings
from .tiled import TiledBackend

BACKENDS: dict[str, Backend] = {"sdpa": TiledBackend(), "flex_attention": FlexBackend(), "oracle": OracleBackend()}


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
        layout: Tensor | Layout | None,
        output_attentions: bool = False,
        relative: RelativeBias | None = None,
        layer: int | None = None,
        cache: Any = None,
    ) -> tuple[Tensor, Tensor | None]:
        """`forward`, with what some families add: a relative bias, the depth of a shared module, or a cache."""
        if not isinstance(layout, Layout):
            layout = Layout(_checked_mask(layout, hidden), self.settings)
        settings = layout.settings
        inputs = AttentionInputs(
            Projections(hidden, self.project(hidden, cache), self._layers(""), self.global_layers(settings)),
            layout,
            Kernel(self.scaling, self.dropout.p if self.training else 0.0, settings.random_bias, relative),
            layer=self.layer_idx if layer is None else layer,
            tile_size=self.tile_size,
            # Reentrant checkpointing runs first without gradients, and must draw the same dropout both times.
            # Under ZeRO-3 every process must call the same modules, whether or not it has global tokens.
            may_learn=self.training or torch.is_grad_enabled() or is_deepspeed_zero3_enabled(),
        )
        backend = self.backend or BACKENDS.get(getattr(self.config, "_attn_implementation", ""), BACKENDS["sdpa"])
        output = backend.attend(inputs).reshape(*hidden.shape[:2], -1)
        return output, backend.weights(inputs) if output_attentions else None

    def project(self, hidden: Tensor, cache: Any = None) -> tuple[Tensor, ...]:
        """The local query, key and value, each (batch * tokens, heads, head size)."""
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
