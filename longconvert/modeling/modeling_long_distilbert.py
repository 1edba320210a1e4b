"""DistilBERT with sparse attention."""

from typing import Any

from torch import Tensor, nn
from transformers import DistilBertConfig
from transformers.models.distilbert import modeling_distilbert as stock

from .attention import SparseSelfAttention
from .base import LongEncoder
from .config import LongConfig
from .heads import LongChoiceHead, LongLabelledHead, LongQuestionHead, LongSequenceHead
from .layers import PlainStack, in_slices


class LongDistilBertConfig(LongConfig, DistilBertConfig):
    model_type = "long-distilbert"


class LongDistilBertAttention(SparseSelfAttention):
    projection_names = ("q_lin", "k_lin", "v_lin")
    dropout_field = "attention_dropout"

    def __init__(self, config: LongDistilBertConfig, layer_idx: int) -> None:
        super().__init__(config, layer_idx)
        self.out_lin = nn.Linear(config.dim, config.dim)

    def forward(self, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor | None]:
        output, weights = super().forward(*args, **kwargs)
        return self.out_lin(output), weights


class LongDistilBertFeedForward(stock.FFN):
    def forward(self, hidden_states: Tensor) -> Tensor:
        return in_slices(self.ff_chunk, hidden_states)


class LongDistilBertModel(LongEncoder, stock.DistilBertModel):
    config_class = LongDistilBertConfig
    _can_record_outputs = {"hidden_states": stock.TransformerBlock, "attentions": SparseSelfAttention}

    def make_sparse(self) -> None:
        layers = [stock.TransformerBlock(self.config) for _ in range(self.config.n_layers)]
        for index, layer in enumerate(layers):
            layer.attention = LongDistilBertAttention(self.config, index)
            layer.ffn = LongDistilBertFeedForward(self.config)
        self.transformer = PlainStack(self.config, layers)


class LongDistilBertForMaskedLM(LongLabelledHead, stock.DistilBertForMaskedLM):
    config_class, base_class = LongDistilBertConfig, LongDistilBertModel


class LongDistilBertForQuestionAnswering(LongQuestionHead, stock.DistilBertForQuestionAnswering):
    config_class, base_class = LongDistilBertConfig, LongDistilBertModel


class LongDistilBertForSequenceClassification(LongSequenceHead, stock.DistilBertForSequenceClassification):
    config_class, base_class = LongDistilBertConfig, LongDistilBertModel


class LongDistilBertForTokenClassification(LongLabelledHead, stock.DistilBertForTokenClassification):
    config_class, base_class = LongDistilBertConfig, LongDistilBertModel


class LongDistilBertForMultipleChoice(LongChoiceHead, stock.DistilBertForMultipleChoice):
    config_class, base_class = LongDistilBertConfig, LongDistilBertModel

    def score(self, output: Any) -> Tensor:
        return self.classifier(self.dropout(self.pre_classifier(output.last_hidden_state[:, 0]).relu()))
