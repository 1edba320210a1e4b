"""Stock BigBird checkpoints on this attention. They keep their own heads, which differ from those of BERT."""

from typing import Any

import torch
from torch import Tensor
from transformers import BigBirdConfig
from transformers.models.big_bird import modeling_big_bird as stock

from ..attention.self_attention import SparseSelfAttention
from ..base import LongEncoder, LongPreTrainedModel
from ..config import LongConfig
from ..heads import LongChoiceHead, LongLabelledHead, LongQuestionHead, LongSequenceHead
from ..layers import LongBertStyleLayer

QUESTION_PENALTY = 1e6  # The stock head's.


class LongBigBirdConfig(LongConfig, BigBirdConfig):
    model_type = "long-big_bird"

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        self.attention_type = "original_full"  # The stock code path that hands the mask to the layers unchanged.


class LongBigBirdLayer(LongBertStyleLayer, stock.BigBirdLayer):
    index_argument = "seed"


class LongBigBirdPreTrainedModel(LongPreTrainedModel, stock.BigBirdPreTrainedModel):
    """The base class for a head of your own."""

    config_class = LongBigBirdConfig


class LongBigBirdModel(LongEncoder, stock.BigBirdModel):
    config_class = LongBigBirdConfig
    _no_split_modules = ["BigBirdEmbeddings", "LongBigBirdLayer"]
    _can_record_outputs = {"hidden_states": LongBigBirdLayer, "attentions": SparseSelfAttention}

    def make_sparse(self) -> None:
        self.encoder = LongBigBirdLayer.stack(self.config)


class LongBigBirdForMaskedLM(LongLabelledHead, stock.BigBirdForMaskedLM):
    config_class = LongBigBirdConfig
    base_class = LongBigBirdModel


class RulesOutQuestion:
    """Listed between our QA head and the stock one."""

    sep_token_id: int

    def forward(
        self, input_ids: Tensor | None, mask: Tensor, question_lengths: Tensor | None = None, **kwargs: Any
    ) -> Any:
        """As the stock head, rule out the question but for its first token. That one follows any left padding."""
        is_first = (mask[:, 0, 0] >= 0).long().cumsum(1) == 1
        if question_lengths is None:
            if input_ids is None:
                return super().forward(input_ids, mask, **kwargs)  # type: ignore[misc]
            is_separator = input_ids == self.sep_token_id
            # Without a separator, the question is the first token alone.
            question_ends = torch.where(is_separator.any(1, keepdim=True), is_separator, is_first)
            question_lengths = question_ends.int().argmax(-1, keepdim=True) + 1
        in_question = torch.arange(mask.shape[-1], device=mask.device) < question_lengths
        kwargs.setdefault("token_type_ids", (~in_question).long())
        output = super().forward(input_ids, mask, question_lengths=0 * question_lengths, **kwargs)  # type: ignore[misc]
        for name in ("start_logits", "end_logits"):
            output[name] = output[name] - QUESTION_PENALTY * (in_question & ~is_first).to(output[name].device)
        return output


class LongBigBirdForQuestionAnswering(LongQuestionHead, RulesOutQuestion, stock.BigBirdForQuestionAnswering):
    config_class = LongBigBirdConfig
    base_class = LongBigBirdModel


class LongBigBirdForSequenceClassification(LongSequenceHead, stock.BigBirdForSequenceClassification):
    config_class = LongBigBirdConfig
    base_class = LongBigBirdModel


class LongBigBirdForTokenClassification(LongLabelledHead, stock.BigBirdForTokenClassification):
    config_class = LongBigBirdConfig
    base_class = LongBigBirdModel


class LongBigBirdForMultipleChoice(LongChoiceHead, stock.BigBirdForMultipleChoice):
    config_class = LongBigBirdConfig
    base_class = LongBigBirdModel
