"""The table of families."""

from typing import TYPE_CHECKING

from . import stock_layouts as stock
from .family import Family
from .seq2seq import MT5, T5, Bart, Pegasus, StockLed, T5Encoder
from .variants import BigBird, Deberta, Gpt2, StockLongformer

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

FAMILIES = {
    family.model_type: family
    for family in (
        Family("bert", "Bert", stock.BERT),
        Family("roberta", "Roberta", stock.ROBERTA),
        Family("xlm-roberta", "XLMRoberta", stock.ROBERTA),
        Family("camembert", "Camembert", stock.ROBERTA),
        Family("electra", "Electra", stock.ELECTRA, pretraining_head="AutoModel"),
        Family("distilbert", "DistilBert", stock.DISTILBERT, lora_targets=("q_lin", "k_lin", "v_lin")),
        Family("albert", "Albert"),
        Family("mpnet", "MPNet", lora_targets=("q", "k", "v"), relative_bias=True),
        Deberta("deberta-v2", "DebertaV2", lora_targets=("query_proj", "key_proj", "value_proj"), relative_bias=True),
        BigBird("big_bird", "BigBird", stock.BIG_BIRD),
        StockLongformer("longformer", "Roberta"),
        Bart("bart", "Bart", stock.BART),
        Bart("mbart", "MBart"),
        Pegasus("pegasus", "Pegasus"),
        StockLed("led", "Bart"),
        T5("t5", "T5", stock.T5),
        MT5("mt5", "MT5", trained_length=1024),
        Gpt2("gpt2", "GPT2", lora_targets=("c_attn",), position_table="wpe.weight"),
    )
}
# By the model type of a converted model. A source that becomes another family's model has no entry of its own.
CONVERTED = {family.long_type: FAMILIES[family.long_type.removeprefix("long-")] for family in FAMILIES.values()}
CONVERTED["long-t5-encoder"] = T5Encoder("t5", "T5")


def is_converted(model_type: str) -> bool:
    return model_type in CONVERTED


def find_family(model_type: str) -> Family | None:
    """The family of a source or of a converted model, if it has one."""
    return FAMILIES.get(model_type) or CONVERTED.get(model_type)


def family_of(model_type: str) -> Family:
    if family := find_family(model_type):
        return family
    raise ValueError(f"Models of type {model_type!r} are not supported. Supported: {', '.join(FAMILIES)}.")


def family_for(config: "PreTrainedConfig") -> Family:
    """The family that converts a model. Unlike `family_of`, it also goes by the head that the config names."""
    return family_of(config.model_type).narrowed(config.architectures)
