"""What the encoders with rotary positions share. They have no position table, and so need no new weights."""

from typing import Any

from torch import Tensor

from ..attention.layout import Layout
from ..attention.projections import Rotary
from ..attention.self_attention import SparseSelfAttention
from ..config import LongConfig
from ..layers import PacksTokens


class RotaryConfig(LongConfig):
    has_position_table = False
    required_settings = {"positions": "rotary"}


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
        batch = hidden_states.shape[0]  # With `len`, an exported graph would serve only one batch size.
        cos, sin = (part.expand(batch, -1, -1).flatten(0, 1)[:, None] for part in position_embeddings)
        attended, weights = self.attend(hidden_states, layout, output_attentions, rotary=Rotary(cos, sin))
        return self.project_output(attended), weights


class RotaryStack(PacksTokens):
    """Listed between `LongEncoder` and a stock base model, whose `forward` runs its layers itself.

    That `forward` treats tokens one by one outside attention, so it is given the batch without its padding.
    """

    def forward(self, attention_mask: Tensor, **kwargs: Any) -> Any:
        kwargs.pop("first_token_only", None)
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
