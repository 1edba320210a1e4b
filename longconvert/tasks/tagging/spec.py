"""Tagging, as the commands and the cards know it."""

from dataclasses import dataclass

from ...common.options import option
from ..core.options import WITH_DATA, LabelMapOptions, SampleOptions
from ..core.spec import TaskSpec


@dataclass(frozen=True, kw_only=True)
class TagOptions(SampleOptions, LabelMapOptions):
    label_column: str | None = option(
        None, "The column that holds the tags: a name, or in a CoNLL file its number.", commands=WITH_DATA
    )
    min_score: float | None = option(
        None, "Leave out an entity if its probability is below this.", commands=("predict",), least=0, most=1
    )


TAG = TaskSpec(
    name="tag",
    predictor="tagging.predicting.TagPredictor",
    reader="tagging.reading.TagReader",
    scorer="tagging.scoring.TagScorer",
    recipe="tagging.training.TagRecipe",
    options=TagOptions,
    head="tagging",
    auto_name="AutoModelForTokenClassification",
    architectures=("ForTokenClassification",),
    pipeline_tag="token-classification",
    snippet="tagging/snippet.jinja",
    metrics=("f1", "precision", "recall"),
    train_help="Fine-tune to find entities, such as names, in documents.",
    evaluate_help="Score a tagger: precision, recall and F1 over whole entities, overall and by type.",
    data_help="Documents with entities: CoNLL files, tokens with ner_tags, or character spans in JSON Lines.",
)
