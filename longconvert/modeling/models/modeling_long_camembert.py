"""CamemBERT with sparse attention."""

from transformers import CamembertConfig
from transformers.models.camembert import modeling_camembert as stock

from ..attention.self_attention import SparseSelfAttention
from ..base import LongEncoder, LongPreTrainedModel
from ..config import PaddingPositionConfig
from ..heads import LongChoiceHead, LongLabelledHead, LongQuestionHead, LongSequenceHead
from ..layers import LongBertStyleLayer


class LongCamembertConfig(PaddingPositionConfig, CamembertConfig):
    model_type = "long-camembert"


class LongCamembertLayer(LongBertStyleLayer, stock.CamembertLayer):
    pass


class LongCamembertPreTrainedModel(LongPreTrainedModel, stock.CamembertPreTrainedModel):
    """The base class for a head of your own."""

    config_class = LongCamembertConfig


class LongCamembertModel(LongEncoder, stock.CamembertModel):
    config_class = LongCamembertConfig
    _no_split_modules = ["CamembertEmbeddings", "LongCamembertLayer"]
    _can_record_outputs = {"hidden_states": LongCamembertLayer, "attentions": SparseSelfAttention}

    def make_sparse(self) -> None:
        self.encoder = LongCamembertLayer.stack(self.config)


class LongCamembertForMaskedLM(LongLabelledHead, stock.CamembertForMaskedLM):
    config_class = LongCamembertConfig
    base_class = LongCamembertModel


class LongCamembertForQuestionAnswering(LongQuestionHead, stock.CamembertForQuestionAnswering):
    config_class = LongCamembertConfig
    base_class = LongCamembertModel


class LongCamembertForSequenceClassification(LongSequenceHead, stock.CamembertForSequenceClassification):
    config_class = LongCamembertConfig
    base_class = LongCamembertModel


class LongCamembertForTokenClassification(LongLabelledHead, stock.CamembertForTokenClassification):
    config_class = LongCamembertConfig
    base_class = LongCamembertModel


class LongCamembertForMultipleChoice(LongChoiceHead, stock.CamembertForMultipleChoice):
    config_class = LongCamembertConfig
    base_class = LongCamembertModel
