"""mBART with a sparse encoder. The decoder is the stock one."""

from transformers import MBartConfig
from transformers.models.mbart import modeling_mbart as stock

from .attention import SparseSelfAttention
from .seq2seq import LongSeq2SeqConfig, LongSeq2SeqEncoder, LongSeq2SeqHead, LongSeq2SeqModel


class LongMBartConfig(LongSeq2SeqConfig, MBartConfig):
    model_type = "long-mbart"


class LongMBartEncoder(LongSeq2SeqEncoder, stock.MBartEncoder):
    config_class = LongMBartConfig
    _can_record_outputs = {"hidden_states": stock.MBartEncoderLayer, "attentions": SparseSelfAttention}


class LongMBartModel(LongSeq2SeqModel, stock.MBartModel):
    config_class, encoder_class = LongMBartConfig, LongMBartEncoder


class LongMBartForConditionalGeneration(LongSeq2SeqHead, stock.MBartForConditionalGeneration):
    config_class, base_class = LongMBartConfig, LongMBartModel
