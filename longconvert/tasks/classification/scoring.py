"""Scoring a classifier on labelled documents."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

from transformers import PreTrainedModel

from ..core.outcomes import EvaluationReport, Outcome
from ..core.predicting import Record
from ..core.scoring import Scorer
from ..core.task import Windowing
from ..labels.names import match_labels, parse_label_map
from .classes import Classes, classes_of
from .metrics import summarize
from .predicting import ClassifyPredictor
from .reading import LabelledData

logger = logging.getLogger("longconvert")


class ClassificationReport(EvaluationReport):
    """`f1` is the mean over classes. With several labels, `accuracy` counts the documents that are wholly right."""

    examples: int
    accuracy: float | None = None
    f1: float | None = None
    micro_f1: float | None = None
    mse: float | None = None
    pearson: float | None = None
    by_class: list[dict[str, Any]] | None = None
    by_length: list[dict[str, Any]]


def outputs_for(
    data: LabelledData, classes: Classes, owner: str, label_map: dict[str, str] | None = None
) -> dict[str, int]:
    """The head's output for each label of the data. A refusal calls the head's labels those of `owner`."""
    if classes.problem == "regression":
        return {}
    outputs = match_labels(data.label_names, classes.labels, label_map)
    if outputs is None:
        raise ValueError(
            f"The data's labels ({', '.join(data.label_names[:10])}) are not those of {owner} "
            f"({', '.join(classes.labels[:10])}). Rename them, or tell `evaluate` which is which with --label-map "
            "DATA=MODEL for each."
        )
    return outputs


def outcome_of(
    record: Record, example: dict[str, Any], classes: Classes, outputs: dict[str, int], tokens: int | None = None
) -> Outcome:
    if classes.problem == "regression":
        details = {"predicted": record["label"], "true": example["value"]}
        return Outcome((record["label"] - example["value"]) ** 2, 1, tokens, details)
    chosen = record["label"] if classes.problem == "multi" else [record["label"]]
    predicted = {classes.labels.index(label) for label in chosen}
    true = {outputs[label] for label in example["labels"]}
    return Outcome(100.0 * (predicted == true), 1, tokens, {"predicted": predicted, "true": true})


def metrics_of(outcomes: Sequence[Outcome], classes: Classes) -> dict[str, Any]:
    return summarize(outcomes, None if classes.problem == "regression" else classes.labels)


class ClassifyScorer(Scorer):
    report_class = ClassificationReport

    @property
    def main_metric(self) -> str:
        return "mse" if classes_of(self.task).problem == "regression" else "accuracy"

    def check(self, data: LabelledData) -> None:
        labels = classes_of(self.task).labels
        outputs = self._outputs(data)
        renamed = [f"{name} as {labels[output]}" for name, output in outputs.items() if name != labels[output]]
        if renamed:
            logger.info("For %s, reading %s.", self.task.checkpoint.name, ", ".join(renamed[:10]))

    def _outputs(self, data: LabelledData) -> dict[str, int]:
        label_map = parse_label_map(self.task.options.label_map)
        return outputs_for(data, classes_of(self.task), str(self.task.checkpoint.name), label_map)

    def score(self, predictor: ClassifyPredictor, model: PreTrainedModel, data: LabelledData) -> Iterator[Outcome]:
        classes = classes_of(self.task)
        outputs = self._outputs(data)
        results = predictor.classify(model, ((example["text"], example["pair"]) for example in data.examples))
        for example, (tokens, record) in zip(data.examples, results, strict=True):
            yield outcome_of(record, example, classes, outputs, len(tokens))

    def metrics(self, outcomes: Sequence[Outcome]) -> dict[str, Any]:
        return metrics_of(outcomes, classes_of(self.task))

    def chunkings(self, chunk_tokens: int | None) -> list[Windowing]:
        length = self.task.max_length
        sizes = [chunk_tokens] if chunk_tokens else [length, length // 2]
        return [Windowing(size, overlap=0) for size in sizes]
