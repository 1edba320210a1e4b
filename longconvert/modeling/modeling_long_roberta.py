"""RoBERTa with sparse attention."""

from torch import nn
from transformers import RobertaConfig
from transformers.models.roberta import modeling_roberta as stock

from .attention import SparseSelfAttention
from .base import LongBertStyleLayer, LongEncoder, PaddingRowConfig
from .heads import LongChoiceHead, LongLabelledHead, LongQuestionHead, LongSequenceHead


class LongRobertaConfig(PaddingRowConfig, RobertaConfig):
    model_type = "long-roberta"


class LongRobertaLayer(LongBertStyleLayer, stock.RobertaLayer):
    pass


class LongRobertaModel(LongEncoder, stock.RobertaModel):
    config_class = LongRobertaConfig
    _no_split_modules = ["RobertaEmbeddings", "LongRobertaLayer"]
    _can_record_outputs = {"hidden_states": LongRobertaLayer, "attentions": SparseSelfAttention}

    def make_sparse(self) -> None:
        self.encoder.layer = nn.ModuleList(LongRobertaLayer(self.config, i) for i in range(len(self.encoder.layer)))


class LongRobertaForMaskedLM(LongLabelledHead, stock.RobertaForMaskedLM):
    config_class, base_class = LongRobertaConfig, LongRobertaModel


class LongRobertaForQuestionAnswering(LongQuestionHead, stock.RobertaForQuestionAnswering):
    config_class, base_class = LongRobertaConfig, LongRobertaModel


class LongRobertaForSequenceClassification(LongSequenceHead, stock.RobertaForSequenceClassification):
    config_class, base_class = LongRobertaConfig, LongRobertaModel


class LongRobertaForTokenClassification(LongLabelledHead, stock.RobertaForTokenClassification):
    config_class, base_class = LongRobertaConfig, LongRobertaModel


class LongRobertaForMultipleChoice(LongChoiceHead, stock.RobertaForMultipleChoice):
    config_class, base_class = LongRobertaConfig, LongRobertaModel
