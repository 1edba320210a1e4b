"""What classifiers and taggers share in training: a head for the data's labels, labelled windows, and the loss."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import datasets
import pyarrow
import torch
from torch import Tensor, nn
from transformers import EvalPrediction, PreTrainedModel

from ...data.arrow import to_dataset
from ...modeling.windowing.windows import Window, Windower
from ..core.recipe import load_to_train, window_columns
from ..core.task import Task
from ..core.trainer import LabelMeanTrainer
from .heads import WindowLogits, ensure_padding_token

logger = logging.getLogger("longconvert")


def load_with_labels(
    task: Task, labels: Sequence[str], keep_head: bool, **config: Any
) -> tuple[PreTrainedModel, set[str]]:
    """The model with a head for `labels`, and the names of its new tensors."""
    id2label = dict(enumerate(labels))
    label2id = {label: output for output, label in id2label.items()}
    model, new_tensors = load_to_train(
        task, id2label=id2label, label2id=label2id, ignore_mismatched_sizes=True, **config
    )
    ensure_padding_token(model, task.tokenizer)
    if not keep_head:  # Even one of the right size, or another task's under the same name.
        linear_names = [name for name, module in model.named_modules() if isinstance(module, nn.Linear)]
        output_layer = linear_names[-1]
        model.get_submodule(output_layer).reset_parameters()
        if task.spec.has_head(task.checkpoint):
            count = task.checkpoint.config.num_labels
            logger.warning("The checkpoint's head is for %d other labels, and is replaced by a new one.", count)
        else:
            new_tensors.add(f"{output_layer}.weight")
    return model, new_tensors


class LabellingTrainer(LabelMeanTrainer):
    def __init__(self, loss_function: Callable[[Tensor, Tensor], Tensor], **keywords: Any) -> None:
        """`loss_function` takes logits and labels, and sums over the labels."""
        super().__init__(**keywords)
        self.loss_function = loss_function

    def summed_loss(self, model: nn.Module, inputs: dict[str, Tensor]) -> tuple[Tensor, Any]:
        outputs = model(**{name: tensor for name, tensor in inputs.items() if name != "labels"})
        logits = outputs["logits"].float()
        return self.loss_function(logits, inputs["labels"].to(logits.device)), outputs


def window_features(
    windower: Windower, examples: Iterable[Iterable[tuple[Window, Any]]], label_type: pyarrow.DataType
) -> datasets.Dataset:
    """One feature for each window, from each example's windows and their labels."""

    def features() -> Iterator[dict[str, Any]]:
        for index, labelled_windows in enumerate(examples):
            for window, labels in labelled_windows:
                yield window | {"labels": labels, "example": index, "length": len(window["input_ids"])}

    return to_dataset(features(), window_columns(windower) | {"labels": label_type, "example": pyarrow.int64()})


def logits_by_example(features: datasets.Dataset, prediction: EvalPrediction) -> Iterator[WindowLogits]:
    """A Trainer's predictions for `window_features`, grouped by example."""
    logits = prediction.predictions[0] if isinstance(prediction.predictions, tuple) else prediction.predictions
    windows = features.select_columns(["example", "first", "column", "size"])
    pairs = zip(windows, map(torch.as_tensor, logits), strict=True)
    for _, group in itertools.groupby(pairs, key=lambda pair: pair[0]["example"]):
        yield list(group)


def numbers_in(metrics: dict[str, Any]) -> dict[str, float]:
    """The metrics that a Trainer can log."""
    return {name: value for name, value in metrics.items() if isinstance(value, int | float)}
