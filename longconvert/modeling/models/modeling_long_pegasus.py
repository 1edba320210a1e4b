"""Pegasus with a sparse encoder."""

from transformers import PegasusConfig
from transformers.models.pegasus import modeling_pegasus as stock

from ..attention.self_attention import SparseSelfAttention
from ..heads import LongHead
from ..shared.bart_style import BartStyleCrossAttention, BartStyleEncoder, BartStyleModel
from ..shared.seq2seq import LongGenerationHead, LongSeq2SeqConfig


class LongPegasusConfig(LongSeq2SeqConfig, PegasusConfig):
    model_type = "long-pegasus"
    heads = ("Seq2SeqLM",)


class LongPegasusEncoder(BartStyleEncoder, stock.PegasusEncoder):
    config_class = LongPegasusConfig
    position_offset = 0
    _can_record_outputs = {"hidden_states": stock.PegasusEncoderLayer, "attentions": SparseSelfAttention}


class LongPegasusCrossAttention(BartStyleCrossAttention, stock.PegasusAttention):
    pass


class LongPegasusModel(BartStyleModel, stock.PegasusModel):
    config_class = LongPegasusConfig
    encoder_class = LongPegasusEncoder
    cross_attention_class = LongPegasusCrossAttention


class LongPegasusForConditionalGeneration(LongGenerationHead, LongHead, stock.PegasusForConditionalGeneration):
    config_class = LongPegasusConfig
    base_class = LongPegasusModel
