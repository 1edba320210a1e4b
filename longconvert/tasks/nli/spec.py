"""Natural language inference, as `predict` knows it. Such a model is trained and scored as a classifier of pairs."""

from dataclasses import dataclass

from ...common.folders import PathLike
from ...common.options import option
from ..core.options import SkimOptions, WindowOptions
from ..core.spec import TaskSpec

NLI_OPTIONS = ("statements", "statements_file", "labels")  # Any of these asks for this task.


@dataclass(frozen=True, kw_only=True)
class NLIOptions(WindowOptions, SkimOptions):
    statements: list[str] | None = option(
        None,
        "A statement that each document may entail or contradict, for an NLI model.",
        flag="--statement",
        many=True,
    )
    statements_file: PathLike | None = option(
        None, "A text file with one statement on each line.", flag="--statements", metavar="FILE"
    )
    labels: list[str] | None = option(
        None, "A class that an NLI model may give a document, without training.", flag="--label", many=True
    )
    hypothesis_template: str | None = option(
        None, 'The statement that a label is put into, at its {}. By default "This example is {}."', metavar="TEXT"
    )


NLI = TaskSpec(
    name="nli",
    predictor="nli.predicting.NLIPredictor",
    options=NLIOptions,
    head="natural language inference",
    auto_name="AutoModelForSequenceClassification",
    architectures=("ForSequenceClassification",),
    recognises=lambda _: False,  # Its checkpoints are classifiers until they are given a statement or a label.
    pipeline_tag="zero-shot-classification",
    snippet="classification/snippet.jinja",
)
