"""A task: all that is particular to a head. Training, evaluation, prediction and calibration are written over it."""

import logging
import random
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import torch
from torch import nn
from transformers import PreTrainedModel, Trainer, TrainingArguments

from ..checkpoints import Checkpoint, usable_length, window_length
from ..data.documents import Document
from ..data.files import read_text
from ..data.records import EVALUATION_SPLITS
from ..data.splits import choose_split
from ..families.table import family_of, is_converted
from ..reports import command
from .outcomes import EvaluationReport, Outcome
from .spec import TaskSpec
from .windows import Windower

logger = logging.getLogger("longconvert")

FEWEST_TO_SPLIT = 5
MOST_HELD_OUT = 1000
CALIBRATION_EXAMPLES = 500
PROBED_CHARACTERS = 64

Record = dict[str, Any]


@dataclass(frozen=True)
class Reading:
    """How a model reads a document: in windows of `length` tokens, or only the first of them."""

    length: int
    overlap: int | None = None
    truncate: bool = False
    merge: str | None = None  # How the windows' results are put together, where a task knows several ways.


class Task:
    """One task on one checkpoint.

    What `read` returns is the task's own business. The methods that are not overridden expect a dataclass with a
    dataset of `examples` that has a `text` column, and `notes`.
    """

    report_class: ClassVar[type[EvaluationReport]]
    trainer_class: ClassVar[type[Trainer]] = Trainer
    arguments_class: ClassVar[type[TrainingArguments]] = TrainingArguments
    head_trains_under_lora: ClassVar[bool] = True

    def __init__(self, spec: TaskSpec, checkpoint: Checkpoint, options: Any, max_length: int | None = None) -> None:
        self.spec, self.checkpoint, self.options = spec, checkpoint, options
        self.max_length = max_length or window_length(checkpoint.config, options.max_length)
        self.tokenizer = checkpoint.require_tokenizer()
        self.reading = Reading(self.max_length, getattr(options, "overlap", None))

    def windower(self, reading: Reading | None = None) -> Windower:
        reading = reading or self.reading
        return Windower(self.tokenizer, reading.length, reading.overlap, reading.truncate)

    # Data

    def read(self, source: Any, splits: Sequence[str], training: bool = False) -> Any:
        raise ValueError(f"There is no way to read labelled data for a {self.spec.head} head.")

    def reader_options(self, splits: Sequence[str]) -> dict[str, Any]:
        """The keywords that every reader takes."""
        return {"splits": splits} | {
            name: getattr(self.options, name) for name in ("subset", "encoding", "text_column")
        }

    def evaluation_splits(self, source: Any, split: str | None) -> tuple[Sequence[str], str | None]:
        """The splits to ask a reader for, and the one that it will take if the source has splits."""
        splits = [split] if split else EVALUATION_SPLITS
        chosen = choose_split(source, splits, self.options.subset)
        if chosen == "train" and not split:
            logger.warning("The data has no validation or test split, so its train split is scored.")
        if split and chosen is None:
            logger.warning("The data has no splits, so all of it is scored, and not its %s split alone.", split)
        return splits, chosen

    def count(self, data: Any) -> int:
        return len(data.examples)

    def select(self, data: Any, indices: Iterable[int]) -> Any:
        return replace(data, examples=data.examples.select(list(indices), keep_in_memory=True))

    def sample(self, data: Any) -> Any:
        """The part of the data to evaluate on."""
        count, most = self.count(data), self.options.max_examples
        return self.select(data, sorted(random.Random(0).sample(range(count), most))) if most and most < count else data

    def groups(self, data: Any) -> list[Any]:
        """For each example, what it shares with those that must stay on its side of a split."""
        return [
            zlib.crc32(max(example["text"], example.get("pair") or "", key=len).encode()) for example in data.examples
        ]

    def split(self, data: Any) -> tuple[Any, Any | None]:
        """A part to train on, and a tenth of the documents held out; None if there are too few."""
        groups = self.groups(data)
        distinct = list(dict.fromkeys(groups))
        if len(distinct) < FEWEST_TO_SPLIT:
            return data, None
        held = set(random.Random(0).sample(distinct, min(max(1, len(distinct) // 10), MOST_HELD_OUT)))
        sides = [[index for index, group in enumerate(groups) if (group in held) == side] for side in (False, True)]
        return self.select(data, sides[0]), self.select(data, sides[1])

    # Training

    def check_training(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Refuse a run that cannot work, and return this task's defaults for its `arguments_class`."""
        family_of(self.checkpoint.config.model_type).model_class(self.spec.auto_name)
        return {}

    def trainer_parts(self, training: Any, held_out: Any | None, arguments: TrainingArguments | None) -> dict[str, Any]:
        """The Trainer's keywords: `train_dataset`, `data_collator`, and any others but the model and arguments."""
        raise NotImplementedError

    def load_for_training(self, training: Any) -> tuple[nn.Module, set[str]]:
        """The model in float32, and the names of the tensors in it that are new."""
        model, info = self.checkpoint.load(self.spec.auto_name, dtype="float32")
        return model, set(info["missing_keys"])

    def before_training(self, model: Any, arguments: TrainingArguments) -> None:
        """A last word on the arguments, once the model is known."""

    def before_saving(self, model: Any) -> None:
        """Undo what held for the run alone."""

    def training_facts(self, training: Any) -> dict[str, Any]:
        """What the report says of the training data."""
        return {"examples": self.count(training)}

    def transformer(self, model: Any) -> PreTrainedModel:
        """The Transformers model within what `load` returns."""
        return model

    def with_transformer(self, model: Any, transformer: nn.Module) -> Any:
        """`model` with another Transformers model in it, such as one with adapters."""
        return transformer

    # Calibration

    loss_name: ClassVar[str] = "loss"
    has_question: bool = False  # Whether the first tokens of every input are global.

    def loss_trials(self, source: Any, splits: Sequence[str]) -> list[tuple[int, Callable[[PreTrainedModel], float]]]:
        """For each of some examples, its length and a function that gives a model's loss on it."""
        data = self.read(source, splits)
        chosen = random.Random(0).sample(range(self.count(data)), min(self.count(data), CALIBRATION_EXAMPLES))
        return self.trials_from(self.trainer_parts(self.select(data, chosen), None, None))

    def trials_from(self, parts: dict[str, Any]) -> list[tuple[int, Callable[[PreTrainedModel], float]]]:
        features, collate = parts["train_dataset"], parts["data_collator"]

        @torch.no_grad()
        def loss(index: int, model: PreTrainedModel) -> float:
            batch = collate([features[index]])
            return float(model(**{name: tensor.to(model.device) for name, tensor in batch.items()}).loss)

        return [(length, partial(loss, index)) for index, length in enumerate(features["length"])]

    # Evaluation

    def load(self, device: str | None) -> Any:
        """The model for inference, refused if its head would be random."""
        return self.checkpoint.load_trained(self.spec.auto_name, self.spec.head, self.how_to_train(), device)

    def how_to_train(self) -> str:
        name, config = self.checkpoint.name, self.checkpoint.config
        train = partial(command, "train", self.spec.name if self.spec.train_help else "classify")
        if is_converted(config.model_type):
            return f"Train one with: {train(name, 'OUTPUT', '--data', 'FILE')}"
        convert = command("convert", name, "SHORT", "--max-length", usable_length(config))
        return (
            f"To train one at its own length, as a baseline: {convert} && {train('SHORT', 'OUTPUT', '--data', 'FILE')}"
        )

    def for_source(self, source: Checkpoint) -> Self:
        """The same task on the model that a baseline uses."""
        return type(self)(self.spec, source, replace(self.options, max_length=None))

    def baselines(self, chunk_tokens: int | None) -> dict[str, list[Reading]]:
        """How an unconverted model reads a long document. Of each baseline's readings, the best is reported."""
        sizes = [chunk_tokens] if chunk_tokens else self.chunk_sizes()
        chunks = [
            reading for size in sizes for reading in self.chunk_readings(window_length(self.checkpoint.config, size))
        ]
        return {"truncated": [Reading(self.max_length, truncate=True)], "chunks": chunks}

    def chunk_sizes(self) -> list[int]:
        return [self.max_length]

    def chunk_readings(self, size: int) -> list[Reading]:
        return [Reading(size)]

    def score(self, model: Any, data: Any, reading: Reading) -> Iterator[Outcome]:
        """The outcome of each example, in order."""
        raise NotImplementedError

    def metrics(self, outcomes: Sequence[Outcome]) -> dict[str, Any]:
        """The task's own fields of its `report_class`."""
        raise NotImplementedError

    @property
    def main_metric(self) -> str:
        return self.spec.metrics[0]

    @property
    def lower_is_better(self) -> bool:
        return self.main_metric in ("loss", "mse")

    def save_outcomes(self, outcomes: Sequence[Outcome]) -> None:
        """Write whatever files the options ask for."""

    # Prediction

    columns: tuple[str, ...] = ()  # Of a record.
    ranks: bool = False  # Whether documents get a `rank` by their `score`, for each `question`.

    def check_prediction(self) -> None:
        """Refuse options that cannot work, before the model is loaded."""

    def objection(self, document: Document) -> str | None:
        """Why a document that was read cannot be used, if so."""
        text = document.text
        pieces = (text[first : first + PROBED_CHARACTERS] for first in range(0, len(text), PROBED_CHARACTERS))
        if not any(self.tokenizer(piece, add_special_tokens=False, verbose=False).input_ids for piece in pieces):
            return f"{document.file}: a text holds only characters that the model's tokenizer drops."
        return None

    def predict(self, model: Any, documents: Sequence[Document]) -> Iterator[list[Record]]:
        """The records of each document, in order."""
        raise NotImplementedError

    def questions(self, needed_for: str | None = None) -> list[str]:
        """Those of a task with `QuestionOptions`."""
        given, file = self.options.questions or [], self.options.questions_file
        lines = [line for line in read_text(file, self.options.encoding).splitlines() if line.strip()] if file else []
        questions = [question.strip() for question in (*([given] if isinstance(given, str) else given), *lines)]
        if not all(questions):
            raise ValueError("A question is empty.")
        if needed_for and not questions:
            raise ValueError(f"{self.checkpoint.name} {needed_for}; give --question or --questions.")
        return list(dict.fromkeys(questions))
