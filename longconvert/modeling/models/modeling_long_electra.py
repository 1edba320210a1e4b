"""ELECTRA with sparse attention."""

from torch import Tensor
from transformers import ElectraConfig
from transformers.models.electra import modeling_electra as stock
from transformers.utils import ModelOutput

from ..attention.self_attention import SparseSelfAttention
from ..base import LongEncoder, LongPreTrainedModel
from ..config import LongConfig
from ..heads import LongChoiceHead, LongLabelledHead, LongQuestionHead, LongSequenceHead
from ..layers import LongBertStyleLayer


class LongElectraConfig(LongConfig, ElectraConfig):
    model_type = "long-electra"


class LongElectraLayer(LongBertStyleLayer, stock.ElectraLayer):
    pass


class LongElectraPreTrainedModel(LongPreTrainedModel, stock.ElectraPreTrainedModel):
    """The base class for a head of your own."""

    config_class = LongElectraConfig


class LongElectraModel(LongEncoder, stock.ElectraModel):
    config_class = LongElectraConfig
    _no_split_modules = ["ElectraEmbeddings", "LongElectraLayer"]
    _can_record_outputs = {"hidden_states": LongElectraLayer, "attentions": SparseSelfAttention}

    def make_sparse(self) -> None:
        self.encoder = LongElectraLayer.stack(self.config)


class LongElectraForMaskedLM(LongLabelledHead, stock.ElectraForMaskedLM):
    config_class = LongElectraConfig
    base_class = LongElectraModel


class LongElectraForQuestionAnswering(LongQuestionHead, stock.ElectraForQuestionAnswering):
    config_class = LongElectraConfig
    base_class = LongElectraModel


class LongElectraForSequenceClassification(LongSequenceHead, stock.ElectraForSequenceClassification):
    config_class = LongElectraConfig
    base_class = LongElectraModel


class LongElectraForTokenClassification(LongLabelledHead, stock.ElectraForTokenClassification):
    config_class = LongElectraConfig
    base_class = LongElectraModel


class LongElectraForMultipleChoice(LongChoiceHead, stock.ElectraForMultipleChoice):
    config_class = LongElectraConfig
    base_class = LongElectraModel

    def score(self, output: ModelOutput, real: Tensor) -> Tensor:
        return self.classifier(self.sequence_summary(output.last_hidden_state))
