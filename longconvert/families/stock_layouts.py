"""Where each family's tensors go in Transformers' own Longformer, BigBird, LED and LongT5."""

from typing import Any

from .family import StockLayout

ALL_HEADS = ("", "MaskedLM", "QuestionAnswering", "SequenceClassification", "TokenClassification", "MultipleChoice")
PER_TOKEN_HEADS = ("", "MaskedLM", "QuestionAnswering", "TokenClassification")
BIG_BIRD_HEADS = ("", "MaskedLM", "TokenClassification", "MultipleChoice")

BIG_BIRD_POOLER = {r"pooler\.dense\.": "pooler."}


def _longformer_lm_head(dense: str, layer_norm: str, bias: str, decoder: str) -> dict[str, str]:
    names = {dense: "lm_head.dense", layer_norm: "lm_head.layer_norm", bias: "lm_head.bias", decoder: "lm_head.decoder"}
    return {"^" + old.replace(".", r"\."): new for old, new in names.items()}


BERT = {
    "longformer": StockLayout(
        ALL_HEADS,
        _longformer_lm_head(
            "cls.predictions.transform.dense",
            "cls.predictions.transform.LayerNorm",
            "cls.predictions.bias",
            "cls.predictions.decoder",
        ),
        head_renames={
            "SequenceClassification": {
                r"^classifier\.": "classifier.out_proj.",
                r"^longformer\.pooler\.dense": "classifier.dense",
            }
        },
        needs_gelu=True,
    ),
    "big_bird": StockLayout(BIG_BIRD_HEADS, BIG_BIRD_POOLER),
}
ROBERTA = {
    "longformer": StockLayout(ALL_HEADS),
    "big_bird": StockLayout(
        BIG_BIRD_HEADS,
        BIG_BIRD_POOLER
        | {
            r"^lm_head\.dense": "cls.predictions.transform.dense",
            r"^lm_head\.layer_norm": "cls.predictions.transform.LayerNorm",
            r"^lm_head\.": "cls.predictions.",
        },
        needs_gelu=True,
    ),
}
ELECTRA = {
    "longformer": StockLayout(
        PER_TOKEN_HEADS,
        _longformer_lm_head(
            "generator_predictions.dense",
            "generator_predictions.LayerNorm",
            "generator_lm_head.bias",
            "generator_lm_head",
        ),
    )
}
DISTILBERT = {
    "longformer": StockLayout(
        PER_TOKEN_HEADS,
        {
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
        | _longformer_lm_head("vocab_transform", "vocab_layer_norm", "vocab_projector.bias", "vocab_projector"),
        fields={
            "hidden_size": "dim",
            "num_hidden_layers": "n_layers",
            "num_attention_heads": "n_heads",
            "intermediate_size": "hidden_dim",
            "hidden_act": "activation",
            "hidden_dropout_prob": "dropout",
            "attention_probs_dropout_prob": "attention_dropout",
        },
        constants={"type_vocab_size": 1, "layer_norm_eps": 1e-12},
        needs_gelu=True,
    )
}
BIG_BIRD = {"big_bird": StockLayout(ALL_HEADS)}
BART = {
    "led": StockLayout(
        ("", "Seq2SeqLM"),
        {
            r"(encoder\.layers\.\d+\.self_attn)\.q_proj": r"\1.longformer_self_attn.query",
            r"(encoder\.layers\.\d+\.self_attn)\.k_proj": r"\1.longformer_self_attn.key",
            r"(encoder\.layers\.\d+\.self_attn)\.v_proj": r"\1.longformer_self_attn.value",
            r"(encoder\.layers\.\d+\.self_attn)\.out_proj": r"\1.output",
        },
    )
}
T5 = {"longt5": StockLayout(("", "Seq2SeqLM"), {r"(encoder\.block\.\d+\.layer\.0)\.Self": r"\1.LocalSelf"})}


def longformer_settings(length: int, window: int | list[int]) -> dict[str, Any]:
    """The settings under which our attention is that of Transformers' Longformer and LED."""
    fixed = {"positions": "copy", "global_tokens": "stock", "global_projections": True, "dense_up_to": 0}
    return {"max_length": length, "window": window, **fixed}
