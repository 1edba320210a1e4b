"""The `ask` command: a few questions about one file, with the runners-up."""

from collections.abc import Sequence
from typing import Any

from ..checkpoints.checkpoint import Checkpoint
from ..common.folders import PathLike
from ..common.options import offered, refuse_others, take, with_keywords
from ..common.reports import Report
from ..data.documents import read_document
from ..tasks.answers.records import Answer, answer_record
from ..tasks.core.options import InferenceOptions
from ..tasks.core.predicting import require_readable
from ..tasks.core.task import Task
from ..tasks.qa.answering import Query, checked_question
from ..tasks.qa.predicting import QAPredictor
from ..tasks.qa.spec import QA, QAOptions
from .loading import load_model

SPANS_SHOWN = 5


class Answers(Report):
    answers: list[Answer]


@with_keywords(offered("ask", QAOptions, InferenceOptions))
def ask(model: PathLike, question: str | Sequence[str], file: PathLike, **options: Any) -> Answer | Answers:
    """Answer questions about one file: text, Markdown, HTML, PDF or DOCX. `predict` takes many files.

    Args:
        model: A QA checkpoint: a folder or a Hub id.
        question: A question, or a list of them.
        file: The document.
        **options: How to read and to answer.

    Returns:
        For one question what `answer` does, with the answer's `page` and `sentence`; for a list, `{"answers": [...]}`.
    """
    qa_options = take("ask", QAOptions, options)
    inference_options = take("ask", InferenceOptions, options)
    refuse_others("ask", options)
    questions = [question] if isinstance(question, str) else question
    questions = [checked_question(text) for text in questions]
    document = read_document(file, qa_options.encoding, qa_options.skip_scanned_pages)

    task = Task(QA, Checkpoint(model, inference_options.revision), qa_options)
    predictor = QAPredictor(task, task.windowing)
    require_readable(task, questions, "question")
    if error := predictor.error_in(document):
        raise ValueError(error)
    loaded, _ = load_model(predictor, inference_options)
    answerer = predictor.answerer(loaded, qa_options.top_k or SPANS_SHOWN)
    queries = [Query(text, document.text) for text in questions]

    answers = []
    for query, decoded in zip(queries, answerer.answer_all(queries), strict=True):
        record = answer_record(document, query.question, decoded)
        answer = Answer(**record)
        answer.update(record)  # Also a `page` of None, which a report would leave out.
        answers.append(answer)
    return answers[0] if isinstance(question, str) else Answers(answers=answers)
