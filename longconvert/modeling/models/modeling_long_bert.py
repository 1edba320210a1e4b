"""BERT with sparse attention."""

from transformers import BertConfig
from transformers.models.bert import modeling_bert as stock

from ..attention.self_attention import SparseSelfAttention
from ..base import LongEncoder, LongPreTrainedModel
from ..config import LongConfig
from ..heads import LongChoiceHead, LongLabelledHead, LongQuestionHead, LongSequenceHead
from ..layers import LongBertStyleLayer


class LongBertConfig(LongConfig, BertConfig):
    model_type = "long-bert"


class LongBertLayer(LongBertStyleLayer, stock.BertLayer):
    pass


class LongBertPreTrainedModel(LongPreTrainedModel, stock.BertPreTrainedModel):
    """The base class for a head of your own."""

    config_class = LongBertConfig


class LongBertModel(LongEncoder, stock.BertModel):
    config_class = LongBertConfig
    _no_split_modules = ["BertEmbeddings", "LongBertLayer"]
    _can_record_outputs = {"hidden_states": LongBertLayer, "attentions": SparseSelfAttention}

    def make_sparse(self) -> None:
        self.encoder = LongBertLayer.stack(self.config)


class LongBertForMaskedLM(LongLabelledHead, stock.BertForMaskedLM):
    config_class = LongBertConfig
    base_class = LongBertModel


class LongBertForQuestionAnswering(LongQuestionHead, stock.BertForQuestionAnswering):
    config_class = LongBertConfig
    base_class = LongBertModel


class LongBertForSequenceClassification(LongSequenceHead, stock.BertForSequenceClassification):
    config_class = LongBertConfig
    base_class = LongBertModel


class LongBertForTokenClassification(LongLabelledHead, stock.BertForTokenClassification):
    config_class = LongBertConfig
    base_class = LongBertModel


class LongBertForMultipleChoice(LongChoiceHead, stock.BertForMultipleChoice):
    config_class = LongBertConfig
    base_class = LongBertModel
