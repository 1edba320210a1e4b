"""The multiple-choice task, as the commands and the cards know it."""

from ..core.options import QuestionOptions
from ..core.spec import TaskSpec

CHOOSE = TaskSpec(
    name="choose",
    predictor="choice.predicting.ChoicePredictor",
    options=QuestionOptions,
    head="multiple-choice",
    auto_name="AutoModelForMultipleChoice",
    architectures=("ForMultipleChoice",),
    pipeline_tag="multiple-choice",
    snippet="choice/snippet.jinja",
    predict_flags=("--question", "CHOICE", "--question", "CHOICE"),
)
