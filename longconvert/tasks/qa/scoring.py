"""Scoring a QA model on questions with their answers."""

import itertools
import logging
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from transformers import PreTrainedModel

from ...checkpoints.checkpoint import Checkpoint
from ...common.folders import PathLike
from ...modeling.answering.finder import knows_no_answer
from ...modeling.windowing.windows import Windower
from ..core.outcomes import EvaluationReport, Outcome
from ..core.reader import Reader, checksum, source_keywords
from ..core.scoring import Scorer
from ..core.task import Task, Windowing
from .answering import query_of
from .chunks import CHUNK_LENGTH, CHUNK_OVERLAP, SHORT_CHUNK_LENGTH
from .outcomes import UNANSWERED, outcome_of, summarize
from .predicting import RETRIEVAL, QAPredictor
from .reader import QAData, read_qa
from .submissions import check_submission, write_submission

logger = logging.getLogger("longconvert")


class QAReport(EvaluationReport):
    examples: int
    exact_match: float
    f1: float
    by_position: list[dict[str, Any]]
    by_answerability: list[dict[str, Any]] | None = None


class QAReader(Reader):
    def read(self, source: Any, splits: Sequence[str]) -> QAData:
        options = self.task.options
        if options.predictions:
            files = [source] if isinstance(source, PathLike) else []
            check_submission(options.predictions, [*files, self.task.checkpoint.folder], options.overwrite)
        return read_qa(
            source,
            split=splits,
            join_paragraphs=options.join_paragraphs,
            tokenizer=self.task.tokenizer,
            **source_keywords(options),
        )

    def count(self, data: QAData) -> int:
        return len(data)

    def select(self, data: QAData, indices: Iterable[int]) -> QAData:
        return data.select(indices)

    def documents(self, data: QAData) -> Iterator[list[str]]:
        for example in data:
            yield [example["context"]]

    def checksums(self, data: QAData) -> Iterator[list[str]]:
        """A question is also known by its answer's paragraph, however that is joined with others."""
        for example in data:
            context = example["context"]
            checksums = [checksum(context)]
            for start, end in example["spans"][:1]:
                before = context[:start].rpartition("\n\n")[2]
                after = context[end:].partition("\n\n")[0]
                checksums.append(checksum(f"{example['question']} {before}{context[start:end]}{after}"))
            yield checksums

    def groups(self, data: QAData) -> Sequence[Hashable]:
        return data.groups()


class QAScorer(Scorer):
    report_class = QAReport

    def score(self, predictor: QAPredictor, model: PreTrainedModel, data: QAData) -> Iterator[Outcome]:
        """A question that is too long for the windows is left unanswered, and scores 0."""
        answerer = predictor.answerer(model)
        fits = [answerer.windower.fits(question) for question in data.questions["question"]]
        answers = answerer.answer_all(map(query_of, itertools.compress(data, fits)))
        windower = self.task.windower()  # The answerer's has run ahead to other documents.
        for example, question_fits in zip(data, fits, strict=True):
            if not question_fits:
                logger.warning(
                    "Question %s is too long for windows of %d tokens.", example["id"], predictor.windowing.length
                )
            decoded = next(answers) if question_fits else UNANSWERED
            yield outcome_of(example, decoded, _answer_token(windower, example))

    def metrics(self, outcomes: Sequence[Outcome]) -> dict[str, Any]:
        return summarize(outcomes)

    def write_predictions(self, outcomes: Sequence[Outcome]) -> None:
        if self.task.options.predictions:
            records = [outcome.details for outcome in outcomes]
            write_submission(self.task.options.predictions, records, {record["layout"] for record in records})

    def baseline_task(self, source: Checkpoint) -> Task:
        """The source reads each chunk once, and may find no answer if the model may."""
        allowed = self.task.options.allow_no_answer
        if allowed is None and knows_no_answer(self.task.checkpoint.config):
            allowed = True
        options = replace(self.task.options, max_length=None, reread=0, skim=None, allow_no_answer=allowed)
        return Task(self.task.spec, source, options)

    def baselines(self, chunk_tokens: int | None) -> dict[str, list[Windowing]]:
        retrievals = [replace(chunks, merge=RETRIEVAL) for chunks in self.chunkings(chunk_tokens)]
        return super().baselines(chunk_tokens) | {"retrieval": retrievals}

    def chunkings(self, chunk_tokens: int | None) -> list[Windowing]:
        usual = {min(size, self.task.max_length) for size in (CHUNK_LENGTH, SHORT_CHUNK_LENGTH)}
        sizes = [chunk_tokens] if chunk_tokens else sorted(usual, reverse=True)
        return [Windowing(size, CHUNK_OVERLAP if size == CHUNK_LENGTH else None) for size in sizes]


def _answer_token(windower: Windower, example: dict[str, Any]) -> int | None:
    """The token at which the right answer first stands."""
    if not example["spans"]:
        return None
    touched = windower.tokenize(example["context"]).tokens_of(min(example["spans"]))
    return touched[0] if touched else None
