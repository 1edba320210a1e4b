"""Texts for distillation, with a question for each where the head needs one. Any labels are ignored."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow

from ...conversion.defaults import head_of
from ...data.arrow import to_dataset
from ...data.files import ReadOptions
from ...data.records import Records
from ...data.tally import Tally
from ...families.table import family_of
from ...modeling.windowing.tokens import Tokens
from ...modeling.windowing.windows import ALONE
from ..answers.layouts.questions import SEPARATOR
from ..answers.layouts.recognising import CONTEXT
from ..core.question_files import QUESTION
from ..core.reader import Examples, Reader, source_keywords
from ..core.recipe import window_columns
from ..core.task import Windowing
from ..language.corpus import Corpus, documents, sources_of
from ..language.objectives import MASKED_SHARE

PIECE_CHARACTERS = 1_000_000  # A longer text is taken piece by piece, so that memory stays flat.


def read_texts(source: Corpus, notes: Tally, **keywords: Any) -> Iterator[tuple[None, str]]:
    for blocks in documents(source, ReadOptions(notes=notes, **keywords)):
        text = ""
        for block in blocks:
            text += block
            if len(text) >= PIECE_CHARACTERS:
                yield None, text
                text = ""
        if text.strip():
            yield None, text


def read_questions(source: Corpus, notes: Tally, **keywords: Any) -> Iterator[tuple[str, str]]:
    """Of SQuAD's layout, each question is asked of its whole article."""
    options = ReadOptions(notes=notes, **keywords)
    for part in sources_of(source):
        for record in Records(part, (*QUESTION, *CONTEXT, "paragraphs"), options):
            if not record.has("paragraphs"):
                column = record.column(CONTEXT, options.text_column, "--text-column")
                yield record.text(*QUESTION), record.text_in(column)
            paragraphs = record.objects("paragraphs")
            article = SEPARATOR.join(paragraph.text("context") for paragraph in paragraphs)
            for paragraph in paragraphs:
                for question in paragraph.objects("qas"):
                    yield question.text(*QUESTION), article


class DistillReader(Reader):
    def read(self, source: Corpus, splits: Sequence[str]) -> Examples:
        """Windows. Those that hold the same text have the same `document`. No text is recorded as trained on."""
        notes = Tally()
        read = read_questions if head_of(self.task.checkpoint.config).takes_question else read_texts
        texts = read(source, notes, splits=splits, **source_keywords(self.task.options))
        columns = window_columns(self.task.windower()) | {"document": pyarrow.int64()}
        examples = to_dataset(self._windows(texts), columns)
        if not len(examples):
            raise ValueError("The data is empty: it holds no text.")
        notes.log()
        return Examples(examples, notes)

    def _windows(self, texts: Iterator[tuple[str | None, str]]) -> Iterator[dict[str, Any]]:
        config = self.task.checkpoint.config
        is_masked_lm = family_of(config.model_type).auto_name(config.architectures).endswith("MaskedLM")
        windower = self.task.windower(Windowing(self.task.max_length, overlap=0))
        generator = np.random.default_rng(0)
        for question, text in texts:
            tokens = windower.tokenize(text)
            if is_masked_lm:
                tokens = self._masked(tokens, generator)
            prefix = ALONE if question is None else windower.question(question)
            for window in windower.windows(tokens, prefix):
                if not window["size"]:
                    continue
                # All the questions about a text stay on one side of a split.
                first_ids = window["input_ids"][window["column"] :][:64]
                opening = text[:1000].encode() if question else first_ids.tobytes()
                yield window | {"length": len(window["input_ids"]), "document": zlib.crc32(opening)}

    def _masked(self, tokens: Tokens, generator: np.random.Generator) -> Tokens:
        chosen = generator.random(len(tokens)) < MASKED_SHARE
        ids = np.where(chosen, self.task.tokenizer.mask_token_id, tokens.ids)
        return replace(tokens, ids=ids.astype(np.int32))

    def groups(self, data: Examples) -> list[int]:
        return list(data.examples["document"])
