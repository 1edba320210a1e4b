"""RoBERTa with sparse attention."""

from transformers import RobertaConfig
from transformers.models.roberta import modeling_roberta as stock

from ..attention.self_attention import SparseSelfAttention
from ..base import LongEncoder, LongPreTrainedModel
from ..config import PaddingPositionConfig
from ..heads import LongChoiceHead, LongLabelledHead, LongQuestionHead, LongSequenceHead
from ..layers import LongBertStyleLayer


class LongRobertaConfig(PaddingPositionConfig, RobertaConfig):
    model_type = "long-roberta"


class LongRobertaLayer(LongBertStyleLayer, stock.RobertaLayer):
    pass


class LongRobertaPreTrainedModel(LongPreTrainedModel, stock.RobertaPreTrainedModel):
    """The base class for a head of your own."""

    config_class = LongRobertaConfig


class LongRobertaModel(LongEncoder, stock.RobertaModel):
    config_class = LongRobertaConfig
    _no_split_modules = ["RobertaEmbeddings", "LongRobertaLayer"]
    _can_record_outputs = {"hidden_states": LongRobertaLayer, "attentions": SparseSelfAttention}

    def make_sparse(self) -> None:
        self.encoder = LongRobertaLayer.stack(self.config)


class LongRobertaForMaskedLM(LongLabelledHead, stock.RobertaForMaskedLM):
    config_class = LongRobertaConfig
    base_class = LongRobertaModel


class LongRobertaForQuestionAnswering(LongQuestionHead, stock.RobertaForQuestionAnswering):
    config_class = LongRobertaConfig
    base_class = LongRobertaModel


class LongRobertaForSequenceClassification(LongSequenceHead, stock.RobertaForSequenceClassification):
    config_class = LongRobertaConfig
    base_class = LongRobertaModel


class LongRobertaForTokenClassification(LongLabelledHead, stock.RobertaForTokenClassification):
    config_class = LongRobertaConfig
    base_class = LongRobertaModel


class LongRobertaForMultipleChoice(LongChoiceHead, stock.RobertaForMultipleChoice):
    config_class = LongRobertaConfig
    base_class = LongRobertaModel
