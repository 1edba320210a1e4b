"""Finding the entities in a document."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from transformers import PreTrainedModel

from ...data.documents import Document
from ...modeling.windowing.tokens import Tokens
from ...modeling.windowing.windows import columns_of
from ..core.predicting import Record
from ..labels.heads import HeadPredictor, WindowLogits, labels_of, window_logits
from ..labels.words import words_of
from ..passages.windows import best_placed
from .schemes import entities_of, with_prefix
from .words import breaks_in


class TagPredictor(HeadPredictor):
    columns = ("label", "text", "score", "start", "end", "page")

    def predict(self, model: PreTrainedModel, documents: Sequence[Document]) -> Iterator[list[Record]]:
        min_score = self.task.options.min_score or 0
        results = self.tag(model, documents)
        for document, (_, entities) in zip(documents, results, strict=True):
            likely = [entity for entity in entities if entity["score"] >= min_score]
            yield [entity | {"page": document.page_of(entity["start"])} for entity in likely]

    def tag(self, model: PreTrainedModel, documents: Iterable[Document]) -> Iterator[tuple[Tokens, list[Record]]]:
        """The tokens and the entities of each document."""
        labels = labels_of(self.task.checkpoint.config)
        windower = self.task.windower(self.windowing)
        tokenized = ((document, windower.tokenize(document.text)) for document in documents)
        items = (((document, tokens), windower.windows(tokens)) for document, tokens in tokenized)
        for (document, tokens), windows in window_logits(model, self.task.tokenizer, items):
            yield tokens, decode_entities(labels, tokens, windows, document.lines_are_paragraphs)


def decode_entities(
    labels: Sequence[str], tokens: Tokens, windows: WindowLogits, lines_are_paragraphs: bool = False
) -> list[Record]:
    """Each token is taken from the window in which it has the most context. Those in no window are outside."""
    tags = [*map(with_prefix, labels), "O"]
    outputs = torch.full((len(tokens),), len(labels))
    scores = torch.ones(len(tokens))
    parts = best_placed([window for window, _ in windows], len(tokens))
    for (window, logits), part in zip(windows, parts, strict=True):
        scores[part], outputs[part] = logits[columns_of(window, part)].float().softmax(-1).max(-1)

    starts, ends, first_tokens = words_of(tokens).T
    word_tags = [tags[output] for output in outputs[first_tokens].tolist()]
    word_scores = scores[first_tokens]
    breaks = np.searchsorted(starts, breaks_in(tokens.text, lines_are_paragraphs))
    entities = []
    for begin, stop in itertools.pairwise(np.unique([0, *breaks, len(starts)])):
        for label, first, last in entities_of(word_tags[begin:stop]):
            start = int(starts[begin + first])
            end = int(ends[begin + last])
            score = float(word_scores[begin + first : begin + last + 1].mean())
            text = tokens.text[start:end]
            entities.append({"label": label, "text": text, "score": score, "start": start, "end": end})
    return entities
