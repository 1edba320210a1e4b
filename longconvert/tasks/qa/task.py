"""The question-answering task."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

from torch import nn
from transformers import PreTrainedModel, TrainingArguments

from ...checkpoints import Checkpoint, write_json
from ...data.documents import Document
from ...folders import PathLike, check_output_file
from ..outcomes import EvaluationReport, Outcome
from ..task import CALIBRATION_EXAMPLES, Reading, Record, Task
from .answering import knows_no_answer, read_questions, remember_separator, sentence_around
from .decoding import Decoder
from .features import QACollator, qa_features
from .metrics import outcome_of, qa_metrics, summarize
from .reader import QAData, read_qa
from .spec import QAOptions

logger = logging.getLogger("longconvert")

# The windows that SQuAD checkpoints are tuned on, and usually run on.
CHUNK_LENGTH, SHORT_CHUNK_LENGTH, CHUNK_OVERLAP = 384, 256, 128
QUESTION_ROOM = 64


class QAReport(EvaluationReport):
    questions: int
    exact_match: float
    f1: float
    by_position: list[dict[str, Any]]


class QuestionAnswering(Task):
    options: QAOptions
    report_class = QAReport
    loss_name, has_question = "answer_loss", True
    no_answer_possible = False
    columns = ("question", "answer", "score", "start", "end", "page", "sentence")

    def read(self, source: Any, splits: Sequence[str], training: bool = False, join: int | None = None) -> QAData:
        if self.options.predictions:
            check_output_file(self.options.predictions, [source] if isinstance(source, PathLike) else [])
        reading, join = self.reader_options(splits), join or self.options.join_paragraphs
        data = read_qa(source, split=reading.pop("splits"), join_paragraphs=join, tokenizer=self.tokenizer, **reading)
        self.no_answer_possible = data.has_unanswerable  # Of all the data, and not of the sample that is scored.
        return data

    def count(self, data: QAData) -> int:
        return len(data)

    def select(self, data: QAData, indices: Iterable[int]) -> QAData:
        return data.select(indices)

    def sample(self, data: QAData) -> QAData:
        return data.sample(self.options.max_questions)

    def split(self, data: QAData) -> tuple[QAData, QAData | None]:
        return data.split()

    def check_training(self, arguments: dict[str, Any]) -> dict[str, Any]:
        super().check_training(arguments)
        return {"label_names": ["start_positions", "end_positions"]}

    def trainer_parts(
        self, training: QAData, held_out: QAData | None, arguments: TrainingArguments | None
    ) -> dict[str, Any]:
        windows: dict[str, Any] = {"max_length": self.max_length, "overlap": self.options.overlap}
        share = self.options.empty_windows if arguments else 0
        features = qa_features(training, self.tokenizer, training=True, empty_windows=share, **windows)
        parts = {"train_dataset": features, "data_collator": QACollator(self.tokenizer)}
        if held_out is None:
            return parts
        features = qa_features(held_out, self.tokenizer, **windows)
        return parts | {"eval_dataset": features, "compute_metrics": qa_metrics(held_out, features, self.tokenizer)}

    def load_for_training(self, training: QAData) -> tuple[nn.Module, set[str]]:
        labels = {"id2label": {0: "start", 1: "end"}, "label2id": {"start": 0, "end": 1}}
        model, info = self.checkpoint.load(self.spec.auto_name, dtype="float32", **labels)
        remember_separator(model, self.tokenizer)
        model.config.longconvert.pop("reread", None)  # It learns, and is evaluated, in one pass.
        if training.has_unanswerable:
            model.config.longconvert["knows_no_answer"] = True
        return model, set(info["missing_keys"])

    def training_facts(self, training: QAData) -> dict[str, Any]:
        return {"questions": len(training)}

    def loss_trials(self, source: Any, splits: Sequence[str]) -> list[tuple[int, Callable[[PreTrainedModel], float]]]:
        data = self.read(source, splits, join=max(1, self.max_length - QUESTION_ROOM))
        return self.trials_from(self.trainer_parts(data.sample(CALIBRATION_EXAMPLES), None, None))

    def load(self, device: str | None) -> PreTrainedModel:
        model = super().load(device)
        remember_separator(model, self.tokenizer)
        return model

    def for_source(self, source: Checkpoint) -> Self:
        task = super().for_source(source)
        task.options, task.no_answer_possible = replace(task.options, reread=0), self.no_answer_possible
        return task

    def chunk_sizes(self) -> list[int]:
        return sorted({min(size, self.max_length) for size in (CHUNK_LENGTH, SHORT_CHUNK_LENGTH)}, reverse=True)

    def chunk_readings(self, size: int) -> list[Reading]:
        return [Reading(size, CHUNK_OVERLAP if size == CHUNK_LENGTH else None)]

    def score(self, model: PreTrainedModel, data: QAData, reading: Reading) -> Iterator[Outcome]:
        windower, decoder = self.windower(reading), Decoder(self.options.max_answer_tokens, self.no_answer_possible)
        asked = ((example, example["question"], example["context"]) for example in data)
        for example, question, tokens, scored in read_questions(model, windower, asked, self.options.reread):
            if question.was_cut and reading == self.reading:
                data.notes.add("questions_truncated", f"id {example['id']}, to {windower.question_limit} tokens")
            yield outcome_of(example, tokens, decoder(tokens, scored, example["candidates"])[0]["answer"])

    def metrics(self, outcomes: Sequence[Outcome]) -> dict[str, Any]:
        return summarize(outcomes)

    def save_outcomes(self, outcomes: Sequence[Outcome]) -> None:
        if self.options.predictions:
            answers = {outcome.details["id"]: outcome.details["answer"] for outcome in outcomes}
            write_json(check_output_file(self.options.predictions), answers)

    def check_prediction(self) -> None:
        self.asked, windower = self.questions(needed_for="answers questions"), self.windower()
        for question in self.asked:
            if windower.question(question).was_cut:
                logger.warning("The question %r is truncated to %d tokens.", question[:40], windower.question_limit)
        if self.options.allow_no_answer is None and not knows_no_answer(self.checkpoint.config):
            logger.warning(
                'This checkpoint is not known to answer "not here", so every question gets its likeliest span. If it '
                "was trained on unanswerable questions, as in SQuAD 2.0, pass --allow-no-answer."
            )

    def decoder(self, top_k: int = 1) -> Decoder:
        allowed = self.options.allow_no_answer
        allowed = knows_no_answer(self.checkpoint.config) if allowed is None else allowed
        return Decoder(self.options.max_answer_tokens, allowed, top_k)

    def predict(self, model: PreTrainedModel, documents: Sequence[Document]) -> Iterator[list[Record]]:
        decoder = self.decoder()
        asked = (((document, question), question, document.text) for document in documents for question in self.asked)
        read = read_questions(model, self.windower(), asked, self.options.reread)
        records = (
            self._record(document, question, decoder(tokens, scored)[0])
            for (document, question), _, tokens, scored in read
        )
        return (list(itertools.islice(records, len(self.asked))) for _ in documents)

    def _record(self, document: Document, question: str, found: dict[str, Any]) -> Record:
        if found["score"] < (self.options.min_score or 0):
            found = found | {"answer": "", "start": None, "end": None}
        return {"question": question, **found, **placed(document, found)}


def placed(document: Document, found: dict[str, Any]) -> dict[str, Any]:
    """The page and the sentence of an answer."""
    if found["start"] is None:
        return {"page": None, "sentence": None}
    sentence = sentence_around(document.text, found["start"], found["end"])
    return {"page": document.page_of(found["start"]), "sentence": sentence}
