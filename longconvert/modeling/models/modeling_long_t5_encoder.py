"""The encoder of T5 or mT5 alone, as embedding models and taggers use it, with sparse attention."""

from typing import Any

from torch import Tensor
from transformers import PreTrainedConfig, T5Config
from transformers.models.t5 import modeling_t5 as stock

from ..arguments import long_forward
from ..base import LongPreTrainedModel
from ..config import LongConfig
from ..heads import LongLabelledHead
from ..shared.t5_stack import RelativePositions, SparseT5Stack


class LongSparseT5EncoderConfig(RelativePositions, LongConfig, PreTrainedConfig):
    """Has T5Config's fields, but is none: for any T5Config, sentence-transformers builds the stock, dense encoder."""

    model_type = "long-t5-encoder"
    attribute_map = T5Config.attribute_map
    heads = ("TextEncoding", "TokenClassification")
    renamed_heads = {"TextEncoding": "Model"}

    def __post_init__(self, **kwargs: Any) -> None:
        common = {*PreTrainedConfig().to_dict(), "model_type"}
        defaults = {name: value for name, value in T5Config(**kwargs).to_dict().items() if name not in common}
        self.is_encoder_decoder = False
        super().__post_init__(**kwargs | defaults)


class LongSparseT5EncoderStack(SparseT5Stack):
    config_class = LongSparseT5EncoderConfig


class LongSparseT5EncoderModel(LongPreTrainedModel, stock.T5EncoderModel):
    config_class = LongSparseT5EncoderConfig

    def __init__(self, config: LongSparseT5EncoderConfig) -> None:
        super().__init__(config)
        self.encoder = LongSparseT5EncoderStack(config)
        self.post_init()

    @long_forward
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        global_attention_mask: Tensor | None = None,
        **kwargs: Any,
    ) -> Any:
        return super().forward(
            input_ids, attention_mask, inputs_embeds, global_attention_mask=global_attention_mask, **kwargs
        )


class LongSparseT5EncoderForTokenClassification(LongLabelledHead, stock.T5ForTokenClassification):
    config_class = LongSparseT5EncoderConfig
    base_class = LongSparseT5EncoderModel
