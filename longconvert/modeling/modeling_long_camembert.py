"""CamemBERT with sparse attention."""

from torch import nn
from transformers import CamembertConfig
from transformers.models.camembert import modeling_camembert as stock

from .attention import SparseSelfAttention
from .base import LongBertStyleLayer, LongEncoder, PaddingRowConfig
from .heads import LongChoiceHead, LongLabelledHead, LongQuestionHead, LongSequenceHead


class LongCamembertConfig(PaddingRowConfig, CamembertConfig):
    model_type = "long-camembert"


class LongCamembertLayer(LongBertStyleLayer, stock.CamembertLayer):
    pass


class LongCamembertModel(LongEncoder, stock.CamembertModel):
    config_class = LongCamembertConfig
    _no_split_modules = ["CamembertEmbeddings", "LongCamembertLayer"]
    _can_record_outputs = {"hidden_states": LongCamembertLayer, "attentions": SparseSelfAttention}

    def make_sparse(self) -> None:
        self.encoder.layer = nn.ModuleList(LongCamembertLayer(self.config, i) for i in range(len(self.encoder.layer)))


class LongCamembertForMaskedLM(LongLabelledHead, stock.CamembertForMaskedLM):
    config_class, base_class = LongCamembertConfig, LongCamembertModel


class LongCamembertForQuestionAnswering(LongQuestionHead, stock.CamembertForQuestionAnswering):
    config_class, base_class = LongCamembertConfig, LongCamembertModel


class LongCamembertForSequenceClassification(LongSequenceHead, stock.CamembertForSequenceClassification):
    config_class, base_class = LongCamembertConfig, LongCamembertModel


class LongCamembertForTokenClassification(LongLabelledHead, stock.CamembertForTokenClassification):
    config_class, base_class = LongCamembertConfig, LongCamembertModel


class LongCamembertForMultipleChoice(LongChoiceHead, stock.CamembertForMultipleChoice):
    config_class, base_class = LongCamembertConfig, LongCamembertModel
