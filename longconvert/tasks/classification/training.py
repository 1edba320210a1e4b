"""Training a classifier."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import datasets
import pyarrow
import torch
from torch import Tensor
from torch.nn import functional
from transformers import EvalPrediction, TrainingArguments

from ...data.records import Source
from ...modeling.windowing.windows import Window
from ..core.caching import cached_features
from ..core.recipe import Prepared, Recipe
from ..labels.collator import Collator
from ..labels.heads import labels_of
from ..labels.names import is_unnamed, match_labels
from ..labels.training import LabellingTrainer, load_with_labels, logits_by_example, numbers_in, window_features
from .classes import PROBLEM_TYPES, Classes
from .predicting import windows_of
from .reading import ClassifyReader, LabelledData
from .scoring import metrics_of, outcome_of, outputs_for

OWNER = "the training data"


class ClassifyRecipe(Recipe):
    trainer_class = LabellingTrainer
    smooths_labels = True

    def read(self, source: Source, splits: Sequence[str], like: LabelledData | None = None) -> LabelledData:
        return ClassifyReader(self.task).read_as(like.problem if like else None, source, splits)

    def prepare(self, training: LabelledData, held_out: LabelledData | None, arguments: TrainingArguments) -> Prepared:
        classes, keep_head = self._choose_classes(training)
        summed_loss = self._summed_loss(training, classes, arguments.label_smoothing_factor)
        keywords = {
            "train_dataset": self._features(training, classes),
            "data_collator": Collator(self.task.tokenizer, target_names=("labels",)),
            "loss_function": summed_loss,
        }
        if held_out is not None:
            features = self._features(held_out, classes)
            keywords["eval_dataset"] = features
            keywords["compute_metrics"] = _compute_metrics(held_out, features, classes)

        problem_type = PROBLEM_TYPES[classes.problem]
        model, new_tensors = load_with_labels(self.task, classes.labels, keep_head, problem_type=problem_type)
        has_pairs = all(pair is not None for pair in training.examples["pair"])
        saved = getattr(model.config, "task_specific_params", None) or {}
        model.config.task_specific_params = saved | {self.task.spec.pipeline_tag: {"pairs": has_pairs}}
        return Prepared(model, new_tensors, keywords)

    def _choose_classes(self, data: LabelledData) -> tuple[Classes, bool]:
        """The trained head's classes, and whether the checkpoint's head is for them and can be kept."""
        has_head = self.task.spec.has_head(self.task.checkpoint)
        head_labels = labels_of(self.task.checkpoint.config)
        if data.problem == "regression":
            if self.task.options.class_weights:
                raise ValueError("class_weights applies to labels, not to regression.")
            return Classes(["score"], "regression"), has_head and len(head_labels) == 1
        names = list(data.label_names)
        if data.problem == "single" and len(names) < 2:
            raise ValueError(f"Every example has the label {names[0]!r}, so there is nothing to learn; check the data.")
        outputs = match_labels(names, head_labels)
        if not has_head or outputs is None or len(names) != len(head_labels):
            return Classes(names, data.problem), False
        if all(name.isdigit() for name in names) and not is_unnamed(head_labels):  # The head's names say more.
            return Classes(head_labels, data.problem), True
        return Classes(sorted(names, key=outputs.__getitem__), data.problem), True

    def _features(self, data: LabelledData, classes: Classes) -> datasets.Dataset:
        """Each window of a document that is longer than the model has the document's labels."""
        windower = self.task.windower()
        outputs = outputs_for(data, classes, OWNER)

        def labelled_windows(example: dict[str, Any]) -> Iterator[tuple[Window, Any]]:
            target = _target(example, classes, outputs)
            _, windows = windows_of(windower, example["text"], example["pair"])
            for window in windows:
                yield window, target

        label_type = pyarrow.int64() if classes.problem == "single" else pyarrow.list_(pyarrow.float32())
        examples = map(labelled_windows, data.examples)
        make = partial(window_features, windower, examples, label_type)
        return cached_features(self.task, make, data.examples, classes.labels, classes.problem, outputs)

    def _summed_loss(
        self, training: LabelledData, classes: Classes, smoothing: float
    ) -> Callable[[Tensor, Tensor], Tensor]:
        if smoothing and classes.problem != "single":
            raise ValueError("label_smoothing_factor is for data with one label for each example.")
        weights = torch.ones(len(classes.labels))
        if self.task.options.class_weights:
            weights = _class_weights(training, classes)

        def loss(logits: Tensor, labels: Tensor) -> Tensor:
            weight = weights.to(logits.device)
            if classes.problem == "single":
                return functional.cross_entropy(logits, labels, weight, reduction="sum", label_smoothing=smoothing)
            if classes.problem == "multi":
                return functional.binary_cross_entropy_with_logits(logits, labels, reduction="sum", pos_weight=weight)
            return functional.mse_loss(logits, labels, reduction="sum")

        return loss


def _target(example: dict[str, Any], classes: Classes, outputs: dict[str, int]) -> int | list[float]:
    if classes.problem == "regression":
        return [example["value"]]
    true = {outputs[label] for label in example["labels"]}
    if classes.problem == "single":
        return min(true)
    return [float(output in true) for output in range(len(classes.labels))]


def _class_weights(training: LabelledData, classes: Classes) -> Tensor:
    """Each class gets an equal share of the loss; with several labels, each label's presence and absence do."""
    outputs = outputs_for(training, classes, OWNER)
    counts = Counter[int]()
    for labels in training.examples["labels"]:
        counts.update(outputs[label] for label in labels)
    seen = torch.tensor([max(counts[output], 1) for output in range(len(classes.labels))])
    total = len(training.examples)
    if classes.problem == "single":
        return total / (len(seen) * seen)
    return (total - seen).clamp(min=1) / seen


def _compute_metrics(data: LabelledData, features: datasets.Dataset, classes: Classes) -> Callable:
    outputs = outputs_for(data, classes, OWNER)

    def compute_metrics(prediction: EvalPrediction) -> dict[str, float]:
        outcomes = []
        for example, windows in zip(data.examples, logits_by_example(features, prediction), strict=True):
            outcomes.append(outcome_of(classes.record(windows), example, classes, outputs))
        return numbers_in(metrics_of(outcomes, classes))

    return compute_metrics
