"""T5, Flan-T5 and mT5 with a sparse encoder. The names say Sparse, since Transformers has a LongT5 of its own."""

from typing import Any

from torch import Tensor
from transformers import T5Config
from transformers.models.t5 import modeling_t5 as stock

from ..heads import LongHead
from ..shared.cross_attention import LongCrossAttention
from ..shared.seq2seq import LongGenerationHead, LongSeq2SeqConfig, LongSeq2SeqModel
from ..shared.seq2seq_heads import LongSeq2SeqClassificationHead, LongSeq2SeqQuestionHead
from ..shared.t5_stack import RelativePositions, SparseT5Stack


class LongSparseT5Config(RelativePositions, LongSeq2SeqConfig, T5Config):
    model_type = "long-t5"

    def decoder_length(self) -> int:
        return self.longconvert.get("source_length", 512)


class LongSparseT5Stack(SparseT5Stack):
    config_class = LongSparseT5Config


class LongSparseT5CrossAttention(LongCrossAttention, stock.T5Attention):
    projection_names = ("q", "k", "v", "o")

    def __init__(self, config: LongSparseT5Config, layer_idx: int) -> None:
        super().__init__(config, layer_idx=layer_idx)
        self.head_dim = config.d_kv

    def forward(
        self, hidden_states: Tensor, mask: Tensor | None, key_value_states: Tensor, **kwargs: Any
    ) -> tuple[Tensor, None, Tensor | None]:
        """Returns no position bias, where the stock class returns zeros."""
        output, weights = self.attend(hidden_states, key_value_states, mask, kwargs)
        return output, None, weights


class LongSparseT5Base(LongSeq2SeqModel):
    """Most of T5's heads hold the encoder and the decoder themselves."""

    encoder_class = LongSparseT5Stack

    def replace_cross_attention(self) -> None:
        for index, block in enumerate(self.decoder.block):
            block.layer[1].EncDecAttention = LongSparseT5CrossAttention(self.config, index)


class LongSparseT5Model(LongSparseT5Base, stock.T5Model):
    config_class = LongSparseT5Config


class LongSparseT5ForConditionalGeneration(  # type: ignore[misc]
    LongGenerationHead, LongSparseT5Base, stock.T5ForConditionalGeneration
):
    config_class = LongSparseT5Config


class LongSparseT5ForSequenceClassification(LongSeq2SeqClassificationHead, LongHead, stock.T5ForSequenceClassification):
    config_class = LongSparseT5Config
    base_class = LongSparseT5Model
    shift_right = stock.T5PreTrainedModel._shift_right


class LongSparseT5ForQuestionAnswering(LongSeq2SeqQuestionHead, LongSparseT5Base, stock.T5ForQuestionAnswering):
    config_class = LongSparseT5Config
    shift_right = stock.T5PreTrainedModel._shift_right
