"""Question answering, as the commands and the cards know it."""

from dataclasses import dataclass

from ...common.options import option
from ..answers.options import AnswerOptions
from ..core.options import WITH_MODEL_OUTPUT, SkimOptions
from ..core.spec import TaskSpec


@dataclass(frozen=True, kw_only=True)
class QAOptions(AnswerOptions, SkimOptions):
    empty_windows: float = option(
        1.0,
        "The share to train on, from 0 to 1, of the windows that hold no answer. By default 1.",
        commands=("train",),
    )
    max_answer_tokens: int = option(
        256, "The longest answer, in tokens. By default 256.", commands=WITH_MODEL_OUTPUT, least=1
    )
    reread: int | None = option(
        None,
        "After the pass over a long document, read this many of its likeliest passages again, together. By "
        "default 3 for a newly converted encoder; `train qa` keeps that unless one pass scores better.",
        commands=WITH_MODEL_OUTPUT,
        least=0,
    )
    allow_no_answer: bool | None = option(
        None,
        'Whether the answer may be "not found". By default, if the model was trained on unanswerable questions.',
        commands=WITH_MODEL_OUTPUT,
        flag="--allow-no-answer/--always-answer",
    )
    top_k: int | None = option(
        None,
        "How many distinct answers to give, the best included. By default 5 for `ask`, and 1 for `predict`.",
        commands=("predict", "ask"),
        least=1,
    )


QA = TaskSpec(
    name="qa",
    predictor="qa.predicting.QAPredictor",
    reader="answers.reader.QAReader",
    scorer="qa.scoring.QAScorer",
    recipe="qa.training.QARecipe",
    options=QAOptions,
    head="question-answering",
    auto_name="AutoModelForQuestionAnswering",
    architectures=("ForQuestionAnswering",),
    pipeline_tag="question-answering",
    snippet="qa/snippet.jinja",
    metrics=(
        "f1",
        "exact_match",
        "answerable_f1",
        "precision",
        "recall",
        "aupr",
        "precision_at_80_recall",
        "overlap_f1",
    ),
    train_help="Fine-tune for question answering, where the answer is one span or several, yes or no, or nothing.",
    evaluate_help="Score question answering: exact match and F1, overall, by where the answer lies and by question.",
    data_help="Questions, documents and answers: a file, a saved dataset or a Hub dataset id.",
    predict_flags=("--question", "QUESTION"),
)
