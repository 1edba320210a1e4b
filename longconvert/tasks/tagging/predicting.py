"""Finding the entities in a document."""

from collections.abc import Iterable, Iterator, Sequence

import torch
from transformers import PreTrainedModel

from ...data.documents import Document
from ...modeling.windowing.tokens import Tokens
from ...modeling.windowing.windows import best_placed, columns_of
from ..core.predicting import Predictor, Record
from ..labels.heads import WindowLogits, ensure_padding_token, labels_of, require_head, window_logits
from .schemes import entities_of, with_prefix
from .words import words_of


class TagPredictor(Predictor):
    columns = ("label", "text", "score", "start", "end", "page")

    def load(self, device: str | None) -> PreTrainedModel:
        require_head(self.task)
        model = super().load(device)
        ensure_padding_token(model, self.task.tokenizer)
        return model

    def predict(self, model: PreTrainedModel, documents: Sequence[Document]) -> Iterator[list[Record]]:
        min_score = self.task.options.min_score or 0
        results = self.tag(model, (document.text for document in documents))
        for document, (_, entities) in zip(documents, results, strict=True):
            likely = [entity for entity in entities if entity["score"] >= min_score]
            yield [entity | {"page": document.page_of(entity["start"])} for entity in likely]

    def tag(self, model: PreTrainedModel, texts: Iterable[str]) -> Iterator[tuple[Tokens, list[Record]]]:
        """The tokens and the entities of each text."""
        labels = labels_of(self.task.checkpoint.config)
        windower = self.task.windower(self.windowing)
        items = ((tokens, windower.windows(tokens)) for tokens in map(windower.tokenize, texts))
        for tokens, windows in window_logits(model, self.task.tokenizer, items):
            yield tokens, decode_entities(labels, tokens, windows)


def decode_entities(labels: Sequence[str], tokens: Tokens, windows: WindowLogits) -> list[Record]:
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
    entities = []
    for label, first, last in entities_of(word_tags):
        start = int(starts[first])
        end = int(ends[last])
        score = float(word_scores[first : last + 1].mean())
        entities.append({"label": label, "text": tokens.text[start:end], "score": score, "start": start, "end": end})
    return entities
