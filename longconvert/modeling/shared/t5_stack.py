"""T5's encoder with sparse attention. Its relative bias is looked up tile by tile."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig
from transformers.models.t5 import modeling_t5 as stock

from ..attention.kernel import RelativeBias
from ..attention.layout import Layout
from ..attention.self_attention import SparseSelfAttention
from ..base import with_attention_flag
from ..layers import in_slices
from ..settings import Settings
from .seq2seq import LongSeq2SeqEncoder


class RelativePositions:
    """For a config whose model has no position table, and so takes any length that its settings allow."""

    has_position_table = False

    def table_length(self) -> int:
        return Settings.max_length


def distance_bias(query: Tensor, key: Tensor, distance: Tensor, table: Tensor) -> Tensor:
    """`table` is (heads, distances), with distance 0 in the middle. Its ends serve all greater distances."""
    reach = table.shape[1] // 2
    index = distance.clamp(-reach, reach) + reach
    return table.gather(1, index.reshape(1, -1).expand(len(table), -1)).unflatten(1, index.shape).transpose(0, 1)


class SparseT5Attention(SparseSelfAttention):
    projection_names = ("q", "k", "v")
    dropout_field = "dropout_rate"
    head_size_field = "d_kv"
    has_bias = False

    def __init__(self, config: PreTrainedConfig, layer_idx: int) -> None:
        super().__init__(config, layer_idx)
        self.scaling = 1.0
        self.o = nn.Linear(self.num_heads * self.head_size, config.d_model, bias=False)
        if layer_idx == 0:
            self.relative_attention_bias = nn.Embedding(config.relative_attention_num_buckets, self.num_heads)

    def forward(  # type: ignore[override]
        self,
        hidden_states: Tensor,
        *,
        layout: Layout,
        position_bias: Tensor | None,
        output_attentions: bool = False,
        **_: Any,
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """The first layer makes `position_bias`, and the stock stack hands it to the others."""
        table = self._bias_by_distance(hidden_states.device) if position_bias is None else position_bias
        output, weights = self.attend(hidden_states, layout, output_attentions, RelativeBias(distance_bias, (table,)))
        return self.o(output), table, weights

    def _bias_by_distance(self, device: torch.device) -> Tensor:
        """The bias of each head at each distance, in the place of the stock model's tokens x tokens."""
        reach = self.config.relative_attention_max_distance
        buckets = self.config.relative_attention_num_buckets
        distances = torch.arange(-reach, reach + 1, device=device)
        index = stock.T5Attention._relative_position_bucket(distances, num_buckets=buckets, max_distance=reach)
        return self.relative_attention_bias(index).T.contiguous()


class SlicedT5LayerFF(stock.T5LayerFF):
    def forward(self, hidden_states: Tensor) -> Tensor:
        return in_slices(super().forward, hidden_states)


class SparseT5Stack(LongSeq2SeqEncoder, stock.T5Stack):
    """The stock blocks stay, with their care for float16: clamped sums, and an output projection in float32."""

    def __init__(self, config: PreTrainedConfig) -> None:
        super().__init__(config)
        for index, block in enumerate(self.block):
            block.layer[0].SelfAttention = SparseT5Attention(config, index)
            block.layer[1] = SlicedT5LayerFF(config)
        self.post_init()

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        global_attention_mask: Tensor | None = None,
        **kwargs: Any,
    ) -> Any:
        made = kwargs.pop("layout", None)
        layout = self.layout_for(input_ids, inputs_embeds, attention_mask, global_attention_mask, made)
        kwargs = with_attention_flag(self.config, kwargs) | {"use_cache": False}
        return super().forward(input_ids, layout.signed_mask, inputs_embeds=inputs_embeds, layout=layout, **kwargs)
