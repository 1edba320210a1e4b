"""Answering questions in each document."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from transformers import PreTrainedModel

from ...data.documents import Document
from ...modeling.answering.finder import saved_facts
from ...modeling.windowing.tokens import TooLongError
from ..answers.benchmarks import QuestionDocument, question_documents, read_question_files, require_distinct_ids
from ..answers.outcomes import RANKED_SPANS
from ..answers.records import COLUMNS, answer_record
from ..answers.submissions import check_submission, write_submission
from ..answers.thresholds import min_score_of
from ..core.predicting import Predictor, Record, require_questions
from ..core.reader import source_keywords
from ..core.task import Task, Windowing
from ..passages.skimming import Skimmer
from .answering import Answerer, Query, decoder_of

REJECTED_SPANS = 3  # How many a question without an answer shows, unless `top_k` says otherwise.
RETRIEVED_CHUNKS = 3
RETRIEVAL = f"best {RETRIEVED_CHUNKS} by BM25"  # The `merge` of the retrieval baseline's windowing.


class QAPredictor(Predictor):
    """Asks every document the user's questions. If there are none, the inputs bring their own."""

    def __init__(self, task: Task, windowing: Windowing) -> None:
        super().__init__(task, windowing)
        self.columns = ("name", *COLUMNS) if task.question_names else COLUMNS
        if not task.questions:
            self.columns += ("no_answer_probability",)
        self.layouts: set[str] = set()  # Of the files that `read` took questions from.

    def read(self, files: Sequence[str]) -> Iterator[Document]:
        predictions = self.task.options.predictions
        if self.task.questions:
            if predictions:
                raise ValueError("--predictions is for files that bring their own questions; use --output.")
            require_questions(self.task, "answers questions")
            return super().read(files)

        data_by_file = read_question_files(files, source_keywords(self.task.options))
        if predictions:
            require_distinct_ids(data_by_file)
            # `predict` asks before it replaces the predictions, and their probabilities go with them.
            check_submission(predictions, files, overwrite=Path(predictions).expanduser().exists())
        for data in data_by_file.values():
            self.layouts.update(data.questions["scorer"])
            if any(data.questions["name"]) and "name" not in self.columns:
                self.columns = ("name", *self.columns)
        return self._readable(question_documents(data_by_file))

    def _readable(self, documents: Iterable[QuestionDocument]) -> Iterator[Document]:
        """The documents, each with an error if its question is too long or the model cannot use its text."""
        windower = self.task.windower(self.windowing)
        for document in documents:
            try:
                windower.question(document.pair or "")
            except TooLongError as error:
                yield replace(document, error=f"{document.file}, id {document.id}: {error}")
            else:
                yield replace(document, error=self.error_in(document) if document.text.strip() else None)

    def answerer(self, model: PreTrainedModel, top_k: int = 1) -> Answerer:
        """The model, reading and decoding as the options say."""
        options = self.task.options
        decoder = decoder_of(
            model,
            self.task.tokenizer,
            options.allow_no_answer,
            max_answer_tokens=options.max_answer_tokens,
            top_k=top_k,
            min_score=options.min_score,
        )
        retrieve = RETRIEVED_CHUNKS if self.windowing.merge == RETRIEVAL else None
        skimmer = Skimmer(self.task.windower(self.windowing), options.skim)
        return Answerer(model, skimmer, decoder, options.reread, retrieve)

    def predict(self, model: PreTrainedModel, documents: Sequence[Document]) -> Iterator[list[Record]]:
        # CUAD's script needs the rejected spans too.
        top_k = self.task.options.top_k or (RANKED_SPANS if "cuad" in self.layouts else None)
        queries = [self._queries(document) for document in documents]
        answers = self.answerer(model, top_k or REJECTED_SPANS).answer_all(itertools.chain(*queries))
        for document, document_queries in zip(documents, queries, strict=True):
            records = []
            for query in document_queries:
                decoded = next(answers)
                if isinstance(document, QuestionDocument):
                    record = answer_record(document, query.question, decoded, document.question_name)
                    record["no_answer_probability"] = decoded.no_answer_probability
                else:
                    record = answer_record(
                        document, query.question, decoded, self.task.question_names.get(query.question)
                    )
                if record["found"] and top_k is None:
                    record["candidates"] = []
                records.append(record)
            yield records

    def _queries(self, document: Document) -> list[Query]:
        if isinstance(document, QuestionDocument):
            return [Query(document.pair or "", document.text, document.choices)]
        return [Query(question, document.text) for question in self.task.questions]

    def settings(self) -> dict[str, Any]:
        settings = super().settings() | {"questions": self.task.named_questions}
        config = self.task.checkpoint.config
        if saved_facts(config).get("answers") == "all":
            settings["min_score"] = min_score_of(config, self.task.options.min_score)
        return settings

    def write_predictions(self, records: Iterable[Record]) -> None:
        write_submission(self.task.options.predictions, records, self.layouts)
