"""EuroBERT with sparse attention."""

from torch import Tensor, nn
from transformers import EuroBertConfig
from transformers.models.eurobert import modeling_eurobert as stock

from ..attention.self_attention import SparseSelfAttention
from ..base import LongEncoder, LongPreTrainedModel
from ..heads import LongLabelledHead, LongSequenceHead
from ..shared.rotary import PoolsByMask, RotaryAttention, RotaryConfig, RotaryStack


class LongEuroBertConfig(RotaryConfig, EuroBertConfig):
    model_type = "long-eurobert"
    heads = ("MaskedLM", "SequenceClassification", "TokenClassification")


class LongEuroBertAttention(RotaryAttention):
    projection_names = ("q_proj", "k_proj", "v_proj")
    head_size_field = "head_dim"

    def __init__(self, config: LongEuroBertConfig, layer_idx: int) -> None:
        super().__init__(config, layer_idx)
        self.o_proj = nn.Linear(self.num_heads * self.head_size, config.hidden_size, bias=config.attention_bias)

    def make_projection(self, name: str) -> nn.Linear:
        heads = self.num_heads if name == "q_proj" else self.config.num_key_value_heads
        return nn.Linear(self.config.hidden_size, heads * self.head_size, bias=self.config.attention_bias)

    def project_output(self, attended: Tensor) -> Tensor:
        return self.o_proj(attended)


class LongEuroBertPreTrainedModel(LongPreTrainedModel, stock.EuroBertPreTrainedModel):
    """The base class for a head of your own."""

    config_class = LongEuroBertConfig


class LongEuroBertModel(LongEncoder, RotaryStack, stock.EuroBertModel):
    config_class = LongEuroBertConfig
    _can_record_outputs = {"hidden_states": stock.EuroBertDecoderLayer, "attentions": SparseSelfAttention}

    def make_sparse(self) -> None:
        for index, layer in enumerate(self.layers):
            layer.self_attn = LongEuroBertAttention(self.config, index)


class LongEuroBertForMaskedLM(LongLabelledHead, stock.EuroBertForMaskedLM):
    config_class = LongEuroBertConfig
    base_class = LongEuroBertModel


class LongEuroBertForSequenceClassification(LongSequenceHead, PoolsByMask, stock.EuroBertForSequenceClassification):
    config_class = LongEuroBertConfig
    base_class = LongEuroBertModel


class LongEuroBertForTokenClassification(LongLabelledHead, stock.EuroBertForTokenClassification):
    config_class = LongEuroBertConfig
    base_class = LongEuroBertModel
