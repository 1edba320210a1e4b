"""mBART with a sparse encoder."""

from torch import Tensor
from transformers import MBartConfig
from transformers.models.mbart import modeling_mbart as stock

from ..attention.self_attention import SparseSelfAttention
from ..heads import LongHead
from ..shared.bart_style import BartStyleCrossAttention, BartStyleEncoder, BartStyleModel
from ..shared.seq2seq import LongGenerationHead, LongSeq2SeqConfig
from ..shared.seq2seq_heads import LongSeq2SeqClassificationHead, LongSeq2SeqQuestionHead


class LongMBartConfig(LongSeq2SeqConfig, MBartConfig):
    model_type = "long-mbart"


class LongMBartEncoder(BartStyleEncoder, stock.MBartEncoder):
    config_class = LongMBartConfig
    _can_record_outputs = {"hidden_states": stock.MBartEncoderLayer, "attentions": SparseSelfAttention}


class LongMBartCrossAttention(BartStyleCrossAttention, stock.MBartAttention):
    pass


class LongMBartModel(BartStyleModel, stock.MBartModel):
    config_class = LongMBartConfig
    encoder_class = LongMBartEncoder
    cross_attention_class = LongMBartCrossAttention


class LongMBartForConditionalGeneration(LongGenerationHead, LongHead, stock.MBartForConditionalGeneration):
    config_class = LongMBartConfig
    base_class = LongMBartModel


class LongMBartHead(LongHead):
    def shift_right(self, input_ids: Tensor) -> Tensor:
        return stock.shift_tokens_right(input_ids, self.config.pad_token_id)


class LongMBartForSequenceClassification(
    LongSeq2SeqClassificationHead, LongMBartHead, stock.MBartForSequenceClassification
):
    config_class = LongMBartConfig
    base_class = LongMBartModel


class LongMBartForQuestionAnswering(LongSeq2SeqQuestionHead, LongMBartHead, stock.MBartForQuestionAnswering):
    config_class = LongMBartConfig
    base_class = LongMBartModel
