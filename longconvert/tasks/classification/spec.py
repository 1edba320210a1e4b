"""Classification, as the commands and the cards know it."""

from dataclasses import dataclass

from ...common.options import option
from ..core.options import WITH_DATA, LabelMapOptions, SampleOptions
from ..core.spec import TaskSpec


@dataclass(frozen=True, kw_only=True)
class ClassifyOptions(SampleOptions, LabelMapOptions):
    pair_column: str | None = option(
        None,
        "The column that holds the second text of a pair. By default found by its name.",
        commands=(*WITH_DATA, "predict"),
    )
    label_column: str | None = option(
        None,
        "The column that holds the label, or one 0/1 column for each label, with commas between. By default found by "
        "its name.",
        commands=WITH_DATA,
    )
    problem: str | None = option(
        None,
        "single (one label for each document), multi (any number of labels) or regression (a number). By default "
        "told from the data in training, and from the checkpoint afterwards.",
        choices=("single", "multi", "regression"),
    )
    class_weights: bool = option(False, "Weigh each class in the loss by how rare it is.", commands=("train",))


CLASSIFY = TaskSpec(
    name="classify",
    predictor="classification.predicting.ClassifyPredictor",
    reader="classification.reading.ClassifyReader",
    scorer="classification.scoring.ClassifyScorer",
    recipe="classification.training.ClassifyRecipe",
    options=ClassifyOptions,
    head="classification",
    auto_name="AutoModelForSequenceClassification",
    architectures=("ForSequenceClassification",),
    pipeline_tag="text-classification",
    other_tags=("zero-shot-classification",),
    snippet="classification/snippet.jinja",
    metrics=("accuracy", "f1", "micro_f1", "mse", "pearson"),
    train_help="Fine-tune to give a document, or a pair of texts, one label, several labels or a number.",
    evaluate_help="Score a classifier: accuracy and F1, by class and by length; for regression, MSE and Pearson's r.",
    data_help="Labelled documents: a table, a Hub dataset id, or a folder with a subfolder for each class.",
)
