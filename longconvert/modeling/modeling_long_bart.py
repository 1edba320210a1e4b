"""BART with a sparse encoder. The decoder is the stock one."""

from transformers import BartConfig
from transformers.models.bart import modeling_bart as stock

from .attention import SparseSelfAttention
from .seq2seq import LongSeq2SeqConfig, LongSeq2SeqEncoder, LongSeq2SeqHead, LongSeq2SeqModel


class LongBartConfig(LongSeq2SeqConfig, BartConfig):
    model_type = "long-bart"


class LongBartEncoder(LongSeq2SeqEncoder, stock.BartEncoder):
    config_class = LongBartConfig
    _can_record_outputs = {"hidden_states": stock.BartEncoderLayer, "attentions": SparseSelfAttention}


class LongBartModel(LongSeq2SeqModel, stock.BartModel):
    config_class, encoder_class = LongBartConfig, LongBartEncoder


class LongBartForConditionalGeneration(LongSeq2SeqHead, stock.BartForConditionalGeneration):
    config_class, base_class = LongBartConfig, LongBartModel
