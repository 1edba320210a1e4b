"""What every encoder-decoder shares: a sparse encoder, under a decoder that can read all its states."""

from typing import Any, ClassVar

from torch import Tensor
from transformers import EncoderDecoderCache, PreTrainedConfig

from ..arguments import long_forward
from ..base import LongPreTrainedModel
from ..config import LongConfig
from ..settings import Settings


class LongSeq2SeqConfig(LongConfig):
    """`max_position_embeddings` stays the decoder's. The encoder's length is `max_length`."""

    heads: ClassVar[tuple[str, ...]] = ("Seq2SeqLM", "SequenceClassification", "QuestionAnswering")
    renamed_heads = {"Seq2SeqLM": "ForConditionalGeneration"}
    takes_cache = True

    def decoder_length(self: Any) -> int:
        """The most tokens that the decoder was made to read at once."""
        return self.max_position_embeddings


class LongSeq2SeqEncoder(LongPreTrainedModel):
    """An encoder whose input may open with an instruction, which is global along with the default global tokens."""

    def choose_globals(self, real: Tensor, input_ids: Tensor | None, settings: Settings) -> Tensor:
        prefix = settings.global_prefix if settings.global_tokens == "auto" else 0
        return super().choose_globals(real, input_ids, settings) | (real.long().cumsum(1) <= prefix)


class LongSeq2SeqModel(LongPreTrainedModel):
    """A model that holds the encoder and the decoder. A family says how to `replace_cross_attention`."""

    encoder_class: ClassVar[type[LongSeq2SeqEncoder]]

    def __init__(self, config: PreTrainedConfig) -> None:
        super().__init__(config)
        self.encoder = self.encoder_class(config)
        self.replace_cross_attention()
        self.post_init()

    def replace_cross_attention(self) -> None:
        """Put a `LongCrossAttention` in each layer of the decoder."""
        raise NotImplementedError

    @long_forward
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
        self._check_decoder_input(decoder_input_ids, kwargs.get("decoder_inputs_embeds"), input_ids)
        if encoder_outputs is None:
            encoder_outputs = self.encoder(
                input_ids, attention_mask, inputs_embeds, global_attention_mask, return_dict=True, **recording(kwargs)
            )
        if attention_mask is not None:  # The decoder only needs to know the padding.
            attention_mask = attention_mask >= 0 if attention_mask.dim() == 4 else attention_mask[:, None, None] != 0
        return super().forward(
            input_ids, attention_mask, decoder_input_ids, decoder_attention_mask, encoder_outputs, **kwargs
        )

    def _check_decoder_input(self, *candidates: Tensor | None) -> None:
        read = next((tokens for tokens in candidates if tokens is not None), None)
        limit = self.config.decoder_length()
        if self.config.has_position_table and read is not None and read.shape[1] > limit:
            raise ValueError(
                f"The decoder was given {read.shape[1]} tokens and takes {limit}. Pass shorter decoder_input_ids or "
                "labels; without either, it reads the whole input."
            )


class LongGenerationHead(LongPreTrainedModel):
    """The language-modelling head. In `generate`, the beams of an example share its encoder states, keys and values."""

    @long_forward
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

    def _expand_inputs_for_generation(self, **kwargs: Any) -> Any:
        """Repeat the inputs for each beam, but not the encoder's output."""
        return super()._expand_inputs_for_generation(**kwargs | {"is_encoder_decoder": False})

    def _reorder_cache(self, cache: EncoderDecoderCache, beam_idx: Tensor) -> EncoderDecoderCache:
        """A beam only ever continues one of the same example, so the encoder's keys and values stay where they are."""
        cache.self_attention_cache.reorder_cache(beam_idx)
        return cache


def recording(kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments that ask for hidden states and attention maps."""
    return {name: kwargs[name] for name in ("output_attentions", "output_hidden_states") if name in kwargs}
