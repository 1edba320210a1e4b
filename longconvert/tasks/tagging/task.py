"""The tagging task: finding entities."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow
import torch
from torch import Tensor
from torch.nn import functional
from transformers import PreTrainedModel

from ...data.documents import Document
from ..batching import IGNORED, Collator
from ..labelling import LabellingTask, Scored, class_scores, precision_recall_f1
from ..outcomes import EvaluationReport, Outcome
from ..task import Reading, Record
from ..windows import Tokens, Window, best_placed, columns_of
from .reading import TaggedData, read_tagged
from .schemes import entities_of
from .spec import TagOptions
from .words import with_prefix, word_labels, words_of

logger = logging.getLogger("longconvert")


class TaggingReport(EvaluationReport):
    """An entity is right if its type and both its ends are."""

    documents: int
    precision: float
    recall: float
    f1: float
    by_class: list[dict[str, Any]]


class Tagging(LabellingTask):
    options: TagOptions
    report_class = TaggingReport
    label_type = pyarrow.list_(pyarrow.int32())
    columns = ("label", "text", "score", "start", "end", "page")

    @property
    def tags(self) -> list[str]:
        return [with_prefix(label) for label in self.labels]

    def read(self, source: Any, splits: Sequence[str], training: bool = False) -> TaggedData:
        data = read_tagged(source, label_column=self.options.label_column, **self.reader_options(splits))
        unknown = set(data.label_names) - {tag[2:] for tag in self.tags}
        if training:
            self.head_fits = self.has_head and not unknown and "O" in self.tags
            if not self.head_fits:
                self.labels = ["O", *(f"{prefix}-{name}" for name in data.label_names for prefix in "BI")]
        elif self.has_head and unknown:
            logger.warning("The model has no label for the data's %s, so it finds none.", ", ".join(sorted(unknown)))
        return data

    def window_labels(self, example: dict[str, Any], tokens: Tokens, windows: list[Window]) -> list[Any]:
        outputs, words = {tag: at for at, tag in enumerate(self.tags)}, words_of(tokens, example["words"])
        types = {tag[2:] for tag in outputs}
        labels = np.full(len(tokens) + 1, IGNORED)  # The last place takes the words that have no token.
        labels[words[:, 2]] = word_labels(words, [own for own in example["entities"] if own["label"] in types], outputs)
        results = []
        for window in windows:
            own, text = (
                np.full(len(window["input_ids"]), IGNORED),
                slice(window["first"], window["first"] + window["size"]),
            )
            own[columns_of(window, text)] = labels[text]
            results.append(own)
        return results

    def collator(self) -> Collator:
        return Collator(self.tokenizer, label_names=("labels",))

    def summed_loss(self, training: TaggedData, smoothing: float) -> Callable[[Tensor, Tensor], Tensor]:
        return lambda logits, labels: functional.cross_entropy(
            logits.flatten(0, 1), labels.flatten(), reduction="sum", label_smoothing=smoothing
        )

    def _entities(self, tokens: Tokens, words: np.ndarray, scored: Scored) -> list[dict[str, Any]]:
        """Each token is taken from the window in which it has the most context. Those in no window are outside."""
        tags = [*self.tags, "O"]
        best, scores = torch.full((len(tokens) + 1,), len(self.labels)), torch.ones(len(tokens) + 1)
        parts = best_placed([window for window, _ in scored], len(tokens))
        for (window, logits), part in zip(scored, parts, strict=True):
            scores[part], best[part] = logits[columns_of(window, part)].float().softmax(-1).max(-1)
        best, scores = best[words[:, 2]], scores[words[:, 2]]
        return [
            {
                "label": label,
                "text": tokens.text[words[first, 0] : words[last, 1]],
                "score": float(scores[first : last + 1].mean()),
                "start": int(words[first, 0]),
                "end": int(words[last, 1]),
            }
            for label, first, last in entities_of([tags[at] for at in best.tolist()])
        ]

    def outcome(self, example: dict[str, Any], tokens: Tokens, scored: Scored) -> Outcome:
        found = self._entities(tokens, words_of(tokens, example["words"]), scored)
        predicted, true = (
            {(entity["label"], entity["start"], entity["end"]) for entity in own}
            for own in (found, example["entities"])
        )
        sides = {"right": predicted & true, "predicted": predicted, "true": true}
        counts = {name: Counter(entity[0] for entity in own) for name, own in sides.items()}
        return Outcome(200.0 * len(predicted & true), len(predicted) + len(true), len(tokens), counts)

    def chunk_sizes(self) -> list[int]:
        """Taggers are mostly trained on single sentences, so that short chunks often do best."""
        return [self.max_length // 4, self.max_length // 2, self.max_length]

    def chunk_readings(self, size: int) -> list[Reading]:
        return [Reading(size, overlap=size // 4)]

    def metrics(self, outcomes: Sequence[Outcome]) -> dict[str, Any]:
        right, predicted, true = (
            sum((outcome.details[name] for outcome in outcomes), Counter[str]())
            for name in ("right", "predicted", "true")
        )
        classes = class_scores({name: (right[name], predicted[name], true[name]) for name in sorted(predicted | true)})
        scores = precision_recall_f1(right.total(), predicted.total(), true.total())
        return {"documents": len(outcomes), **scores, "by_class": classes}

    def predict(self, model: PreTrainedModel, documents: Sequence[Document]) -> Iterator[list[Record]]:
        results = self.run(model, ({"text": document.text} for document in documents), self.reading)
        for document, (_, tokens, scored) in zip(documents, results, strict=True):
            entities = self._entities(tokens, words_of(tokens), scored)
            kept = (entity for entity in entities if entity["score"] >= (self.options.min_score or 0))
            yield [entity | {"page": document.page_of(entity["start"])} for entity in kept]
