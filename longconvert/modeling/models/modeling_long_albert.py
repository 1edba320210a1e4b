"""ALBERT with sparse attention. Its layers are shared, so each call is told its depth."""

from typing import Any

from torch import Tensor, nn
from transformers import AlbertConfig
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.modeling_outputs import BaseModelOutput
from transformers.models.albert import modeling_albert as stock

from ..attention.layout import Layout
from ..attention.self_attention import SparseSelfAttention
from ..base import LongEncoder, LongPreTrainedModel
from ..config import LongConfig
from ..heads import LongChoiceHead, LongLabelledHead, LongQuestionHead, LongSequenceHead
from ..layers import PacksTokens, in_slices


class LongAlbertConfig(LongConfig, AlbertConfig):
    model_type = "long-albert"


class LongAlbertAttention(SparseSelfAttention):
    def __init__(self, config: LongAlbertConfig) -> None:
        super().__init__(config)
        self.dense = nn.Linear(config.hidden_size, config.hidden_size)
        self.output_dropout = nn.Dropout(config.hidden_dropout_prob)
        self.LayerNorm = nn.LayerNorm(config.hidden_size, eps=config.layer_norm_eps)

    def forward(  # type: ignore[override]
        self, hidden_states: Tensor, attention_mask: Layout, output_attentions: bool = False, **extra: Any
    ) -> tuple[Tensor, Tensor | None]:
        output, weights = self.attend(hidden_states, attention_mask, output_attentions, layer=extra["depth"])
        return self.LayerNorm(hidden_states + self.output_dropout(self.dense(output))), weights


class LongAlbertLayer(stock.AlbertLayer, GradientCheckpointingLayer):
    def __init__(self, config: LongAlbertConfig) -> None:
        super().__init__(config)
        self.attention = LongAlbertAttention(config)
        self.chunk_size_feed_forward = 0

    def ff_chunk(self, attention_output: Tensor) -> Tensor:
        return in_slices(super().ff_chunk, attention_output)


class LongAlbertTransformer(PacksTokens, stock.AlbertTransformer):
    def __init__(self, config: LongAlbertConfig) -> None:
        super().__init__(config)
        for group in self.albert_layer_groups:
            group.albert_layers = nn.ModuleList(LongAlbertLayer(config) for _ in group.albert_layers)

    def forward(self, hidden_states: Tensor, attention_mask: Tensor, **kwargs: Any) -> BaseModelOutput:
        layout = self.choose_layout(attention_mask, kwargs)
        hidden = self.embedding_hidden_mapping_in(layout.pack(hidden_states))
        layers_per_group = self.config.num_hidden_layers / self.config.num_hidden_groups
        for depth in range(self.config.num_hidden_layers):
            group = self.albert_layer_groups[int(depth / layers_per_group)]
            hidden = group(hidden, layout, depth=depth, **kwargs)
        return BaseModelOutput(last_hidden_state=layout.as_output(layout.unpack(hidden)))


class LongAlbertPreTrainedModel(LongPreTrainedModel, stock.AlbertPreTrainedModel):
    """The base class for a head of your own."""

    config_class = LongAlbertConfig


class LongAlbertModel(LongEncoder, stock.AlbertModel):
    config_class = LongAlbertConfig
    _can_record_outputs = {"hidden_states": LongAlbertLayer, "attentions": SparseSelfAttention}

    def make_sparse(self) -> None:
        self.encoder = LongAlbertTransformer(self.config)


class LongAlbertForMaskedLM(LongLabelledHead, stock.AlbertForMaskedLM):
    config_class = LongAlbertConfig
    base_class = LongAlbertModel


class LongAlbertForQuestionAnswering(LongQuestionHead, stock.AlbertForQuestionAnswering):
    config_class = LongAlbertConfig
    base_class = LongAlbertModel


class LongAlbertForSequenceClassification(LongSequenceHead, stock.AlbertForSequenceClassification):
    config_class = LongAlbertConfig
    base_class = LongAlbertModel


class LongAlbertForTokenClassification(LongLabelledHead, stock.AlbertForTokenClassification):
    config_class = LongAlbertConfig
    base_class = LongAlbertModel


class LongAlbertForMultipleChoice(LongChoiceHead, stock.AlbertForMultipleChoice):
    config_class = LongAlbertConfig
    base_class = LongAlbertModel
