"""XLM-RoBERTa with sparse attention."""

from transformers import XLMRobertaConfig
from transformers.models.xlm_roberta import modeling_xlm_roberta as stock

from .attention import SparseSelfAttention
from .base import LongEncoder
from .config import PaddingPositionConfig
from .heads import LongChoiceHead, LongLabelledHead, LongQuestionHead, LongSequenceHead
from .layers import LongBertStyleLayer


class LongXLMRobertaConfig(PaddingPositionConfig, XLMRobertaConfig):
    model_type = "long-xlm-roberta"


class LongXLMRobertaLayer(LongBertStyleLayer, stock.XLMRobertaLayer):
    pass


class LongXLMRobertaModel(LongEncoder, stock.XLMRobertaModel):
    config_class = LongXLMRobertaConfig
    _no_split_modules = ["XLMRobertaEmbeddings", "LongXLMRobertaLayer"]
    _can_record_outputs = {"hidden_states": LongXLMRobertaLayer, "attentions": SparseSelfAttention}

    def make_sparse(self) -> None:
        self.encoder = LongXLMRobertaLayer.stack(self.config)


class LongXLMRobertaForMaskedLM(LongLabelledHead, stock.XLMRobertaForMaskedLM):
    config_class, base_class = LongXLMRobertaConfig, LongXLMRobertaModel


class LongXLMRobertaForQuestionAnswering(LongQuestionHead, stock.XLMRobertaForQuestionAnswering):
    config_class, base_class = LongXLMRobertaConfig, LongXLMRobertaModel


class LongXLMRobertaForSequenceClassification(LongSequenceHead, stock.XLMRobertaForSequenceClassification):
    config_class, base_class = LongXLMRobertaConfig, LongXLMRobertaModel


class LongXLMRobertaForTokenClassification(LongLabelledHead, stock.XLMRobertaForTokenClassification):
    config_class, base_class = LongXLMRobertaConfig, LongXLMRobertaModel


class LongXLMRobertaForMultipleChoice(LongChoiceHead, stock.XLMRobertaForMultipleChoice):
    config_class, base_class = LongXLMRobertaConfig, LongXLMRobertaModel
