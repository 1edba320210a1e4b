"""BART with a sparse encoder."""

from torch import Tensor
from transformers import BartConfig
from transformers.models.bart import modeling_bart as stock

from ..attention.self_attention import SparseSelfAttention
from ..heads import LongHead
from ..shared.bart_style import BartStyleCrossAttention, BartStyleEncoder, BartStyleModel
from ..shared.seq2seq import LongGenerationHead, LongSeq2SeqConfig
from ..shared.seq2seq_heads import LongSeq2SeqClassificationHead, LongSeq2SeqQuestionHead


class LongBartConfig(LongSeq2SeqConfig, BartConfig):
    model_type = "long-bart"


class LongBartEncoder(BartStyleEncoder, stock.BartEncoder):
    config_class = LongBartConfig
    _can_record_outputs = {"hidden_states": stock.BartEncoderLayer, "attentions": SparseSelfAttention}


class LongBartCrossAttention(BartStyleCrossAttention, stock.BartAttention):
    pass


class LongBartModel(BartStyleModel, stock.BartModel):
    config_class = LongBartConfig
    encoder_class = LongBartEncoder
    cross_attention_class = LongBartCrossAttention


class LongBartForConditionalGeneration(LongGenerationHead, LongHead, stock.BartForConditionalGeneration):
    config_class = LongBartConfig
    base_class = LongBartModel


class LongBartHead(LongHead):
    def shift_right(self, input_ids: Tensor) -> Tensor:
        return stock.shift_tokens_right(input_ids, self.config.pad_token_id, self.config.decoder_start_token_id)


class LongBartForSequenceClassification(
    LongSeq2SeqClassificationHead, LongBartHead, stock.BartForSequenceClassification
):
    config_class = LongBartConfig
    base_class = LongBartModel


class LongBartForQuestionAnswering(LongSeq2SeqQuestionHead, LongBartHead, stock.BartForQuestionAnswering):
    config_class = LongBartConfig
    base_class = LongBartModel
