"""Scoring a classifier on labelled documents."""

import logging
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from transformers import PreTrainedModel

from ..core.outcomes import Outcome, by_tokens, mean
from ..core.predicting import Record
from ..core.scoring import EvaluationReport, Scorer
from ..core.task import Windowing
from ..labels.heads import label_scores
from ..labels.names import match_labels, parse_label_map
from .classes import Classes, classes_of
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
    """The scores of all examples, and by their length."""
    by_length = [{"tokens": name, **_scores(group, classes)} for name, group in by_tokens(outcomes).items()]
    for scores in by_length:
        scores.pop("by_class", None)
    return _scores(outcomes, classes) | {"by_length": by_length}


def _scores(outcomes: Sequence[Outcome], classes: Classes) -> dict[str, Any]:
    if classes.problem == "regression":
        predicted = [outcome.details["predicted"] for outcome in outcomes]
        true = [outcome.details["true"] for outcome in outcomes]
        both_vary = len(set(predicted)) > 1 and len(set(true)) > 1
        pearson = 100 * statistics.correlation(predicted, true) if both_vary else 0.0
        return {"examples": len(outcomes), "mse": mean(outcomes), "pearson": pearson}
    micro = label_scores(outcomes)
    by_class = [scores | {"label": classes.labels[scores["label"]]} for scores in micro["by_class"]]
    return {
        "examples": len(outcomes),
        "accuracy": mean(outcomes),
        "f1": statistics.fmean(scores["f1"] for scores in by_class) if by_class else 0.0,
        "micro_f1": micro["f1"],
        "by_class": by_class,
    }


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
