"""ModernBERT with sparse attention. Its windowed layers keep their window, and its full layers follow the settings."""

from torch import Tensor, nn
from transformers import Cache, ModernBertConfig
from transformers.models.modernbert import modeling_modernbert as stock
from transformers.utils import ModelOutput

from ..attention.self_attention import SparseSelfAttention
from ..base import LongEncoder, LongPreTrainedModel
from ..heads import LongChoiceHead, LongLabelledHead, LongQuestionHead, LongSequenceHead
from ..layers import in_slices
from ..shared.rotary import PoolsByMask, RotaryAttention, RotaryConfig, RotaryStack


class LongModernBertConfig(RotaryConfig, ModernBertConfig):
    model_type = "long-modernbert"
    required_settings = RotaryConfig.required_settings | {"global_projections": False}

    def fixed_window(self, layer: int) -> int | None:
        return 2 * self.sliding_window if self.layer_types[layer] == "sliding_attention" else None


class LongModernBertAttention(RotaryAttention):
    projection_names = ()

    def __init__(self, config: LongModernBertConfig, layer_idx: int) -> None:
        super().__init__(config, layer_idx)
        self.Wqkv = nn.Linear(config.hidden_size, 3 * config.hidden_size, bias=config.attention_bias)
        self.Wo = nn.Linear(config.hidden_size, config.hidden_size, bias=config.attention_bias)
        self.out_drop = nn.Dropout(config.attention_dropout)

    def project(self, hidden: Tensor, cache: Cache | None = None) -> tuple[Tensor, ...]:
        return self.Wqkv(hidden).reshape(-1, 3, self.num_heads, self.head_size).unbind(1)

    def project_output(self, attended: Tensor) -> Tensor:
        return self.out_drop(self.Wo(attended))


class LongModernBertMLP(stock.ModernBertMLP):
    def forward(self, hidden_states: Tensor) -> Tensor:
        return in_slices(super().forward, hidden_states)


class LongModernBertPreTrainedModel(LongPreTrainedModel, stock.ModernBertPreTrainedModel):
    """The base class for a head of your own."""

    config_class = LongModernBertConfig


class LongModernBertModel(LongEncoder, RotaryStack, stock.ModernBertModel):
    config_class = LongModernBertConfig
    _can_record_outputs = {"hidden_states": stock.ModernBertEncoderLayer, "attentions": SparseSelfAttention}

    def make_sparse(self) -> None:
        for index, layer in enumerate(self.layers):
            layer.attn = LongModernBertAttention(self.config, index)
            layer.mlp = LongModernBertMLP(self.config)


class LongModernBertForMaskedLM(LongLabelledHead, stock.ModernBertForMaskedLM):
    config_class = LongModernBertConfig
    base_class = LongModernBertModel


class LongModernBertForQuestionAnswering(LongQuestionHead, stock.ModernBertForQuestionAnswering):
    config_class = LongModernBertConfig
    base_class = LongModernBertModel


class LongModernBertForSequenceClassification(LongSequenceHead, PoolsByMask, stock.ModernBertForSequenceClassification):
    config_class = LongModernBertConfig
    base_class = LongModernBertModel


class LongModernBertForTokenClassification(LongLabelledHead, stock.ModernBertForTokenClassification):
    config_class = LongModernBertConfig
    base_class = LongModernBertModel


class LongModernBertForMultipleChoice(LongChoiceHead, stock.ModernBertForMultipleChoice):
    config_class = LongModernBertConfig
    base_class = LongModernBertModel

    def score(self, output: ModelOutput, real: Tensor) -> Tensor:
        states = output.last_hidden_state
        if self.config.classifier_pooling == "cls":
            pooled = states[:, 0]
        else:
            pooled = (states * real[..., None]).sum(1) / real.sum(1, keepdim=True).clamp(min=1)
        return self.classifier(self.drop(self.head(pooled)))
