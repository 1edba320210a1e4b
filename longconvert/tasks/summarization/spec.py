"""Summarization, as the commands and the cards know it."""

from dataclasses import dataclass

from ...common.options import option
from ..core.options import WITH_DATA, SampleOptions
from ..core.spec import TaskSpec


@dataclass(frozen=True, kw_only=True)
class SummarizeOptions(SampleOptions):
    summary_column: str | None = option(
        None, "The column that holds the summary. By default found by its name.", commands=WITH_DATA
    )
    prefix: str | None = option(
        None, 'An instruction to put before each document, such as "summarize: ". By default the checkpoint\'s.'
    )
    max_new_tokens: int | None = option(
        None,
        "The longest summary, in tokens. By default the checkpoint's limit, or 256. Training takes the data's longest.",
        least=1,
    )
    truncate: bool = option(
        False, "Train on the beginnings of texts that are too long, which are otherwise refused.", commands=("train",)
    )
    num_beams: int | None = option(None, "The beams of the search. By default the checkpoint's.", least=1)


SUMMARIZE = TaskSpec(
    name="summarize",
    predictor="summarization.predicting.SummarizePredictor",
    reader="summarization.reading.SummarizeReader",
    scorer="summarization.scoring.SummarizeScorer",
    recipe="summarization.training.SummarizeRecipe",
    options=SummarizeOptions,
    head="summarization",
    auto_name="AutoModelForSeq2SeqLM",
    architectures=("ForConditionalGeneration", "WithLMHeadModel"),
    pipeline_tag="summarization",
    other_tags=("translation",),
    snippet="summarization/snippet.jinja",
    metrics=("rouge1", "rouge2", "rougeL"),
    train_help="Fine-tune an encoder-decoder to summarize documents.",
    evaluate_help="Score a summarizer: ROUGE-1, ROUGE-2 and ROUGE-L.",
    data_help="Documents with their summaries: a table or a Hub dataset id.",
)
