"""Masked and causal language modelling, as the commands and the cards know them."""

from dataclasses import dataclass
from typing import Any

from ...common.options import option
from ..core.options import WITH_DATA, TaskOptions
from ..core.spec import TaskSpec


@dataclass(frozen=True, kw_only=True)
class LanguageOptions(TaskOptions):
    max_examples: int | None = option(
        None, "Evaluate on only this many sequences, each packed to full length.", commands=WITH_DATA, least=1
    )
    only_positions: bool = option(
        False, "Train nothing but the position embeddings that conversion added.", commands=("train",)
    )


@dataclass(frozen=True, kw_only=True)
class MaskedLanguageOptions(LanguageOptions):
    mlm_probability: float | None = option(
        None,
        "The share of the tokens that training masks. By default 0.15, at which evaluation stays.",
        commands=("train",),
        least=0.001,
        most=1,
    )


SHARED: dict[str, Any] = {
    "predictor": "language.predicting.LanguagePredictor",
    "reader": "language.reading.LanguageReader",
    "scorer": "language.scoring.LanguageScorer",
    "recipe": "language.training.LanguageRecipe",
    "head": "language-model",
    "metrics": ("loss", "bits_per_token", "perplexity"),
    "data_help": "Text: a file, a folder of files, or a table or dataset with a text column.",
    "several_sources": True,
    "predicts": False,
}
MLM = TaskSpec(
    name="mlm",
    options=MaskedLanguageOptions,
    auto_name="AutoModelForMaskedLM",
    architectures=("ForMaskedLM", "ForPreTraining"),
    keeps_modules=True,
    pipeline_tag="fill-mask",
    snippet="language/masked.jinja",
    train_help="Continue an encoder's masked-language-model pretraining on long texts.",
    evaluate_help="Score a masked language model: its loss on 15% of the tokens, the same ones for every model.",
    **SHARED,
)
LM = TaskSpec(
    name="lm",
    options=LanguageOptions,
    auto_name="AutoModelForCausalLM",
    architectures=("LMHeadModel", "ForCausalLM"),
    pipeline_tag="text-generation",
    snippet="language/causal.jinja",
    train_help="Continue a causal language model's pretraining on long texts.",
    evaluate_help="Score a causal language model: its loss on every next token.",
    **SHARED,
)
