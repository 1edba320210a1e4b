"""Scoring a checklist model on documents with their answers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from transformers import PreTrainedModel

from ..answers.data import QAData
from ..answers.outcomes import outcome_of, summed_curve
from ..answers.required_spans import aupr
from ..answers.scoring import AnswerScorer
from ..core.outcomes import Outcome, bootstrap_interval
from ..core.task import Windowing
from .predicting import ChecklistPredictor, require_checklist
from .questions import numbers_of, saved_questions
from .reading import asked_documents


class ChecklistScorer(AnswerScorer):
    def check(self, data: QAData) -> None:
        asked = list(dict.fromkeys(data.questions["question"]))
        numbers_of(asked, require_checklist(self.task), self.task.checkpoint.name)

    def score(self, predictor: ChecklistPredictor, model: PreTrainedModel, data: QAData) -> Iterator[Outcome]:
        """A document is read once, wherever its questions stand in the data."""
        questions = saved_questions(model.config)
        asked = list(dict.fromkeys(data.questions["question"]))
        numbers = dict(zip(asked, numbers_of(asked, questions, self.task.checkpoint.name), strict=True))
        texts = (
            (document.text, [numbers[example["question"]] for example in document.examples.values()])
            for document in asked_documents(data)
        )
        waiting = {}
        next_index = 0
        for document, answers in zip(asked_documents(data), predictor.answer(model, texts), strict=True):
            tokens = self.task.windower().tokenize(document.text)
            for (index, example), decoded in zip(document.examples.items(), answers, strict=True):
                named = example | {"name": example["name"] or questions[numbers[example["question"]]].title}
                touched = tokens.tokens_of(min(example["spans"])) if example["spans"] else None
                outcome = outcome_of(named, decoded, all_required=True, answer_token=touched and touched[0])
                outcome.details["document"] = example["document"]
                waiting[index] = outcome
            while next_index in waiting:
                yield waiting.pop(next_index)
                next_index += 1

    def main_score(self, outcomes: Sequence[Outcome]) -> float:
        return aupr(summed_curve(outcomes))

    def interval(self, ours: Sequence[Outcome], theirs: Sequence[Outcome]) -> list[float] | None:
        """Over documents, since the questions about one are not independent."""
        return bootstrap_interval(_curves_by_document(ours), _curves_by_document(theirs), aupr)

    def baselines(self, chunk_tokens: int | None) -> dict[str, list[Windowing]]:
        return {"chunks": self.chunkings(chunk_tokens)}


def _curves_by_document(outcomes: Sequence[Outcome]) -> np.ndarray:
    by_document = defaultdict(list)
    for outcome in outcomes:
        by_document[outcome.details["document"]].append(outcome)
    return np.array([summed_curve(group) for group in by_document.values()])
