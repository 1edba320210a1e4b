"""MPNet with sparse attention. Its relative bias is looked up tile by tile."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import MPNetConfig, PreTrainedConfig
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.models.mpnet import modeling_mpnet as stock

from ..attention.kernel import RelativeBias
from ..attention.layout import Layout
from ..attention.self_attention import SparseSelfAttention
from ..base import LongEncoder, LongPreTrainedModel
from ..config import LongConfig
from ..heads import LongChoiceHead, LongLabelledHead, LongQuestionHead, LongSequenceHead
from ..layers import PacksTokens

MAX_DISTANCE = 128  # MPNet puts all greater distances in one bucket a side.


class LongMPNetConfig(LongConfig, MPNetConfig):
    model_type = "long-mpnet"

    @classmethod
    def position_offset(cls, config: PreTrainedConfig) -> int:
        return 2


def distance_bias(query: Tensor, key: Tensor, distance: Tensor, table: Tensor) -> Tensor:
    """`table` is (heads, distances)."""
    return table[:, distance.clamp(-MAX_DISTANCE, MAX_DISTANCE) + MAX_DISTANCE].transpose(0, 1)


class LongMPNetAttention(SparseSelfAttention):
    projection_names = ("q", "k", "v")

    def __init__(self, config: LongMPNetConfig, layer_idx: int) -> None:
        super().__init__(config, layer_idx)
        self.o = nn.Linear(config.hidden_size, config.hidden_size)

    def forward(  # type: ignore[override]
        self, hidden_states: Tensor, attention_mask: Layout, position_bias: Tensor, output_attentions: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        relative = RelativeBias(distance_bias, (position_bias,))
        output, weights = self.attend(hidden_states, attention_mask, output_attentions, relative)
        return self.o(output), weights


class LongMPNetLayer(stock.MPNetLayer, GradientCheckpointingLayer):
    def __init__(self, config: LongMPNetConfig, layer_idx: int) -> None:
        super().__init__(config)
        self.attention.attn = LongMPNetAttention(config, layer_idx)


class LongMPNetEncoder(PacksTokens, stock.MPNetEncoder):
    def __init__(self, config: LongMPNetConfig) -> None:
        super().__init__(config)
        self.layer = nn.ModuleList(LongMPNetLayer(config, index) for index in range(config.num_hidden_layers))
        distances = torch.arange(-MAX_DISTANCE, MAX_DISTANCE + 1, device="cpu")
        self.buckets = self.relative_position_bucket(distances).tolist()

    def forward(self, hidden_states: Tensor, attention_mask: Tensor, **kwargs: Any) -> Any:
        layout = self.choose_layout(attention_mask, kwargs)
        output = super().forward(layout.pack(hidden_states), layout, **kwargs)
        output.last_hidden_state = layout.as_output(layout.unpack(output.last_hidden_state))
        return output

    def compute_position_bias(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """The bias of each head at each distance, in the place of the stock model's tokens x tokens."""
        return self.relative_attention_bias(torch.tensor(self.buckets, device=x.device)).T


class LongMPNetPreTrainedModel(LongPreTrainedModel, stock.MPNetPreTrainedModel):
    """The base class for a head of your own."""

    config_class = LongMPNetConfig


class LongMPNetModel(LongEncoder, stock.MPNetModel):
    config_class = LongMPNetConfig

    def make_sparse(self) -> None:
        self.encoder = LongMPNetEncoder(self.config)


class LongMPNetForMaskedLM(LongLabelledHead, stock.MPNetForMaskedLM):
    config_class = LongMPNetConfig
    base_class = LongMPNetModel


class LongMPNetForQuestionAnswering(LongQuestionHead, stock.MPNetForQuestionAnswering):
    config_class = LongMPNetConfig
    base_class = LongMPNetModel


class LongMPNetForSequenceClassification(LongSequenceHead, stock.MPNetForSequenceClassification):
    config_class = LongMPNetConfig
    base_class = LongMPNetModel


class LongMPNetForTokenClassification(LongLabelledHead, stock.MPNetForTokenClassification):
    config_class = LongMPNetConfig
    base_class = LongMPNetModel


class LongMPNetForMultipleChoice(LongChoiceHead, stock.MPNetForMultipleChoice):
    config_class = LongMPNetConfig
    base_class = LongMPNetModel
