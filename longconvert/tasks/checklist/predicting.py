"""Answering a checklist about each document, in one pass over it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from transformers import PreTrainedModel

from ...data.documents import Document
from ...modeling.answering.decoding import Decoded
from ...modeling.windowing.windows import Windower, columns_of
from ..answers.records import COLUMNS, answer_record
from ..answers.thresholds import accept, min_score_of
from ..core.predicting import Record, how_to_train
from ..core.task import Task, Windowing
from ..labels.heads import HeadPredictor, window_logits
from ..passages.windows import best_placed
from .decoding import SpanDecoder
from .questions import LABEL_SUFFIXES, Question, numbers_of, saved_questions
from .spec import PIECE_LENGTH

REJECTED_SPANS = 3  # How many a question without an answer shows.


class ChecklistPredictor(HeadPredictor):
    """Asks every document all the model's questions, or those of them that the user names."""

    columns = ("name", *COLUMNS)

    @cached_property
    def questions(self) -> list[Question]:
        return require_checklist(self.task)

    @cached_property
    def asked(self) -> list[int]:
        wanted = self.task.questions or [question.text for question in self.questions]
        return list(dict.fromkeys(numbers_of(wanted, self.questions, self.task.checkpoint.name)))

    def read(self, files: Sequence[str]) -> Iterator[Document]:
        numbers_of(self.task.questions, self.questions, self.task.checkpoint.name)  # Refuses those that it lacks.
        return super().read(files)

    def predict(self, model: PreTrainedModel, documents: Sequence[Document]) -> Iterator[list[Record]]:
        texts = ((document.text, self.asked) for document in documents)
        for document, answers in zip(documents, self.answer(model, texts), strict=True):
            records = []
            for number, decoded in zip(self.asked, answers, strict=True):
                question = self.questions[number]
                name = self.task.question_names.get(question.text) or question.title
                shown = replace(decoded, spans=decoded.spans[: decoded.accepted or REJECTED_SPANS])
                records.append(answer_record(document, question.text, shown, name))
            yield records

    def answer(self, model: PreTrainedModel, texts: Iterable[tuple[str, Sequence[int]]]) -> Iterator[list[Decoded]]:
        """For each text, the answers to the questions with the numbers that it comes with."""
        questions = saved_questions(model.config)
        min_score = min_score_of(model.config, self.task.options.min_score)
        windower = checklist_windower(self.task, self.windowing)
        tokenized = ((windower.tokenize(text), asked) for text, asked in texts)
        items = (((tokens, asked), windower.windows(tokens)) for tokens, asked in tokenized)
        for (tokens, asked), windows in window_logits(model, self.task.tokenizer, items):
            parts = best_placed([window for window, _ in windows], len(tokens))
            rows = [logits[columns_of(window, part)] for (window, logits), part in zip(windows, parts, strict=True)]
            logits = torch.cat(rows).T.unflatten(0, (len(LABEL_SUFFIXES), -1)).numpy()  # (3, questions, tokens)
            decoder = SpanDecoder(tokens)
            spans = [decoder.spans(questions[number], logits[:, number], min_score) for number in asked]
            yield [accept(ranked, min_score) for ranked in spans]

    def settings(self) -> dict[str, Any]:
        min_score = min_score_of(self.task.checkpoint.config, self.task.options.min_score)
        return super().settings() | {"min_score": min_score, "questions": self.task.named_questions}


def require_checklist(task: Task) -> list[Question]:
    """The questions of the task's checkpoint, which is refused if it has none."""
    questions = saved_questions(task.checkpoint.config)
    if not questions:
        raise ValueError(f"{task.checkpoint.name} has not learnt a checklist. {how_to_train(task)}")
    return questions


def checklist_windower(task: Task, windowing: Windowing) -> Windower:
    """A token learnt to look no further than its piece, so long windows need no more overlap than that."""
    if windowing.overlap is None and windowing.length > 3 * PIECE_LENGTH:
        windowing = replace(windowing, overlap=PIECE_LENGTH)
    return task.windower(windowing)
