"""What BART and mBART share: a sparse encoder with a position table of its own length, under the stock decoder."""

from typing import Any, ClassVar

from torch import Tensor, nn
from transformers import PreTrainedConfig

from .attention import SparseSelfAttention
from .base import LongPreTrainedModel, with_attention_flag
from .config import LongConfig
from .heads import LongHead
from .layout import Layout, make_layout
from .masks import positions

POSITION_OFFSET = 2


class LongSeq2SeqConfig(LongConfig):
    """`max_position_embeddings` stays the decoder's. The encoder's table follows `max_length`."""

    heads = ("Seq2SeqLM",)
    renamed_heads = {"Seq2SeqLM": "ForConditionalGeneration"}


class LongSeq2SeqAttention(SparseSelfAttention):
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


class AddedPositions(nn.Embedding):
    """A position table that the encoder reads itself, since the stock `forward` counts from the first column."""

    def forward(self, tokens: Tensor, position_ids: Tensor | None = None) -> Tensor:
        if position_ids is None:
            return self.weight.new_zeros(())
        return super().forward(position_ids + POSITION_OFFSET)


class LongSeq2SeqEncoder(LongPreTrainedModel):
    def __init__(self, config: PreTrainedConfig) -> None:
        super().__init__(config)
        settings = config.current_settings()
        self.max_source_positions = settings.max_length
        self.embed_positions = AddedPositions(settings.max_length + POSITION_OFFSET, config.d_model)
        for index, layer in enumerate(self.layers):
            layer.self_attn = LongSeq2SeqAttention(config, index)
        self.post_init()

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        global_attention_mask: Tensor | None = None,
        **kwargs: Any,
    ) -> Any:
        mask = self.signed_mask(input_ids, inputs_embeds, attention_mask, global_attention_mask)
        embeds = self.embed_tokens(input_ids) if inputs_embeds is None else inputs_embeds
        embeds = embeds + self.embed_positions(embeds, position_ids=positions(mask[:, 0, 0] >= 0))
        kwargs = with_attention_flag(self.config, kwargs)
        return super().forward(
            inputs_embeds=embeds, attention_mask=mask, layout=make_layout(mask, self.config), **kwargs
        )


class LongSeq2SeqModel(LongPreTrainedModel):
    encoder_class: ClassVar[type[LongSeq2SeqEncoder]]

    def __init__(self, config: PreTrainedConfig) -> None:
        super().__init__(config)
        self.encoder = self.encoder_class(config)
        self.post_init()

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        decoder_input_ids: Tensor | None = None,
        decoder_attention_mask: Tensor | None = None,
        encoder_outputs: Any = None,
        inputs_embeds: Tensor | None = None,
        global_attention_mask: Tensor | None = None,
        **kwargs: Any,
    ) -> Any:
        read = next(
            (
                tokens
                for tokens in (decoder_input_ids, kwargs.get("decoder_inputs_embeds"), input_ids)
                if tokens is not None
            ),
            None,
        )
        if read is not None and read.shape[1] > self.config.max_position_embeddings:
            raise ValueError(
                f"The decoder was given {read.shape[1]} tokens and takes {self.config.max_position_embeddings}. Pass "
                "shorter decoder_input_ids or labels; without either, it reads the whole input."
            )
        if encoder_outputs is None:
            flags = {name: kwargs[name] for name in ("output_attentions", "output_hidden_states") if name in kwargs}
            encoder_outputs = self.encoder(
                input_ids, attention_mask, inputs_embeds, global_attention_mask, return_dict=True, **flags
            )
        if attention_mask is not None:  # The decoder only needs to know the padding.
            attention_mask = attention_mask[:, 0, 0] >= 0 if attention_mask.dim() == 4 else attention_mask != 0
        return super().forward(
            input_ids, attention_mask, decoder_input_ids, decoder_attention_mask, encoder_outputs, **kwargs
        )


class LongSeq2SeqHead(LongHead):
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        decoder_input_ids: Tensor | None = None,
        decoder_attention_mask: Tensor | None = None,
        encoder_outputs: Any = None,
        inputs_embeds: Tensor | None = None,
        decoder_inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,
        global_attention_mask: Tensor | None = None,
        **kwargs: Any,
    ) -> Any:
        return super().forward(
            input_ids,
            attention_mask,
            decoder_input_ids,
            decoder_attention_mask,
            encoder_outputs,
            inputs_embeds=inputs_embeds,
            decoder_inputs_embeds=decoder_inputs_embeds,
            labels=labels,
            global_attention_mask=global_attention_mask,
            **kwargs,
        )
