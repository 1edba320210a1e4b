"""What is the same in scoring every task that answers questions."""

from collections.abc import Sequence
from typing import Any

from ..core.outcomes import Outcome
from ..core.scoring import EvaluationReport, Scorer
from .data import QAData
from .outcomes import summarize
from .submissions import write_submission


class QAReport(EvaluationReport):
    """All scores are out of 100. Precision, recall and AUPR are given where all spans are required.

    `answerable_f1` leaves out the questions that have no answer. `skim_recall` is the share of the answers that
    skimming kept, and so the most that could be found.
    """

    examples: int
    exact_match: float
    f1: float
    answerable_f1: float | None = None
    precision: float | None = None
    recall: float | None = None
    aupr: float | None = None
    precision_at_80_recall: float | None = None
    overlap_f1: float | None = None
    skim_recall: float | None = None
    by_position: list[dict[str, Any]]
    by_answerability: list[dict[str, Any]] | None = None
    by_question: list[dict[str, Any]] | None = None


class AnswerScorer(Scorer[QAData]):
    report_class = QAReport

    def metrics(self, outcomes: Sequence[Outcome]) -> dict[str, Any]:
        return summarize(outcomes)

    def write_predictions(self, outcomes: Sequence[Outcome]) -> None:
        if self.task.options.predictions:
            records = [outcome.details for outcome in outcomes]
            write_submission(self.task.options.predictions, records, {record["layout"] for record in records})
