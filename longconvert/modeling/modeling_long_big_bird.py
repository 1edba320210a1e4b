"""Stock BigBird checkpoints on this attention. They keep their own heads, which differ from those of BERT."""

from typing import Any

from transformers import BigBirdConfig
from transformers.models.big_bird import modeling_big_bird as stock

from .attention import SparseSelfAttention
from .base import LongEncoder
from .config import LongConfig
from .heads import LongChoiceHead, LongLabelledHead, LongQuestionHead, LongSequenceHead
from .layers import LongBertStyleLayer


class LongBigBirdConfig(LongConfig, BigBirdConfig):
    model_type = "long-big_bird"

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        self.attention_type = "original_full"  # The stock code path that hands the mask to the layers unchanged.


class LongBigBirdLayer(LongBertStyleLayer, stock.BigBirdLayer):
    index_argument = "seed"


class LongBigBirdModel(LongEncoder, stock.BigBirdModel):
    config_class = LongBigBirdConfig
    _no_split_modules = ["BigBirdEmbeddings", "LongBigBirdLayer"]
    _can_record_outputs = {"hidden_states": LongBigBirdLayer, "attentions": SparseSelfAttention}

    def make_sparse(self) -> None:
        self.encoder = LongBigBirdLayer.stack(self.config)


class LongBigBirdForMaskedLM(LongLabelledHead, stock.BigBirdForMaskedLM):
    config_class, base_class = LongBigBirdConfig, LongBigBirdModel


class LongBigBirdForQuestionAnswering(LongQuestionHead, stock.BigBirdForQuestionAnswering):
    config_class, base_class = LongBigBirdConfig, LongBigBirdModel


class LongBigBirdForSequenceClassification(LongSequenceHead, stock.BigBirdForSequenceClassification):
    config_class, base_class = LongBigBirdConfig, LongBigBirdModel


class LongBigBirdForTokenClassification(LongLabelledHead, stock.BigBirdForTokenClassification):
    config_class, base_class = LongBigBirdConfig, LongBigBirdModel


class LongBigBirdForMultipleChoice(LongChoiceHead, stock.BigBirdForMultipleChoice):
    config_class, base_class = LongBigBirdConfig, LongBigBirdModel
