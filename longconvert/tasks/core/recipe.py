"""The part of a task that tells the one training loop what is particular to it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic

import pyarrow
from torch import nn
from transformers import PreTrainedModel, Trainer, TrainingArguments

from ...checkpoints.checkpoint import usable_length
from ...data.records import Source
from ...data.tally import Tally
from ...families.table import family_of
from ...modeling.windowing.windows import Windower
from .predicting import Model
from .reader import Data, reader_of
from .task import Task, load_class

logger = logging.getLogger("longconvert")


@dataclass(frozen=True)
class Prepared:
    model: nn.Module  # In float32.
    new_tensors: set[str]  # The names of those that the checkpoint did not have.
    trainer_keywords: dict[str, Any]  # `train_dataset`, `data_collator`, and any others but the model and arguments.


class Recipe(Generic[Data]):
    trainer_class: ClassVar[type[Trainer]] = Trainer
    arguments_class: ClassVar[type[TrainingArguments]] = TrainingArguments
    head_trains_under_lora: ClassVar[bool] = True
    updates: ClassVar[str] = "all weights"  # Which parameters train, in words.
    smooths_labels: ClassVar[bool] = False  # Whether its loss applies `label_smoothing_factor`.

    def __init__(self, task: Task) -> None:
        self.task = task

    def defaults(self, given: dict[str, Any]) -> dict[str, Any]:
        """Refuse a run that cannot work with the `given` arguments, and return this task's defaults for the others."""
        require_head_class(self.task)
        return {"label_names": ["labels"]}

    def read(self, source: Source, splits: Sequence[str], like: Data | None = None) -> Data:
        """The data to train on or, with the training data as `like`, the data to evaluate on."""
        return reader_of(self.task).read(source, splits)

    def prepare(self, training: Data, held_out: Data | None, arguments: TrainingArguments) -> Prepared:
        """Load the model, and make the features, the loss and the metrics."""
        raise NotImplementedError

    def finish(self, model: Model) -> None:
        """Before the model is saved, undo what held for the run alone."""


def recipe_of(task: Task) -> Recipe:
    return load_class(task.spec.recipe)(task)


def require_head_class(task: Task) -> None:
    """Refuse a family that has no class with the task's head."""
    family_of(task.checkpoint.config.model_type).model_class(task.spec.auto_name)


def load_to_train(task: Task, **config: Any) -> tuple[PreTrainedModel, set[str]]:
    """The model with the task's head, in float32, and the names of its new tensors."""
    model, info = task.checkpoint.load(task.spec.auto_name, dtype="float32", **config)
    return model, set(info["missing_keys"])


def check_lengths(task: Task, lengths: Sequence[int], notes: Tally) -> None:
    """For a task that trains on whole documents: refuse longer ones than it reads or, with `truncate`, count them."""
    too_long = [number for number, length in enumerate(lengths, 1) if length > task.max_length]
    if too_long and not task.options.truncate:
        longest = max(lengths)
        fits = longest <= usable_length(task.checkpoint.config)
        remedy = f"Pass --max-length {longest}" if fits else f"Convert the model with --max-length {longest} or more"
        raise ValueError(
            f"{len(too_long)} of {len(lengths)} documents are longer than the {task.max_length} tokens that training "
            f"reads. {remedy}, or pass --truncate to train on their beginnings."
        )
    for number in too_long:
        notes.add("documents_truncated", f"document {number}, to {task.max_length} tokens")
    if too_long:
        logger.warning("%d of %d documents are truncated to %d tokens.", len(too_long), len(lengths), task.max_length)


def window_columns(windower: Windower) -> dict[str, pyarrow.DataType]:
    """The columns of a dataset of windows, each with its `length`."""
    columns = {"input_ids": pyarrow.list_(pyarrow.int32())}
    if windower.with_types:
        columns["token_type_ids"] = pyarrow.list_(pyarrow.int8())
    return columns | dict.fromkeys(("first", "column", "size", "length"), pyarrow.int64())
