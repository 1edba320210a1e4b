"""The encoder and the attention modules of the families that are laid out as BART is."""

from typing import Any, ClassVar

from torch import Tensor, nn
from transformers import PreTrainedConfig

from ..attention.layout import Layout
from ..attention.masks import positions
from ..attention.self_attention import SparseSelfAttention
from ..base import with_attention_flag
from .cross_attention import LongCrossAttention
from .seq2seq import LongSeq2SeqEncoder, LongSeq2SeqModel


class BartStyleAttention(SparseSelfAttention):
    projection_names = ("q_proj", "k_proj", "v_proj")
    dropout_field = "attention_dropout"

    def __init__(self, config: PreTrainedConfig, layer_idx: int) -> None:
        super().__init__(config, layer_idx)
        self.out_proj = nn.Linear(config.d_model, config.d_model)

    def forward(  # type: ignore[override]
        self, hidden_states: Tensor, *, layout: Layout, output_attentions: bool = False, **_: Any
    ) -> tuple[Tensor, Tensor | None]:
        output, weights = self.attend(hidden_states, layout, output_attentions)
        return self.out_proj(output), weights


class BartStyleCrossAttention(LongCrossAttention):
    projection_names = ("q_proj", "k_proj", "v_proj", "out_proj")

    def __init__(self, config: PreTrainedConfig, layer_idx: int) -> None:
        sizes = config.d_model, config.decoder_attention_heads, config.attention_dropout
        super().__init__(*sizes, is_decoder=True, config=config, layer_idx=layer_idx)  # type: ignore[call-arg]

    def forward(
        self, hidden_states: Tensor, key_value_states: Tensor, attention_mask: Tensor | None = None, **kwargs: Any
    ) -> tuple[Tensor, Tensor | None]:
        return self.attend(hidden_states, key_value_states, attention_mask, kwargs)


class AddedPositions(nn.Embedding):
    """A position table that the encoder reads itself, since the stock `forward` counts from the first column."""

    def forward(self, tokens: Tensor, position_ids: Tensor | None = None) -> Tensor:
        return self.weight.new_zeros(()) if position_ids is None else super().forward(position_ids)


class BartStyleEncoder(LongSeq2SeqEncoder):
    position_offset = 2  # The index of the first position's embedding.
    embed_scale = 1.0  # For a stock encoder that scales the token embeddings itself.

    def __init__(self, config: PreTrainedConfig) -> None:
        super().__init__(config)
        self.max_source_positions = config.current_settings().max_length
        self.embed_positions = AddedPositions(self.max_source_positions + self.position_offset, config.d_model)
        for index, layer in enumerate(self.layers):
            layer.self_attn = BartStyleAttention(config, index)
        self.post_init()

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        global_attention_mask: Tensor | None = None,
        **kwargs: Any,
    ) -> Any:
        layout = self.layout_for(input_ids, inputs_embeds, attention_mask, global_attention_mask)
        embeds = self.embed_tokens(input_ids) * self.embed_scale if inputs_embeds is None else inputs_embeds
        embeds = embeds + self.embed_positions(embeds, position_ids=positions(layout.real) + self.position_offset)
        kwargs = with_attention_flag(self.config, kwargs)
        return super().forward(inputs_embeds=embeds, attention_mask=layout.signed_mask, layout=layout, **kwargs)


class BartStyleModel(LongSeq2SeqModel):
    cross_attention_class: ClassVar[type[BartStyleCrossAttention]]

    def replace_cross_attention(self) -> None:
        for index, layer in enumerate(self.decoder.layers):
            layer.encoder_attn = self.cross_attention_class(self.config, index)
