"""DeBERTa-v2 and v3 with sparse attention. The disentangled bias is computed tile by tile."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import DebertaV2Config
from transformers.modeling_outputs import BaseModelOutput
from transformers.models.deberta_v2 import modeling_deberta_v2 as stock

from .attention import SparseSelfAttention
from .base import LongConfig, LongEncoder
from .heads import LongChoiceHead, LongLabelledHead, LongQuestionHead, LongSequenceHead
from .kernel import RelativeBias


class LongDebertaV2Config(LongConfig, DebertaV2Config):
    model_type = "long-deberta-v2"


def disentangled_bias(
    query: Tensor, key: Tensor, distance: Tensor, *tables: Tensor, terms: list[str], rows: Tensor
) -> Tensor:
    """Content-to-position and position-to-content scores. Each table is (heads, relative rows, head size)."""
    reach = rows.shape[0] // 2
    row = rows[reach - distance.clamp(-reach, reach)][:, None].expand(-1, query.shape[1], -1, -1)
    scores = [
        (query @ table.mT).gather(3, row) if term == "c2p" else (table @ key.mT).gather(2, row)
        for term, table in zip(terms, tables, strict=True)
    ]
    return sum(scores[1:], scores[0])


class LongDebertaV2Attention(SparseSelfAttention):
    projection_names = ("query_proj", "key_proj", "value_proj")
    tile_size = 256  # Each tile scores its keys against every relative row, so fewer tiles cost less.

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
        attention_mask: Tensor,
        output_attentions: bool,
        relative_pos: Tensor,
        rel_embeddings: Tensor,
        **_: Any,
    ) -> tuple[Tensor, Tensor | None]:
        relative = None
        if self.terms:
            embeddings = self.pos_dropout(rel_embeddings)
            projected = (getattr(self, self.term_projections[term])(embeddings) for term in self.terms)
            tables = tuple(self._by_head(table).transpose(0, 1) * self.scaling for table in projected)
            relative = RelativeBias(partial(disentangled_bias, terms=self.terms, rows=relative_pos), tables)
        return self.attend(hidden_states, attention_mask, output_attentions, relative)


class LongDebertaV2Embeddings(stock.DebertaV2Embeddings):
    def forward(self, mask: Tensor, **inputs: Tensor | None) -> Tensor:
        return super().forward(mask=mask[:, 0, 0] >= 0, **inputs)


class LongDebertaV2Encoder(stock.DebertaV2Encoder):
    def __init__(self, config: LongDebertaV2Config) -> None:
        super().__init__(config)
        for index, layer in enumerate(self.layer):
            layer.attention.self = LongDebertaV2Attention(config, index)
        self.rows = self._relative_rows() if self.relative_attention else [0]

    def _relative_rows(self) -> list[int]:
        """The row of the relative embeddings for each distance, far enough to reach the outermost rows."""
        reach, span = 2 * self.max_relative_positions, self.rel_embeddings.num_embeddings // 2
        with torch.device("cpu"):
            rows = torch.arange(-reach, reach + 1)
            if self.position_buckets > 0:
                rows = stock.make_log_bucket_position(rows, self.position_buckets, self.max_relative_positions)
        return (rows.long() + span).clamp(0, 2 * span - 1).tolist()

    def forward(
        self,
        hidden_states: Tensor,
        attention_mask: Tensor,
        output_attentions: bool = False,
        return_dict: bool = True,
        **_: Any,
    ) -> Any:
        rows, embeddings = torch.tensor(self.rows, device=hidden_states.device), self.get_rel_embedding()
        states, maps = [hidden_states], []
        for index, layer in enumerate(self.layer):
            output, weights = layer(states[-1], attention_mask, None, rows, embeddings, output_attentions)
            if index == 0 and self.conv is not None:
                output = self.conv(hidden_states, output, (attention_mask[:, 0, 0] >= 0).long())
            states.append(output)
            maps.append(weights)
        result = BaseModelOutput(states[-1], tuple(states), tuple(maps) if output_attentions else None)
        return result if return_dict else result.to_tuple()


class LongDebertaV2Model(LongEncoder, stock.DebertaV2Model):
    config_class = LongDebertaV2Config

    def make_sparse(self) -> None:
        self.embeddings = LongDebertaV2Embeddings(self.config)
        self.encoder = LongDebertaV2Encoder(self.config)


class LongDebertaV2ForMaskedLM(LongLabelledHead, stock.DebertaV2ForMaskedLM):
    config_class, base_class = LongDebertaV2Config, LongDebertaV2Model


class LongDebertaV2ForQuestionAnswering(LongQuestionHead, stock.DebertaV2ForQuestionAnswering):
    config_class, base_class = LongDebertaV2Config, LongDebertaV2Model


class LongDebertaV2ForSequenceClassification(LongSequenceHead, stock.DebertaV2ForSequenceClassification):
    config_class, base_class = LongDebertaV2Config, LongDebertaV2Model


class LongDebertaV2ForTokenClassification(LongLabelledHead, stock.DebertaV2ForTokenClassification):
    config_class, base_class = LongDebertaV2Config, LongDebertaV2Model


class LongDebertaV2ForMultipleChoice(LongChoiceHead, stock.DebertaV2ForMultipleChoice):
    config_class, base_class = LongDebertaV2Config, LongDebertaV2Model

    def score(self, output: Any) -> Tensor:
        return self.classifier(self.dropout(self.pooler(output.last_hidden_state)))
