"""The table of families."""

from typing import TYPE_CHECKING

from . import stock_layouts as stock
from .family import Family
from .seq2seq import MT5, T5, Bart, Pegasus, StockLed, T5Encoder
from .variants import Bert, BigBird, Deberta, Gpt2, Rotary, StockLongformer

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

FAMILIES = {
    family.model_type: family
    for family in (
        Bert("bert", "Bert", stock.BERT),
        Bert("roberta", "Roberta", stock.ROBERTA),
        Bert("xlm-roberta", "XLMRoberta", stock.ROBERTA),
        Bert("camembert", "Camembert", stock.ROBERTA),
        Family("electra", "Electra", stock.ELECTRA, pretraining_head="AutoModel"),
        Family("distilbert", "DistilBert", stock.DISTILBERT, lora_targets=("q_lin", "k_lin", "v_lin")),
        Family("albert", "Albert"),
        Family("mpnet", "MPNet", lora_targets=("q", "k", "v"), relative_bias=True),
        Deberta("deberta-v2", "DebertaV2", lora_targets=("query_proj", "key_proj", "value_proj"), relative_bias=True),
        BigBird("big_bird", "BigBird", stock.BIG_BIRD),
        Rotary("modernbert", "ModernBert", lora_targets=("Wqkv",)),
        Rotary("eurobert", "EuroBert", lora_targets=("q_proj", "k_proj", "v_proj")),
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

# What to do instead, by the model type that is refused.
GENERAL_ADVICE = (
    "Convert a model of a supported type that was trained for the same task, or run this one over chunks of your "
    "documents."
)
ALREADY_LONG = "It was built for long inputs, so use it as it is."
DECODER = (
    "Decoders with rotary positions are lengthened by `rope_parameters` in their config, or come in a longer version."
)
ADVICE = {
    "deberta": "Convert a DeBERTa-v3 checkpoint instead, whose type is deberta-v2.",
    **dict.fromkeys(("longt5", "bigbird_pegasus", "pegasus_x", "reformer", "xlnet", "nystromformer"), ALREADY_LONG),
    **dict.fromkeys(("llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "phi", "phi3", "gpt_neox"), DECODER),
}


def is_converted(model_type: str) -> bool:
    return model_type in CONVERTED


def find_family(model_type: str) -> Family | None:
    """The family of a source or of a converted model, if it has one."""
    return FAMILIES.get(model_type) or CONVERTED.get(model_type)


def family_of(model_type: str) -> Family:
    family = find_family(model_type)
    if family is None:
        advice = ADVICE.get(model_type, GENERAL_ADVICE)
        raise ValueError(f"Models of type {model_type!r} are not supported. {advice} Supported: {', '.join(FAMILIES)}.")
    return family


def family_for(config: "PreTrainedConfig") -> Family:
    """The family that converts a model. Unlike `family_of`, it also goes by the head that the config names."""
    return family_of(config.model_type).narrowed(config.architectures)
