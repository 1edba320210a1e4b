"""XLM-RoBERTa with sparse attention."""

from transformers import XLMRobertaConfig
from transformers.models.xlm_roberta import modeling_xlm_roberta as stock

from ..attention.self_attention import SparseSelfAttention
from ..base import LongEncoder, LongPreTrainedModel
from ..config import PaddingPositionConfig
from ..heads import LongChoiceHead, LongLabelledHead, LongQuestionHead, LongSequenceHead
from ..layers import LongBertStyleLayer


class LongXLMRobertaConfig(PaddingPositionConfig, XLMRobertaConfig):
    model_type = "long-xlm-roberta"


class LongXLMRobertaLayer(LongBertStyleLayer, stock.XLMRobertaLayer):
    pass


class LongXLMRobertaPreTrainedModel(LongPreTrainedModel, stock.XLMRobertaPreTrainedModel):
    """The base class for a head of your own."""

    config_class = LongXLMRobertaConfig


class LongXLMRobertaModel(LongEncoder, stock.XLMRobertaModel):
    config_class = LongXLMRobertaConfig
    _no_split_modules = ["XLMRobertaEmbeddings", "LongXLMRobertaLayer"]
    _can_record_outputs = {"hidden_states": LongXLMRobertaLayer, "attentions": SparseSelfAttention}

    def make_sparse(self) -> None:
        self.encoder = LongXLMRobertaLayer.stack(self.config)


class LongXLMRobertaForMaskedLM(LongLabelledHead, stock.XLMRobertaForMaskedLM):
    config_class = LongXLMRobertaConfig
    base_class = LongXLMRobertaModel


class LongXLMRobertaForQuestionAnswering(LongQuestionHead, stock.XLMRobertaForQuestionAnswering):
    config_class = LongXLMRobertaConfig
    base_class = LongXLMRobertaModel


class LongXLMRobertaForSequenceClassification(LongSequenceHead, stock.XLMRobertaForSequenceClassification):
    config_class = LongXLMRobertaConfig
    base_class = LongXLMRobertaModel


class LongXLMRobertaForTokenClassification(LongLabelledHead, stock.XLMRobertaForTokenClassification):
    config_class = LongXLMRobertaConfig
    base_class = LongXLMRobertaModel


class LongXLMRobertaForMultipleChoice(LongChoiceHead, stock.XLMRobertaForMultipleChoice):
    config_class = LongXLMRobertaConfig
    base_class = LongXLMRobertaModel
