"""Scoring a tagger on documents with entities."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

from transformers import PreTrainedModel

from ...data.documents import Document
from ..core.outcomes import Outcome
from ..core.predicting import Record
from ..core.scoring import EvaluationReport, Scorer
from ..core.task import Windowing
from ..labels.heads import label_scores, labels_of
from ..labels.names import parse_label_map
from .predicting import TagPredictor
from .reading import TaggedData
from .schemes import with_prefix

logger = logging.getLogger("longconvert")


class TaggingReport(EvaluationReport):
    """An entity is right if its type and both its ends are."""

    documents: int
    precision: float
    recall: float
    f1: float
    by_class: list[dict[str, Any]]


def entity_types(labels: Sequence[str]) -> set[str]:
    return {with_prefix(label)[2:] for label in labels}


def outcome_of(found: Sequence[Record], expected: Sequence[Record], tokens: int | None = None) -> Outcome:
    predicted = {(entity["label"], entity["start"], entity["end"]) for entity in found}
    true = {(entity["label"], entity["start"], entity["end"]) for entity in expected}
    details = {"predicted": predicted, "true": true}
    return Outcome(200.0 * len(predicted & true), len(predicted) + len(true), tokens, details)


class TagScorer(Scorer):
    report_class = TaggingReport

    def check(self, data: TaggedData) -> None:
        """A type that the model lacks counts as missed. If it lacks them all, they are more likely named otherwise."""
        name = self.task.checkpoint.name
        unknown = ", ".join(sorted(set(data.label_names) - self._model_types(data).keys()))
        if unknown and not self._model_types(data) and self.task.spec.has_head(self.task.checkpoint):
            known = ", ".join(sorted(entity_types(labels_of(self.task.checkpoint.config)) - {""}))
            raise ValueError(
                f"The data's types ({unknown}) are not those of {name} ({known}). Rename them, or say which is which "
                "with --label-map DATA=MODEL for each."
            )
        if unknown:
            logger.warning("%s finds no %s. If it has another name for that, give --label-map.", name, unknown)

    def _model_types(self, data: TaggedData) -> dict[str, str]:
        """The model's name for each of the data's types that it has, in any letter case."""
        label_map = parse_label_map(self.task.options.label_map)
        types = entity_types(labels_of(self.task.checkpoint.config))
        spellings = {name.casefold(): name for name in types} | {name: name for name in types}
        matched: dict[str, str] = {}
        for name in data.label_names:
            for spelling in (label_map.get(name), name, name.casefold()):
                if spelling in spellings:
                    matched.setdefault(name, spellings[spelling])
        return matched

    def score(self, predictor: TagPredictor, model: PreTrainedModel, data: TaggedData) -> Iterator[Outcome]:
        types = self._model_types(data)
        results = predictor.tag(model, (Document("", text) for text in data.examples["text"]))
        for entities, (tokens, found) in zip(data.examples["entities"], results, strict=True):
            expected = [entity | {"label": types.get(entity["label"], entity["label"])} for entity in entities]
            yield outcome_of(found, expected, len(tokens))

    def metrics(self, outcomes: Sequence[Outcome]) -> dict[str, Any]:
        return {"documents": len(outcomes), **label_scores(outcomes, label_of=lambda entity: entity[0])}

    def chunkings(self, chunk_tokens: int | None) -> list[Windowing]:
        """Taggers are mostly trained on single sentences, so that short chunks often do best."""
        length = self.task.max_length
        sizes = [chunk_tokens] if chunk_tokens else [length // 4, length // 2, length]
        return [Windowing(size, overlap=size // 4) for size in sizes]
