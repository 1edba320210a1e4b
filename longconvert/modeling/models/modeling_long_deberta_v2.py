"""DeBERTa-v2 and v3 with sparse attention. The disentangled bias is computed tile by tile."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import DebertaV2Config
from transformers.modeling_outputs import BaseModelOutput
from transformers.models.deberta_v2 import modeling_deberta_v2 as stock
from transformers.utils import ModelOutput

from ..attention.kernel import RelativeBias
from ..attention.layout import Layout
from ..attention.self_attention import SparseSelfAttention
from ..base import LongEncoder, LongPreTrainedModel
from ..config import LongConfig
from ..heads import LongChoiceHead, LongLabelledHead, LongQuestionHead, LongSequenceHead
from ..layers import PacksTokens


class LongDebertaV2Config(LongConfig, DebertaV2Config):
    model_type = "long-deberta-v2"


def disentangled_bias(
    query: Tensor, key: Tensor, distance: Tensor, *tables: Tensor, terms: list[str], buckets: Tensor
) -> Tensor:
    """Content-to-position and position-to-content scores. Each table is (heads, buckets, head size)."""
    reach = buckets.shape[0] // 2
    bucket = buckets[reach - distance.clamp(-reach, reach)][:, None].expand(-1, query.shape[1], -1, -1)
    scores = [
        (query @ table.mT).gather(3, bucket) if term == "c2p" else (table @ key.mT).gather(2, bucket)
        for term, table in zip(terms, tables, strict=True)
    ]
    return sum(scores[1:], scores[0])


class LongDebertaV2Attention(SparseSelfAttention):
    projection_names = ("query_proj", "key_proj", "value_proj")
    tile_size = 256  # Each tile scores its keys against every bucket, so fewer tiles cost less.

    def __init__(self, config: LongDebertaV2Config, layer_idx: int) -> None:
        super().__init__(config, layer_idx)
        terms = [term for term in ("c2p", "p2c") if term in (config.pos_att_type or [])]
        self.scaling = (self.head_size * (1 + len(terms))) ** -0.5
        self.terms = terms if config.relative_attention else []
        self.pos_dropout = nn.Dropout(config.hidden_dropout_prob)
        if getattr(config, "share_att_key", False):
            self.term_projections = {"c2p": "key_proj", "p2c": "query_proj"}
        else:
            self.term_projections = {"c2p": "pos_key_proj", "p2c": "pos_query_proj"}
            for term in self.terms:
                self.add_module(self.term_projections[term], nn.Linear(config.hidden_size, config.hidden_size))

    def forward(  # type: ignore[override]
        self,
        hidden_states: Tensor,
        attention_mask: Layout,
        output_attentions: bool,
        relative_pos: Tensor,
        rel_embeddings: Tensor,
        **_: Any,
    ) -> tuple[Tensor, Tensor | None]:
        relative = None
        if self.terms:
            embeddings = self.pos_dropout(rel_embeddings)
            projected = (getattr(self, self.term_projections[term])(embeddings) for term in self.terms)
            tables = tuple(self.by_head(table).transpose(0, 1) * self.scaling for table in projected)
            relative = RelativeBias(partial(disentangled_bias, terms=self.terms, buckets=relative_pos), tables)
        return self.attend(hidden_states, attention_mask, output_attentions, relative)


class LongDebertaV2Embeddings(stock.DebertaV2Embeddings):
    def forward(self, mask: Tensor, **inputs: Tensor | None) -> Tensor:
        return super().forward(mask=mask[:, 0, 0] >= 0, **inputs)


class LongDebertaV2Encoder(PacksTokens, stock.DebertaV2Encoder):
    unpacks_hidden_states = True

    def __init__(self, config: LongDebertaV2Config) -> None:
        super().__init__(config)
        self.config = config
        for index, layer in enumerate(self.layer):
            layer.attention.self = LongDebertaV2Attention(config, index)
        self.buckets = self._distance_buckets() if self.relative_attention else [0]

    def _distance_buckets(self) -> list[int]:
        """The bucket of each distance, far enough to reach the outermost buckets."""
        reach = 2 * self.max_relative_positions
        span = self.rel_embeddings.num_embeddings // 2
        with torch.device("cpu"):
            buckets = torch.arange(-reach, reach + 1)
            if self.position_buckets > 0:
                buckets = stock.make_log_bucket_position(buckets, self.position_buckets, self.max_relative_positions)
        return (buckets.long() + span).clamp(0, 2 * span - 1).tolist()

    def _buckets_for(self, far_distance: int, device: torch.device) -> Tensor:
        """The bucket of each distance. Those that no input of the source held take the bucket of `far_distance`."""
        reach = len(self.buckets) // 2
        distances = torch.arange(-reach, reach + 1, device=device)
        if far_distance:
            is_unseen = distances.abs() >= self.config.longconvert["source_length"]
            distances = torch.where(is_unseen, distances.clamp(-far_distance, far_distance), distances)
        return torch.tensor(self.buckets, device=device)[distances + reach]

    def forward(self, hidden_states: Tensor, attention_mask: Tensor, **kwargs: Any) -> BaseModelOutput:
        layout = self.choose_layout(attention_mask, kwargs)
        hidden = layout.pack(hidden_states)
        buckets = self._buckets_for(layout.settings.far_distance, hidden.device)
        embeddings = self.get_rel_embedding()
        with_maps = kwargs.get("output_attentions", False)
        states = [layout.unpack(hidden)]
        maps = []
        for index, layer in enumerate(self.layer):
            hidden, weights = layer(hidden, layout, None, buckets, embeddings, with_maps)
            if index == 0 and self.conv is not None:
                hidden = layout.pack(self.conv(states[0], layout.unpack(hidden), layout.real.long()))
            states.append(layout.unpack(hidden))
            maps.append(weights)
        states[-1] = layout.as_output(states[-1])  # The stock model takes its output from these.
        return BaseModelOutput(states[-1], tuple(states), tuple(maps) if with_maps else None)


class LongDebertaV2PreTrainedModel(LongPreTrainedModel, stock.DebertaV2PreTrainedModel):
    """The base class for a head of your own."""

    config_class = LongDebertaV2Config


class LongDebertaV2Model(LongEncoder, stock.DebertaV2Model):
    config_class = LongDebertaV2Config

    def make_sparse(self) -> None:
        self.embeddings = LongDebertaV2Embeddings(self.config)
        self.encoder = LongDebertaV2Encoder(self.config)


class LongDebertaV2ForMaskedLM(LongLabelledHead, stock.DebertaV2ForMaskedLM):
    config_class = LongDebertaV2Config
    base_class = LongDebertaV2Model


class LongDebertaV2ForQuestionAnswering(LongQuestionHead, stock.DebertaV2ForQuestionAnswering):
    config_class = LongDebertaV2Config
    base_class = LongDebertaV2Model


class LongDebertaV2ForSequenceClassification(LongSequenceHead, stock.DebertaV2ForSequenceClassification):
    config_class = LongDebertaV2Config
    base_class = LongDebertaV2Model


class LongDebertaV2ForTokenClassification(LongLabelledHead, stock.DebertaV2ForTokenClassification):
    config_class = LongDebertaV2Config
    base_class = LongDebertaV2Model


class LongDebertaV2ForMultipleChoice(LongChoiceHead, stock.DebertaV2ForMultipleChoice):
    config_class = LongDebertaV2Config
    base_class = LongDebertaV2Model

    def score(self, output: ModelOutput, real: Tensor) -> Tensor:
        return self.classifier(self.dropout(self.pooler(output.last_hidden_state)))
