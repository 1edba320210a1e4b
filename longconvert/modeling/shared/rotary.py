"""What the encoders with rotary positions share. They have no position table, and so need no new weights."""

from typing import Any

import torch
from torch import Tensor

from ..attention.layout import Layout
from ..attention.projections import Rotary
from ..attention.self_attention import SparseSelfAttention
from ..config import LongConfig
from ..layers import PacksTokens
from ..settings import Settings


class RotaryConfig(LongConfig):
    has_position_table = False
    required_settings = {"positions": "rotary"}

    def fixed_window(self, layer: int) -> int | None:
        """A layer's window in the source, both sides together. Such a layer keeps it, whatever the settings say."""
        return None


def with_fixed_window(settings: Settings, window: int) -> Settings:
    """The settings of a layer that has a window in the source: it has no global tokens, and no length is dense."""
    return Settings(
        max_length=settings.max_length,
        window=window,
        causal=settings.causal,
        global_tokens="none",
        global_projections=False,
        positions=settings.positions,
    )


class RotaryAttention(SparseSelfAttention):
    """Takes the angles that the stock model has worked out, and ends with the family's `project_output`."""

    dropout_field = "attention_dropout"

    def project_output(self, attended: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(  # type: ignore[override]
        self,
        hidden_states: Tensor,
        *,
        position_embeddings: tuple[Tensor, Tensor],
        layout: Layout,
        output_attentions: bool = False,
        **_: Any,
    ) -> tuple[Tensor, Tensor | None]:
        layout = self._own_layout(layout)
        batch = hidden_states.shape[0]  # With `len`, an exported graph would serve only one batch size.
        cos, sin = (part.expand(batch, -1, -1).flatten(0, 1)[:, None] for part in position_embeddings)
        attended, weights = self.attend(hidden_states, layout, output_attentions, rotary=Rotary(cos, sin))
        return self.project_output(attended), weights

    @torch.compiler.disable
    def _own_layout(self, layout: Layout) -> Layout:
        window = self.config.fixed_window(self.layer_idx)
        if window is None:
            return layout
        key = ("fixed window", window)
        if key not in layout.cache:
            layout.cache[key] = layout.rebuilt(layout.mask.clamp(max=0), with_fixed_window(layout.settings, window))
        return layout.cache[key]


class RotaryStack(PacksTokens):
    """Listed between `LongEncoder` and a stock base model, whose `forward` runs its layers itself.

    That `forward` treats tokens one by one outside attention, so it is given the batch without its padding.
    """

    def forward(self, attention_mask: Tensor, **kwargs: Any) -> Any:
        kwargs.pop("token_type_ids", None)  # Some tokenizers give them, and these models have none.
        layout = self.choose_layout(attention_mask, kwargs)
        for name in ("input_ids", "inputs_embeds", "position_ids"):
            tokens = kwargs[name]
            if tokens is not None:
                kwargs[name] = layout.pack(tokens.expand(layout.batch, *tokens.shape[1:]))
        output = super().forward(attention_mask=attention_mask, layout=layout, **kwargs)  # type: ignore[misc]
        output.last_hidden_state = layout.as_output(layout.unpack(output.last_hidden_state))
        return output


class PoolsByMask:
    """Listed between one of our heads and a stock head that averages over the tokens of its `attention_mask`."""

    def forward(self, attention_mask: Tensor, **kwargs: Any) -> Any:
        signed = attention_mask[:, 0, 0]
        masks = {"attention_mask": (signed >= 0).long(), "global_attention_mask": (signed > 0).long()}
        return super().forward(**masks, **kwargs)  # type: ignore[misc]
