"""Where each tensor goes in a stock Longformer, BigBird or LED, and which heads have a counterpart there."""

import re
from collections.abc import Mapping

from torch import Tensor

Renames = dict[str, str]

ROBERTA_LIKE = ("roberta", "xlm-roberta", "camembert")
ALL_HEADS = ("", "MaskedLM", "QuestionAnswering", "SequenceClassification", "TokenClassification", "MultipleChoice")
PER_TOKEN_HEADS = ("", "MaskedLM", "QuestionAnswering", "TokenClassification")
BIG_BIRD_HEADS = ("", "MaskedLM", "TokenClassification", "MultipleChoice")

# For each stock type and family, the heads whose arithmetic is the same in both.
HEADS: dict[str, dict[str, tuple[str, ...]]] = {
    "longformer": {
        **dict.fromkeys(("bert", *ROBERTA_LIKE), ALL_HEADS),
        **dict.fromkeys(("distilbert", "electra"), PER_TOKEN_HEADS),
    },
    "big_bird": {**dict.fromkeys(("bert", *ROBERTA_LIKE), BIG_BIRD_HEADS), "big_bird": ALL_HEADS},
    "led": {"bart": ("", "Seq2SeqLM")},
}
PREFIXES = {"longformer": "longformer.", "big_bird": "bert.", "led": "led."}

FROM_DISTILBERT = {
    r"transformer\.layer": "encoder.layer",
    r"attention\.q_lin": "attention.self.query",
    r"attention\.k_lin": "attention.self.key",
    r"attention\.v_lin": "attention.self.value",
    r"attention\.out_lin": "attention.output.dense",
    r"sa_layer_norm": "attention.output.LayerNorm",
    r"ffn\.lin1": "intermediate.dense",
    r"ffn\.lin2": "output.dense",
    r"output_layer_norm": "output.LayerNorm",
}
TO_LONGFORMER = FROM_DISTILBERT | {
    r"^(cls\.predictions\.transform\.dense|vocab_transform|generator_predictions\.dense)": "lm_head.dense",
    r"^((cls\.predictions\.transform|generator_predictions)\.LayerNorm|vocab_layer_norm)": "lm_head.layer_norm",
    r"^(cls\.predictions|vocab_projector|generator_lm_head)\.bias": "lm_head.bias",
    r"^(cls\.predictions\.decoder|vocab_projector|generator_lm_head)": "lm_head.decoder",
}
BERT_CLASSIFIER = {r"^classifier\.": "classifier.out_proj.", r"^longformer\.pooler\.dense": "classifier.dense"}
TO_BIG_BIRD = {
    r"pooler\.dense\.": "pooler.",
    r"^lm_head\.dense": "cls.predictions.transform.dense",
    r"^lm_head\.layer_norm": "cls.predictions.transform.LayerNorm",
    r"^lm_head\.": "cls.predictions.",
}
TO_LED = {
    r"(encoder\.layers\.\d+\.self_attn)\.q_proj": r"\1.longformer_self_attn.query",
    r"(encoder\.layers\.\d+\.self_attn)\.k_proj": r"\1.longformer_self_attn.key",
    r"(encoder\.layers\.\d+\.self_attn)\.v_proj": r"\1.longformer_self_attn.value",
    r"(encoder\.layers\.\d+\.self_attn)\.out_proj": r"\1.output",
}
RENAMES = {"longformer": TO_LONGFORMER, "big_bird": TO_BIG_BIRD, "led": TO_LED}


def renamed(
    tensors: Mapping[str, Tensor], base_prefix: str, stock_type: str, family: str, head: str
) -> dict[str, Tensor]:
    """Tensors under the stock names. Those of the base model all get the stock prefix, which any head accepts."""
    prefixed = any(name.startswith(f"{base_prefix}.") for name in tensors)
    renames: Renames = {rf"^{base_prefix}\." if prefixed else "^(?!final_logits_bias)": PREFIXES[stock_type]}
    renames |= RENAMES[stock_type]
    if (stock_type, family, head) == ("longformer", "bert", "SequenceClassification"):
        renames |= BERT_CLASSIFIER
    result = {}
    for name, tensor in tensors.items():
        for old, new in renames.items():
            name = re.sub(old, new, name)
        result[name] = tensor
    return result
