"""The options of every task that answers questions. Like a task's `spec.py`, this imports nothing heavy."""

from dataclasses import dataclass

from ...common.folders import PathLike
from ...common.options import option
from ..core.options import WITH_DATA, WITH_MODEL_OUTPUT, QuestionOptions, SampleOptions


@dataclass(frozen=True, kw_only=True)
class AnswerOptions(SampleOptions, QuestionOptions):
    questions_file: PathLike | None = option(
        None,
        "A text file with one question on each line, or a table with the columns `question` and `name`. In training "
        "and evaluation, the table gives the data's questions their short names.",
        commands=(*WITH_DATA, "predict"),
        flag="--questions",
        metavar="FILE",
    )
    answers: str | None = option(
        None,
        "Where a question has several gold spans: any, if one of them is enough, or all, if each has to be found. By "
        "default as the data's layout says.",
        commands=WITH_DATA,
        choices=("any", "all"),
    )
    join_paragraphs: int | None = option(
        None, "Join an article's paragraphs into documents of up to this many tokens.", commands=WITH_DATA
    )
    predictions: PathLike | None = option(
        None,
        "A JSON file to write the answers to, as the data set's official script reads them.",
        commands=("evaluate", "predict"),
        metavar="FILE",
    )
    output: PathLike | None = option(
        None,
        "A .jsonl or .csv file to write each question's gold answers, prediction and scores to.",
        commands=("evaluate",),
        metavar="FILE",
    )
    overwrite: bool = option(False, "Replace output files that exist.", commands=("evaluate",))
    min_score: float | None = option(
        None,
        "Reject a result whose probability is below this. A model that gives several spans has its own threshold, "
        "which this overrules.",
        commands=WITH_MODEL_OUTPUT,
        least=0,
        most=1,
    )
