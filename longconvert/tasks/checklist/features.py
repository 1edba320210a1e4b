"""From documents with their answers to labelled pieces, and from those to batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, median_low
from typing import Any

import datasets
import numpy as np
import pyarrow
import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from ...data.arrow import to_dataset
from ...modeling.windowing.batching import IGNORED, pad_column, pad_inputs
from ...modeling.windowing.windows import Windower
from ..answers.data import QAData
from ..core.recipe import window_columns
from .pieces import GoldSpan, LabelledDocument, Passage
from .questions import END, INSIDE, LABEL_SUFFIXES, START, Question, plain
from .reading import asked_documents
from .sentences import sentence_edges

# An answer is a sentence if it fills this share of the sentences that it touches.
SENTENCE_SHARE = 2 / 3
PIECE_COLUMNS = {
    "spans": pyarrow.list_(pyarrow.list_(pyarrow.int32())),  # A `GoldSpan` each, which may reach past the piece.
    "asked": pyarrow.list_(pyarrow.int32()),
    "sentence_edges": pyarrow.list_(pyarrow.int32()),  # Of the sentences that the piece touches.
    "shift": pyarrow.int64(),  # How far along a long input the piece stands.
}


def labelled_documents(data: QAData, windower: Windower, questions: Sequence[str]) -> list[LabelledDocument]:
    """The documents as tokens. A question whose answer is not in its document counts as not asked of that."""
    numbers = {plain(question): number for number, question in enumerate(questions)}
    documents = []
    for document in asked_documents(data):
        tokens = windower.tokenize(document.text)
        spans: set[GoldSpan] = set()
        asked = set()
        for example in document.examples.values():
            number = numbers[plain(example["question"])]
            touched = list(filter(None, map(tokens.tokens_of, example["spans"])))
            spans.update(GoldSpan(number, first, last + 1) for first, last in touched)
            if touched or not example["answers"]:
                asked.add(number)
        if len(tokens):
            documents.append(LabelledDocument(tokens, sentence_edges(tokens), sorted(spans), sorted(asked)))
    return documents


def describe_questions(names: dict[str, str], documents: Sequence[LabelledDocument]) -> list[Question]:
    """The questions, given as their names by their texts, with what their answers are like."""
    lengths: list[list[int]] = [[] for _ in names]
    are_sentences: list[list[bool]] = [[] for _ in names]
    for document in documents:
        edges = document.sentence_edges
        for question, first, stop in document.spans:
            sentences = edges[np.searchsorted(edges, stop)] - edges[np.searchsorted(edges, first, "right") - 1]
            lengths[question].append(stop - first)
            are_sentences[question].append(bool(stop - first >= SENTENCE_SHARE * sentences))

    questions = []
    for (text, name), answer_lengths, flags in zip(names.items(), lengths, are_sentences, strict=True):
        questions.append(Question(text, name, median_low(answer_lengths or [1]), fmean(flags or [False]) > 0.5))
    return questions


def piece_features(
    documents: Sequence[LabelledDocument], pieces: Sequence[Passage], windower: Windower, length: int
) -> datasets.Dataset:
    """Pieces as long as `windower`'s windows, for a model that will read `length` tokens at once.

    A piece keeps its place in the document, so that the model learns what an opening looks like. One that lies past
    `length` stands anywhere.
    """
    chance = np.random.default_rng(0)
    last_shift = length - windower.max_length

    def features() -> Iterator[dict[str, Any]]:
        for number, first, stop in pieces:
            document = documents[number]
            window = windower.window(document.tokens, first)
            edges = document.sentence_edges
            touched = slice(np.searchsorted(edges, first, "right") - 1, np.searchsorted(edges, stop) + 1)
            yield window | {
                "spans": [list(span) for span in document.spans if span.first < stop and first < span.stop],
                "asked": document.asked,
                "sentence_edges": edges[touched],
                "shift": first if first <= last_shift else int(chance.integers(last_shift + 1)),
                "length": len(window["input_ids"]),
            }

    return to_dataset(features(), window_columns(windower) | PIECE_COLUMNS)


@dataclass
class PieceCollator:
    """Makes a batch, with `labels` of (pieces, tokens, 3, questions), and each token's sentence and its length.

    `position_ids` are those of a converted model's longest input. Without them, each piece is an input of its own.
    """

    tokenizer: PreTrainedTokenizerBase
    question_count: int
    position_ids: Tensor | None

    def __call__(self, pieces: Sequence[dict[str, Any]]) -> dict[str, Tensor]:
        batch = pad_inputs(pieces, self.tokenizer)
        shape = batch["input_ids"].shape
        batch["labels"] = torch.full((*shape, len(LABEL_SUFFIXES), self.question_count), IGNORED, dtype=torch.int8)
        batch["sentences"] = torch.full(shape, -1)
        batch["sentence_lengths"] = torch.ones(shape, dtype=torch.long)
        for row, piece in enumerate(pieces):
            columns = slice(piece["column"], piece["column"] + piece["size"])
            tokens = torch.arange(piece["first"], piece["first"] + piece["size"])
            edges = torch.tensor(piece["sentence_edges"])
            sentences = torch.searchsorted(edges, tokens, right=True) - 1
            batch["sentences"][row, columns] = sentences
            batch["sentence_lengths"][row, columns] = edges.diff()[sentences]
            batch["labels"][row, columns] = self._labels(piece, tokens)
        if self.position_ids is not None:
            places = [{"places": self._places(piece)} for piece in pieces]
            batch["position_ids"] = self.position_ids[pad_column(places, "places", 0)]
        return batch

    def _labels(self, piece: dict[str, Any], tokens: Tensor) -> Tensor:
        """Only a token inside an answer is taught whether it is the start or the end."""
        labels = torch.zeros(len(tokens), len(LABEL_SUFFIXES), self.question_count, dtype=torch.int8)
        for question, first, stop in piece["spans"]:
            labels[(first <= tokens) & (tokens < stop), INSIDE, question] = 1
            labels[tokens == first, START, question] = 1
            labels[tokens == stop - 1, END, question] = 1
        is_known = torch.zeros_like(labels, dtype=torch.bool)
        is_known[:, INSIDE, piece["asked"]] = True
        is_known[:, START] = is_known[:, END] = labels[:, INSIDE] == 1
        return torch.where(is_known, labels, IGNORED)

    @staticmethod
    def _places(piece: dict[str, Any]) -> np.ndarray:
        """The special tokens before the text stay where every input has them."""
        places = np.arange(piece["length"])
        places[piece["column"] :] += piece["shift"]
        return places
