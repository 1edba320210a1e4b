"""DistilBERT with sparse attention."""

from typing import Any

from torch import Tensor, nn
from transformers import DistilBertConfig
from transformers.models.distilbert import modeling_distilbert as stock
from transformers.utils import ModelOutput

from ..attention.layout import Layout
from ..attention.self_attention import SparseSelfAttention
from ..base import LongEncoder, LongPreTrainedModel
from ..config import LongConfig
from ..heads import LongChoiceHead, LongLabelledHead, LongQuestionHead, LongSequenceHead
from ..layers import PlainStack, finishes_in_slices, in_slices


class LongDistilBertConfig(LongConfig, DistilBertConfig):
    model_type = "long-distilbert"

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        self.sinusoidal_pos_embds = False  # The table is among the weights. Transformers would compute it too, slowly.


class LongDistilBertAttention(SparseSelfAttention):
    projection_names = ("q_lin", "k_lin", "v_lin")
    dropout_field = "attention_dropout"

    def __init__(self, config: LongDistilBertConfig, layer_idx: int) -> None:
        super().__init__(config, layer_idx)
        self.out_lin = nn.Linear(config.dim, config.dim)

    def forward(self, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor | None]:
        output, weights = self.attend(*args, **kwargs)
        return self.out_lin(output), weights


class LongDistilBertFeedForward(stock.FFN):
    def forward(self, hidden_states: Tensor) -> Tensor:
        return in_slices(self.ff_chunk, hidden_states)


class LongDistilBertLayer(stock.TransformerBlock):
    def __init__(self, config: LongDistilBertConfig, layer_idx: int) -> None:
        super().__init__(config)
        self.attention = LongDistilBertAttention(config, layer_idx)
        self.ffn = LongDistilBertFeedForward(config)

    def forward(self, hidden_states: Tensor, attention_mask: Layout, **kwargs: Any) -> Tensor:
        if kwargs.get("output_attentions") or not finishes_in_slices(self, hidden_states):
            return super().forward(hidden_states, attention_mask, **kwargs)
        return in_slices(self.finish, self.attention.attend(hidden_states, attention_mask)[0], hidden_states)

    def finish(self, attended: Tensor, hidden: Tensor) -> Tensor:
        """All that follows the attention."""
        hidden = self.sa_layer_norm(self.attention.out_lin(attended) + hidden)
        return self.output_layer_norm(self.ffn(hidden) + hidden)


class LongDistilBertPreTrainedModel(LongPreTrainedModel, stock.DistilBertPreTrainedModel):
    """The base class for a head of your own."""

    config_class = LongDistilBertConfig


class LongDistilBertModel(LongEncoder, stock.DistilBertModel):
    config_class = LongDistilBertConfig
    _can_record_outputs = {"hidden_states": LongDistilBertLayer, "attentions": SparseSelfAttention}

    def make_sparse(self) -> None:
        layers = (LongDistilBertLayer(self.config, index) for index in range(self.config.n_layers))
        self.transformer = PlainStack(self.config, layers)


class LongDistilBertForMaskedLM(LongLabelledHead, stock.DistilBertForMaskedLM):
    config_class = LongDistilBertConfig
    base_class = LongDistilBertModel


class LongDistilBertForQuestionAnswering(LongQuestionHead, stock.DistilBertForQuestionAnswering):
    config_class = LongDistilBertConfig
    base_class = LongDistilBertModel


class LongDistilBertForSequenceClassification(LongSequenceHead, stock.DistilBertForSequenceClassification):
    config_class = LongDistilBertConfig
    base_class = LongDistilBertModel


class LongDistilBertForTokenClassification(LongLabelledHead, stock.DistilBertForTokenClassification):
    config_class = LongDistilBertConfig
    base_class = LongDistilBertModel


class LongDistilBertForMultipleChoice(LongChoiceHead, stock.DistilBertForMultipleChoice):
    config_class = LongDistilBertConfig
    base_class = LongDistilBertModel

    def score(self, output: ModelOutput, real: Tensor) -> Tensor:
        return self.classifier(self.dropout(self.pre_classifier(output.last_hidden_state[:, 0]).relu()))
